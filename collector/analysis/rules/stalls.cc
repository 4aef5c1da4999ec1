#include "collector/analysis/rules/stalls.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "collector/analysis/blame/sides.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

struct Stuck {
  int rank_index = 0;
  ReplayStep step;
  Nanos time = 0;
  const char* evidence = "";
};

// The rank's last call, on one communicator if `communicator` is not negative.
const ReplayStep* LastStep(const ReplayedJob& replayed, int rank_index, int communicator) {
  const std::vector<ReplayStep>& steps = replayed.pairings.steps[rank_index];
  const auto last = std::find_if(steps.rbegin(), steps.rend(), [&](const ReplayStep& step) {
    return communicator < 0 ||
           replayed.pairings.pairings[step.pairing].communicator == communicator;
  });
  return last == steps.rend() ? nullptr : &*last;
}

std::optional<Stuck> StuckAt(const ReplayedJob& replayed, int rank_index) {
  const Context& context = replayed.context;
  const int p = replayed.ProcessAt(rank_index);
  const StopPoint& stop = replayed.graph.stops[rank_index];
  if (p < 0 || stop.state == StopPoint::kWaiting || stop.state == StopPoint::kMismatched ||
      !context.HasStopped(p))
    return std::nullopt;
  const Process& process = context.job.processes[p];
  const Activity& activity = context.activities[p];
  if (EndedCleanly(process) && activity.aborted == 0) return std::nullopt;
  const Nanos patience = context.Patience(p, context.IsOver(p));

  if (stop.state != StopPoint::kFree) {
    const Pairing& pairing = replayed.pairings.pairings[stop.step.pairing];
    if (pairing.kind == SequenceKey::kCreation ||
        !context.HasStopped(context.last_to_call[pairing.communicator]))
      return std::nullopt;
    const Call call = stop.step.call != nullptr ? *stop.step.call : Call{};
    return Stuck{rank_index, stop.step, replayed.TimeIn(rank_index, stop.step),
                 activity.is_final                    ? "PyTorch reports it as unfinished"
                 : call.outcome != Outcome::kReturned ? "The call has not returned"
                 : call.progress == Progress::kQueued ? "No GPU stream has reached it"
                                                      : "The GPU has not finished it"};
  }
  // The watchdog looks only now and then, so it sees a little less than the whole wait.
  if (const Nanos time = replayed.TimeUnfinished(p);
      time >= kSecond && time >= patience - kSecond) {
    const int communicator = context.job.seats[p][activity.unfinished_membership].communicator;
    const ReplayStep* step = LastStep(replayed, rank_index, communicator);
    if (step != nullptr && context.HasStopped(context.last_to_call[communicator])) {
      return Stuck{rank_index, *step, time, "PyTorch's watchdog keeps finding it unfinished"};
    }
  }
  const ReplayStep* step = LastStep(replayed, rank_index, -1);
  if (step == nullptr ||
      replayed.pairings.pairings[step->pairing].participants[step->participant].completed >=
          step->index)
    return std::nullopt;
  if (process.inspection && process.inspection->in_cuda_synchronize &&
      context.HasStopped(
          context.last_to_call[replayed.pairings.pairings[step->pairing].communicator])) {
    return Stuck{rank_index, *step, activity.quiet(),
                 "The host is waiting in a CUDA synchronisation"};
  }
  return std::nullopt;
}

bool WaitsOnUnseen(const ReplayedJob& replayed, const Stuck& stuck) {
  const Pairing& pairing = replayed.pairings.pairings[stuck.step.pairing];
  if (std::ranges::any_of(pairing.participants,
                          [&](const Participant& s) { return s.completed >= stuck.step.index; }))
    return false;
  if (pairing.has_unseen || std::ranges::any_of(pairing.participants, [&](const Participant& s) {
        return s.is_minimum && s.issued < stuck.step.index;
      })) {
    return true;
  }
  // A seen partner's GPU may be held up by an unseen rank elsewhere, unless it is known to be here.
  const bool is_here =
      stuck.step.call != nullptr && stuck.step.call->progress == Progress::kStarted;
  return !is_here &&
         replayed.job().processes[replayed.ProcessAt(stuck.rank_index)].source ==
             Source::kSegment &&
         !AllSeen(replayed.job());
}

Candidate CauseOfWaitOnUnseen(const ReplayedJob& replayed, const Stuck& first,
                              const std::vector<int>& ranks) {
  const Job& job = replayed.job();
  const Pairing& pairing = replayed.pairings.pairings[first.step.pairing];
  Candidate cause{
      .kind = Kind::kUnknown, .confidence = Confidence::kUnknown, .code = "WAITING_ON_UNSEEN"};
  cause.summary = absl::StrCat(RanksThat(ranks, "waits", "wait"), " in ",
                               DescribePosition(job, pairing, first.step.index),
                               ", perhaps for ranks on other nodes or not recorded.");
  cause.reasons = {"No rank that was seen is missing from it."};
  return cause;
}

}  // namespace

std::optional<Candidate> FindStall(const ReplayedJob& replayed) {
  const Job& job = replayed.job();
  // Any queue that still moves may be what the others are behind.
  const bool all_ended = std::ranges::all_of(job.processes, &Process::ended);
  for (int p = 0; p < std::ssize(job.processes); ++p) {
    const bool left_early =
        EndedCleanly(job.processes[p]) || (job.processes[p].ended() && !all_ended);
    if (!left_early && replayed.context.IsDraining(p)) return std::nullopt;
  }
  std::vector<Stuck> stuck;
  for (int rank_index = 0; rank_index < std::ssize(job.ranks); ++rank_index) {
    if (auto found = StuckAt(replayed, rank_index)) stuck.push_back(*found);
  }
  if (stuck.empty()) return std::nullopt;
  std::set<std::tuple<int, uint64_t, bool>> asked;  // Thousands of ranks are stuck in one call.
  const auto on_unseen = std::ranges::find_if(stuck, [&](const Stuck& s) {
    const bool started = s.step.call != nullptr && s.step.call->progress == Progress::kStarted;
    return asked.emplace(s.step.pairing, s.step.index, started).second &&
           WaitsOnUnseen(replayed, s);
  });
  const Stuck& first =
      on_unseen != stuck.end() ? *on_unseen : *std::ranges::max_element(stuck, {}, &Stuck::time);
  std::vector<int> all;
  std::vector<int> here;
  for (const Stuck& s : stuck) {
    all.push_back(s.rank_index);
    if (s.step.pairing == first.step.pairing) here.push_back(s.rank_index);
  }
  const std::vector<int> ranks = RanksOf(job, here);
  const Pairing& pairing = replayed.pairings.pairings[first.step.pairing];

  Candidate cause{
      .kind = Kind::kStalled, .confidence = Confidence::kLikely, .code = "OPERATION_STALLED"};
  if (on_unseen != stuck.end()) {
    cause = CauseOfWaitOnUnseen(replayed, first, ranks);
  } else {
    cause.summary = absl::StrCat("No calls are known to differ, yet ",
                                 DescribePosition(job, pairing, first.step.index),
                                 " has not finished on ", FormatRanks(ranks), ".");
    cause.reasons = {
        absl::StrCat(first.evidence, first.time > 0 ? ", after " + FormatDuration(first.time) : "",
                     "."),
        "That points at the GPU, the transport or NCCL, not at the order of your calls."};
    cause.next_step =
        "Check PCIe ACS (lspci -vvv | grep ACSCtl), NCCL_IB_GID_INDEX on RoCE, Xid lines in dmesg, "
        "and whether a newer NCCL version fixes it.";
    const bool all_started =
        std::ranges::all_of(pairing.participants, [&](const Participant& participant) {
          const Call* call =
              FindRecord(job, *participant.member, participant.key, first.step.index);
          return call != nullptr &&
                 (call->progress == Progress::kStarted || call->progress == Progress::kDone);
        });
    if (all_started) cause.confidence = Confidence::kCertain;
  }
  cause.waited = first.time;
  cause.waits = replayed.WaitsLeadingTo(all);
  const std::optional<CallView> call = replayed.ViewOfStep(first.rank_index, first.step);
  if (call && call->stack) cause.waiting_site = call->stack->site;
  if (on_unseen != stuck.end())
    cause.waits.push_back({.waiting = ranks, .communicator = pairing.communicator, .call = call});
  cause.first_divergence =
      replayed.DivergenceAt({.pairing = first.step.pairing, .index = first.step.index}, {});
  return cause;
}

}  // namespace ncclspy
