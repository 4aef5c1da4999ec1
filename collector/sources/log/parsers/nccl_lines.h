#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "collector/model/call.h"

// The lines that NCCL prints under NCCL_DEBUG. Parsed by hand, since they can be most of a log.
namespace ncclspy {

// "host:pid:tid [device] NCCL INFO message", or with "file:line" before "NCCL WARN" or "ATTN".
struct NcclHeader {
  size_t start = 0;    // Anything before it was glued on by another writer.
  size_t message = 0;  // Where the message starts.
  std::string_view host;
  int pid = 0;
  int device = 0;
  bool is_warning = false;
  bool is_notice = false;  // The level ATTN, of things that NCCL carries on after.
};
std::optional<NcclHeader> FindNcclHeader(std::string_view text);

// "... comm 0x55d1 rank 0 nranks 4 cudaDev 0 ... - Init START", or "COMPLETE".
struct NcclInitLine {
  uint64_t handle = 0;
  int rank = 0;
  int size = 0;
  int device = 0;
  uint64_t id = 0;      // 0 before NCCL 2.18.
  uint64_t parent = 0;  // The handle that it was split from, if any.
  int color = 0;
  int child_number = 0;  // Counts all of the parent's splits, from NCCL 2.26 on.
  bool complete = false;
};
std::optional<NcclInitLine> ParseNcclInit(std::string_view message);

// The handle in "comm 0x55d1 rank 0 nranks 4 ... - Destroy COMPLETE".
std::optional<uint64_t> ParseNcclDestroy(std::string_view message);

// "AllReduce: opCount 1f sendbuff ... count 20 datatype 7 op 0 root 0 comm 0x55d1 [nranks=4] ..."
struct NcclCallLine {
  uint64_t handle = 0;
  int size = 0;
  uint64_t op_count = 0;
  Call call;
};
std::optional<NcclCallLine> ParseNcclCall(std::string_view message);

}  // namespace ncclspy
