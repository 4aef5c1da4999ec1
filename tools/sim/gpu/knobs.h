// The NCCLSPY_SIM_* variables, read once per process. docs/simulator.md describes each.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ncclspy::sim {

// "INDEX:RANK,RANK": one collective of a communicator, on some of its ranks.
struct CollectiveFault {
  uint64_t index = 0;
  std::vector<int> ranks;

  bool Hits(uint64_t collective, int rank) const;
};

// "5" is a collective, and "t5" a transfer. Both count from 1.
struct OperationIndex {
  bool of_transfers = false;
  uint64_t number = 0;

  bool operator==(const OperationIndex&) const = default;
};

struct KernelFault {
  OperationIndex index;
  int step = 0;
  std::vector<int> ranks;

  bool Hits(OperationIndex operation, int rank) const;
};

enum class LinkMode { kHealthy, kLose, kBlock, kRefuse, kRefuseReceive, kSlow };

struct LinkEffect {
  LinkMode mode = LinkMode::kHealthy;
  int step = 0;  // The first that it affects.
  int delay_ms = 0;
};

struct LinkEnd {
  std::optional<int> rank;  // Any, if empty.
  bool whole_host = false;
};

struct LinkFault {
  LinkEffect effect;
  OperationIndex index;
  LinkEnd from;
  LinkEnd to;
};

// Of the step protocol.
struct StepKnobs {
  std::vector<LinkFault> links;
  KernelFault freeze;
  KernelFault no_start;
  int network_buffer;
  bool pxn;
  bool without_data;
  int buffer_bytes;
  int transfer_chunk_bytes;

  // Whether ranks must take steps even if no plugin watches.
  bool NeedSteps() const;
};

struct Knobs {
  int devices;
  int nccl_version;
  std::string rendezvous_folder;
  bool free_calls;
  bool mismatch_completes;
  int late_handle_ms;
  CollectiveFault stall;
  CollectiveFault async_error;
  int faulty_communicator;  // In this process's order of creation, from 1; 0 means each.
  StepKnobs steps;
};

const Knobs& GetKnobs();

// Counts a call of `function`, and says whether NCCLSPY_SIM_FAIL wants it to fail.
bool ShouldFail(std::string_view function);

std::string_view Variable(const char* name);
std::vector<std::string_view> Split(std::string_view text, char separator);

}  // namespace ncclspy::sim
