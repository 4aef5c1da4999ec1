#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "collector/model/call.h"
#include "collector/model/stack.h"
#include "collector/model/tensor_list.h"
#include "collector/sources/flight_recorder/coverage.h"

namespace ncclspy {
struct Pools;
}

// One rank's dump, in PyTorch's terms.
namespace ncclspy::flight_recorder {

// What wrote an entry.
enum class Recorder : uint8_t {
  kProcessGroup,  // ProcessGroupNCCL and its likes.
  kGloo,          // ProcessGroupGloo. Its entries never read "completed".
  kHook,          // c10d's hook, for nccl2 and now for Gloo. It does not mark batches.
};

// From pg_status: the Entry::counted() of the last entry enqueued and completed, or -1.
struct Counters {
  int64_t enqueued = -1;
  int64_t completed = -1;
};

struct Group {
  std::string name;
  std::string description;
  std::shared_ptr<const std::vector<int>> ranks;  // Null when the dump does not list them.
  int64_t local_id = -1;                          // pg_id, where an entry shows it.
  int own_rank = -1;                              // Where a send or a receive shows it.
  bool is_gloo = false;                           // By all of its entries.
};

struct Entry {
  Call call;  // Without an index. Its `membership` is the place of its Group.
  int64_t record_id = -1;
  uint64_t collective_seq = 0;
  uint64_t p2p_seq = 0;
  uint64_t op_id = 0;
  int32_t list = -1;  // Into Dump::lists.
  bool is_p2p = false;
  bool is_share = false;  // One rank's share of an uneven all-gather or reduce-scatter.
  bool closes_batch = false;
  bool retired = false;
  Recorder recorder = Recorder::kProcessGroup;

  // What pg_status calls it. The hook counts operations of every kind, from 0.
  int64_t counted() const {
    return static_cast<int64_t>(recorder == Recorder::kHook ? op_id
                                : is_p2p                    ? p2p_seq
                                                            : collective_seq);
  }
};

// A collective, a send or a receive, with its true progress: what merging needs of an Entry.
struct SettledEntry {
  Call call;  // Its index is the entry's `collective_seq`.
  int32_t list = -1;
  bool is_p2p = false;
  bool retired = false;
};

struct Dump {
  std::string path;
  int rank = -1;
  std::string series;  // The path without the rank: equal for the dumps of one job in one folder.
  int nccl_version = 0;
  Nanos written = 0;  // Unix time; 0 when not known.
  Nanos timeout = 0;  // The longest of its entries'.
  std::vector<Group> groups;
  std::map<int64_t, Counters> counters;  // By pg_id.
  std::vector<Entry> entries;            // Only while it is parsed.
  std::vector<SettledEntry> settled;
  Coverage coverage;
  bool is_hooked = false;         // By its last entry.
  std::vector<TensorList> lists;  // Without their indices.
  std::vector<StackRef> stacks;

  // The list's place, for Entry::list.
  int32_t Keep(TensorList list) {
    if (list.tensors.empty()) return -1;
    lists.push_back(std::move(list));
    return static_cast<int32_t>(lists.size() - 1);
  }
};

bool LooksLikePickle(std::string_view first_bytes);
bool LooksLikeDump(std::string_view first_bytes);

// Parses a pickle or JSON dump, and settles its entries. Throws BadInput.
Dump ParseDump(std::string_view bytes, const std::string& path, Pools& pools);

}  // namespace ncclspy::flight_recorder
