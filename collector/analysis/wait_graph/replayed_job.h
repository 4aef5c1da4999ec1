#pragma once

#include <vector>

#include "collector/analysis/wait_graph/replay.h"
#include "collector/model/diagnosis.h"

namespace ncclspy {

// A replayed job, as the rules for hangs, deaths and stalls see it.
struct ReplayedJob {
  const Context& context;
  const Pairings& pairings;
  const WaitGraph& graph;

  const Job& job() const { return context.job; }
  int ProcessAt(int rank_index) const { return job().ranks[rank_index].process; }
  const Pairing& PairingOf(const BlockedCall& blocked) const {
    return pairings.pairings[blocked.pairing];
  }

  const Process& ProcessOfIndex(int rank_index) const {
    return job().processes[ProcessAt(rank_index)];
  }
  const Activity& ActivityOf(int rank_index) const {
    return context.activities[ProcessAt(rank_index)];
  }
  const Failure& FailureOf(int rank_index) const { return context.failures[ProcessAt(rank_index)]; }
  StopPoint::State StateOf(int rank_index) const { return graph.stops[rank_index].state; }
  std::string Position(int pairing, uint64_t index) const {
    return DescribePosition(job(), PositionOn(job(), pairings.pairings[pairing], index));
  }

  // For how long the rank has been in this step, up to its end or its giving up.
  Nanos TimeIn(int rank_index, const ReplayStep& step) const;
  // For how long its watchdog saw work unfinished after every seen partner had issued it.
  Nanos TimeUnfinished(int process) const;
  std::optional<CallView> ViewOfStep(int rank_index, const ReplayStep& step) const;

  uint64_t WaitingSite(const BlockedCall::Waiter& waiter) const;

  Wait WaitOf(const BlockedCall& blocked) const;
  // The waits that lead to these ranks, the farthest first.
  std::vector<Wait> WaitsLeadingTo(const std::vector<int>& rank_indices) const;
  // The blocked call's position: the absent ranks, of which `culprits` diverged, and the waiters'
  // calls.
  Divergence DivergenceAt(const BlockedCall& blocked, const std::vector<int>& culprits) const;
};

}  // namespace ncclspy
