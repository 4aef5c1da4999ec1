#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collector/model/boxed.h"
#include "collector/model/deferred.h"
#include "collector/model/facet.h"
#include "collector/model/history.h"
#include "collector/model/shared_list.h"
#include "collector/model/tensor_list.h"
#include "collector/model/time.h"
#include "collector/model/transport.h"

namespace ncclspy {

// Hashes of a whole sequence; see digests.h. Each is 0 where it is not known.
struct Digests {
  uint64_t arguments = 0;
  uint64_t sites = 0;
};

// Calls that NCCL pairs by order: a member's collectives, or its sends to or receives from one
// peer.
struct Sequence {
  uint64_t issued = 0;                // The highest index, a provisional one included.
  bool issued_is_minimum = false;     // The source may not show the latest calls.
  bool has_whole_histories = false;   // They show every call, and the digests are of them.
  std::optional<uint64_t> completed;  // The highest index finished on the GPU, where known.
  Deferred<Histories> histories;
  Digests digests;

  const History& arguments() const { return histories->arguments; }
  const History& sites() const { return histories->sites; }
  Histories& EditHistories() {
    digests = {};
    has_whole_histories = false;
    return histories.Edit();
  }

  bool operator==(const Sequence& other) const {
    return issued == other.issued && issued_is_minimum == other.issued_is_minimum &&
           completed == other.completed && histories == other.histories;
  }
};

// Names one of a member's sequences.
struct SequenceKey {
  enum Kind : uint8_t {
    kCollectives,
    kSends,
    kReceives,
    kSplits,
    kCreation,
    kShrink,
    kTeardown,
    kStore
  };

  Kind kind = kCollectives;
  int peer : 24 = -1;  // For sends and receives: a rank of the communicator.

  bool operator==(const SequenceKey&) const = default;
};

// How many calls a member has issued. Evidence may give only a lower bound, so "has not issued"
// is a question of its own, and not the negation of "has issued".
struct CallCount {
  uint64_t at_least : 63 = 0;
  bool is_exact : 1 = true;

  bool Includes(uint64_t index) const { return at_least >= index; }
  bool Lacks(uint64_t index) const { return is_exact && at_least < index; }
};

struct PeerTraffic {
  int peer = 0;  // A rank of the communicator.
  Sequence sends;
  Sequence receives;

  bool operator==(const PeerTraffic&) const = default;
};

struct SiteCount {
  uint32_t stack = kNoStack;  // Into Process::stacks.
  uint64_t calls = 0;

  bool operator==(const SiteCount&) const = default;
};

struct Gpu {
  int device = -1;
  std::string uuid;
  std::string pci_address;

  bool operator==(const Gpu&) const = default;
};

enum class CommState : uint8_t { kReady, kCreating, kFailed, kDestroying, kDestroyed, kAborted };

// A rank that waits on PyTorch's store is for that time a member of one communicator with kStoreId,
// so that the wait takes its place among the others. The membership's name is the key or address.
enum class Backend : uint8_t { kNccl, kGloo, kStore };
inline constexpr std::string_view kStoreId = "store";
const char* Name(Backend backend);  // "NCCL", "Gloo" or "the store".

// The id of PyTorch's default group, in dumps and logs alike.
inline constexpr std::string_view kDefaultGroupId = "pg:0";

// One rank's handle on a communicator.
struct Membership {
  std::string id;         // Equal on all members. Only NCCL's are unique among jobs.
  std::string name;       // What the framework calls it, if anything.
  std::string parent_id;  // Of a split, shrunk or grown communicator.
  std::string alias_id;   // A grown communicator's id among its newcomers, where this rank knows.
  Op created_by = Op::kInit;
  int size = 0;   // 0 when not known.
  int rank = -1;  // Within the communicator; -1 when not known.
  // The global rank of each member, where the source lists them. Shared between members.
  std::shared_ptr<const std::vector<int>> global_ranks;
  Gpu gpu;

  CommState state = CommState::kReady;
  Nanos created = 0;  // When creation began.
  Nanos ended = 0;    // When it failed, or its destruction or abort began.

  Sequence collectives;
  std::vector<PeerTraffic> peers;  // By ascending peer.
  uint64_t splits = 0;             // How many splits of it this rank has entered.
  SharedList<SiteCount> site_counts;

  // The latest unbroken run of polls by which the framework's watchdog found work unfinished.
  Nanos polls_began = 0;
  Nanos last_poll = 0;
  bool timed_out = false;  // The framework reported a timeout on it.

  bool unseen_graph_launches = false;  // Calls were captured whose launches cannot be counted.
  bool peers_incomplete = false;       // Sends or receives with a count of 0 may be uncounted.
  // It tried to join with the unique id of an earlier attempt, which NCCL honours only once.
  bool id_is_stale = false;

  bool has_watchdog = false;      // A thread that issues no calls watches its work.
  bool polled_by_caller = false;  // Some polls may be the caller's own, which vouch for nothing.
  // Of a shrunk communicator: the ranks of its parent that it leaves out. Empty when not known.
  std::vector<int> excluded;
  Backend backend = Backend::kNccl;
  Boxed<Transport> transport;
  std::vector<TensorList> tensor_lists;  // By ascending index. Only dumps have them.
  // Sources number calls differently, so a process with several has memberships from each.
  Facets facets;

  bool has(Facet facet) const { return facets.has(facet); }
  // Whether polls would show eager work on it that stays unfinished.
  bool is_watched() const { return has_watchdog || (last_poll != 0 && !polled_by_caller); }

  // Whether it called ncclCommInitRank, and never got a communicator to use.
  bool never_joined() const {
    const bool is_unused = collectives.issued == 0 && peers.empty() && splits == 0;
    return backend == Backend::kNccl && created_by == Op::kInit && is_unused &&
           (state == CommState::kCreating || state == CommState::kFailed ||
            state == CommState::kAborted);
  }
};

}  // namespace ncclspy
