#include "collector/report/drawing.h"

#include <algorithm>

#include "collector/report/rank_facts.h"

namespace ncclspy {
namespace {

MatchKey MatchOf(const Call& call, int communicator, int own_rank) {
  if (call.op == Op::kSend) return {communicator, own_rank, call.peer, call.index};
  if (call.op == Op::kRecv) return {communicator, call.peer, own_rank, call.index};
  return {communicator, -1, -1, IsCollective(call.op) ? call.index : 0};
}

bool TakesPart(const Job& job, const Rank& rank, const Divergence& divergence) {
  if (divergence.sender && divergence.receiver)
    return rank.rank == divergence.sender || rank.rank == divergence.receiver;
  return std::ranges::any_of(job.seats[rank.process], [&](const Job::Seat& seat) {
    return seat.rank == rank.rank && seat.communicator == divergence.communicator;
  });
}

bool IsInDivergingSequence(const DiagnosedJob& diagnosed, const Rank& rank, const Job::Seat& seat,
                           const Call& call) {
  const std::optional<Divergence>& divergence = diagnosed.diagnosis.verdict.first_divergence;
  if (!divergence || call.index == 0 || seat.communicator != divergence->communicator) return false;
  if (!divergence->sender || !divergence->receiver) return IsCollective(call.op);
  const std::pair pair(*divergence->sender, *divergence->receiver);
  const int partner = ViewOf(diagnosed.job, rank.process, call).peer_rank;
  return (call.op == Op::kSend && pair == std::pair(rank.rank, partner)) ||
         (call.op == Op::kRecv && pair == std::pair(partner, rank.rank));
}

}  // namespace

std::vector<DrawnCall> CallsToDraw(const DiagnosedJob& diagnosed, const Rank& rank, size_t most) {
  if (rank.process < 0) return {};
  const Process& process = diagnosed.job.processes[rank.process];
  const std::vector<Nanos>& offsets = diagnosed.diagnosis.drawing_offsets;
  const Nanos offset = offsets.empty() ? process.unix_offset : offsets[rank.process];
  const Nanos last_seen = process.ended() ? process.last_alive : process.sampled;
  const bool timed =
      std::ranges::any_of(process.calls.Backwards(), [](auto& call) { return call.entered != 0; });
  const std::optional<Divergence>& divergence = diagnosed.diagnosis.verdict.first_divergence;
  bool seeks_divergence = divergence && TakesPart(diagnosed.job, rank, *divergence);
  std::vector<DrawnCall> drawn;
  for (auto at = process.calls.Backwards();
       at != std::default_sentinel && (drawn.size() < most || seeks_divergence); ++at) {
    const Call& call = *at;
    const Job::Seat* seat = SeatOf(diagnosed.job, rank.process, call);
    if ((seat != nullptr && seat->rank != rank.rank) || (timed && call.entered == 0)) continue;
    const bool is_in_sequence =
        seat != nullptr && IsInDivergingSequence(diagnosed, rank, *seat, call);
    const bool at_divergence = is_in_sequence && call.index == divergence->index;
    if (is_in_sequence && call.index < divergence->index) seeks_divergence = false;
    if (drawn.size() >= most && !at_divergence) continue;
    DrawnCall& next = drawn.emplace_back(DrawnCall{.call = call, .at_divergence = at_divergence});
    if (seat != nullptr) {
      next.communicator = seat->communicator;
      next.match = MatchOf(call, seat->communicator, process.memberships[call.membership].rank);
    }
    next.start = timed ? call.entered + offset : static_cast<Nanos>(at.position()) * kMillisecond;
    next.end = next.start + Nanos{call.duration_us} * 1000;
    if (timed && call.outcome == Outcome::kInCall)
      next.end = std::max(next.end, last_seen + offset);
  }
  std::ranges::reverse(drawn);
  return drawn;
}

}  // namespace ncclspy
