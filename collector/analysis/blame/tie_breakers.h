#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collector/analysis/blame/recent_calls.h"
#include "collector/analysis/notes.h"
#include "collector/analysis/wait_graph/replayed_job.h"

namespace ncclspy {

// One side of a dispute: ranks that made the same call, or one rank of a cycle.
struct Party {
  std::vector<int> ranks;
  Suspect suspect;                           // Its first rank, with the call's record if kept.
  const Participant* participant = nullptr;  // Likewise; null in a cycle.
  std::optional<CallView> call;
  size_t peers_in_dispute = 0;  // For a transfer: with how many ranks its transfers differ.
};

// Calls that differ at one position, or a cycle of waits.
struct Dispute {
  const ReplayedJob& replayed;
  Notes& notes;
  std::vector<Party> parties;   // Of differing calls, the largest sides, which are equal in size.
  std::vector<Party> outvoted;  // The smaller sides.
  uint64_t index = 0;
  const WaitComponent* cycle = nullptr;
  size_t disputes_in_job = 1;
};

struct Blame {
  std::vector<int> ranks;
  std::string reason;  // A sentence; empty for a plain majority.
  std::string_view tie_breaker;
  // By three peers, by both an exception and a vote, or in a cycle by a vote and the job's habits.
  bool is_corroborated = false;
  bool overrules_vote = false;  // The smaller sides are not blamed along with `ranks`.
};

// Comparing a dispute's ranks with the rest reads the whole job. More faults than this are the
// program's doing anyway, and not one rank's.
inline constexpr size_t kMostDisputes = 16;

inline constexpr std::string_view kCommonPeer = "common_peer";
inline constexpr std::string_view kStageCount = "stage_count";

// Asks the tie-breakers in their order. Empty if none can tell who left the path.
std::optional<Blame> AssignBlame(const Dispute& dispute);

Dispute DisputeOverCycle(const ReplayedJob& replayed, const WaitComponent& cycle, Notes& notes);

// In their order.
std::vector<std::string_view> TieBreakerNames();

}  // namespace ncclspy
