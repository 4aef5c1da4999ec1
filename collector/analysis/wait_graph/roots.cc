#include "collector/analysis/wait_graph/roots.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>
#include <set>
#include <tuple>

#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// A call that NCCL may have buffered, from a rank that then ended cleanly, keeps nobody waiting.
bool IsAbandoned(const ReplayedJob& replayed, const BlockedCall& blocked) {
  return replayed.PairingOf(blocked).kind == SequenceKey::kSends &&
         std::ranges::all_of(blocked.waiters, [&](const BlockedCall::Waiter& waiter) {
           const int p = replayed.ProcessAt(waiter.rank_index);
           return replayed.context.FinishedNormally(p) &&
                  MayFinishAlone(replayed.job(),
                                 replayed.PairingOf(blocked).participants[waiter.step.participant],
                                 waiter.step.call);
         });
}

// Whether the rank may be waiting in one of its latest calls, whose partner or index is not known.
bool MayWaitOnUnseen(const ReplayedJob& replayed, int rank_index) {
  constexpr size_t kLatest = 64;
  const int p = replayed.ProcessAt(rank_index);
  const Process& process = replayed.job().processes[p];
  if (!process.has(Facet::kLatestCalls) || replayed.context.FinishedNormally(p)) return false;
  const auto has_finished = [&](const Call* call) {
    return call != nullptr &&
           (call->progress == Progress::kDone ||
            (call->outcome == Outcome::kReturned && replayed.context.WatchdogCovers(p, *call) &&
             replayed.context.activities[p].unfinished < kShortestHang));
  };
  for (const Call& call : process.calls | std::views::reverse | std::views::take(kLatest)) {
    const bool may_block =
        process.BackendOf(call.membership) == Backend::kNccl || call.progress == Progress::kStarted;
    if (call.index == 0 && WasIssued(call) && IsSendOrRecv(call.op) && !has_finished(&call) &&
        may_block && process.has(Facet::kEveryCall))
      return true;
  }
  std::set<int> checked;
  for (const ReplayStep& step :
       replayed.pairings.steps[rank_index] | std::views::reverse | std::views::take(kLatest)) {
    const Pairing& pairing = replayed.pairings.pairings[step.pairing];
    const CommState state =
        replayed.job().MembershipOf(*pairing.participants[step.participant].member).state;
    if (state == CommState::kDestroyed || !checked.insert(step.pairing).second ||
        has_finished(step.call))
      continue;
    const auto is_uncounted = [&](const Participant& other) {
      return process.has(Facet::kEveryCall) && !other.issued.Includes(step.index) &&
             !other.issued.Lacks(step.index);
    };
    const auto got_past = [&](const Participant& other) {
      return other.completed >= step.index || other.issued.Includes(step.index + 1);
    };
    if ((pairing.has_unseen || std::ranges::any_of(pairing.participants, is_uncounted)) &&
        std::ranges::none_of(pairing.participants, got_past))
      return true;
  }
  return false;
}

bool IsClosed(const Membership& membership) {
  return membership.state == CommState::kDestroyed || membership.state == CommState::kAborted;
}

// Between hosts, closing a communicator fails its peers' calls at once, so they never wait long.
bool HungUpOn(const ReplayedJob& replayed, const BlockedCall& blocked, int rank_index) {
  const Job& job = replayed.job();
  const Pairing& pairing = replayed.PairingOf(blocked);
  const int p = replayed.ProcessAt(rank_index);
  if (pairing.has_unseen || !job.processes[p].errors.empty() ||
      std::ranges::none_of(job.processes[p].memberships, IsClosed))
    return false;
  const Participant& own = *FindParticipant(pairing, rank_index);
  if (own.member == nullptr || !IsClosed(job.MembershipOf(*own.member))) return false;
  const Nanos closed = job.MembershipOf(*own.member).ended;
  const Call* last = FindRecord(job, *own.member, own.key, own.issued.at_least);

  // A rank that closes after the error is only cleaning up.
  return std::ranges::any_of(blocked.waiters, [&](const BlockedCall::Waiter& waiter) {
    const int w = replayed.ProcessAt(waiter.rank_index);
    const NcclError* loss = LossOfPeer(job.processes[w], replayed.context.activities[w].last_call);
    if (loss == nullptr) return false;
    if (ShareClock(job.processes[w], job.processes[p])) return closed <= loss->time + kUsualSkew;
    const Participant& participant = pairing.participants[waiter.step.participant];
    const Call* same = FindRecord(job, *participant.member, participant.key, own.issued.at_least);
    return last != nullptr && same != nullptr &&
           closed - last->entered <= loss->time - same->entered + kUsualSkew;
  });
}

// A server's workers sit in Gloo or on the store until its front rank has a request to pass on.
bool AwaitsWorkFrom(const ReplayedJob& replayed, const BlockedCall& blocked, int rank_index) {
  const Pairing& pairing = replayed.PairingOf(blocked);
  const Call* call = blocked.waiters.front().step.call;
  if (replayed.job().communicators[pairing.communicator].backend == Backend::kNccl ||
      call == nullptr || replayed.ActivityOf(rank_index).occupation != Occupation::kAwaitsRequests)
    return false;
  return call->op == Op::kBroadcast || call->op == Op::kScatter || call->op == Op::kRecv ||
         call->op == Op::kStoreWait;
}

// A Gloo call times out on all its ranks at once, but the launcher lets only the quickest exit.
bool SomeWaiterExitedOfIt(const ReplayedJob& replayed, const BlockedCall& blocked) {
  return std::ranges::any_of(blocked.waiters, [&](const BlockedCall::Waiter& waiter) {
    return waiter.step.call != nullptr && waiter.step.call->outcome == Outcome::kFailed &&
           replayed.ProcessOfIndex(waiter.rank_index).liveness == Liveness::kExited;
  });
}

class RootFinder {
 public:
  explicit RootFinder(const ReplayedJob& replayed)
      : replayed_(replayed), context_(replayed.context) {}

  void Consider(const BlockedCall& blocked) {
    const auto& longest = *std::ranges::max_element(
        blocked.waiters, {},
        [&](const BlockedCall::Waiter& w) { return replayed_.TimeIn(w.rank_index, w.step); });
    const int waiter = replayed_.ProcessAt(longest.rank_index);
    const uint64_t site = replayed_.WaitingSite(longest);
    const Pairing& pairing = replayed_.PairingOf(blocked);
    const auto is_root = [&](int rank_index) { return IsRoot(rank_index); };
    if (pairing.awaits_any() &&
        (pairing.has_unseen || std::ranges::count_if(blocked.absent, is_root) > 1))
      return;
    const bool has_broken = SomeWaiterExitedOfIt(replayed_, blocked);
    for (const int rank_index : blocked.absent) {
      const int p = replayed_.ProcessAt(rank_index);
      if (!IsRoot(rank_index) || AwaitsWorkFrom(replayed_, blocked, rank_index)) continue;
      const Nanos waited = Waited(waiter, replayed_.TimeIn(longest.rank_index, longest.step), p);
      if (waited > found.longest.waited) {
        found.longest.waited = waited;
        found.longest.site = site;
        found.longest.awaited.clear();
      }
      if (waited * 2 > found.longest.waited)
        found.longest.awaited.push_back(replayed_.job().ranks[rank_index].rank);
      // A GPU gets all of --stall-after, since its host's earlier pauses do not time its kernels.
      const bool on_gpu = replayed_.graph.stops[rank_index].state == StopPoint::kStreamStuck;
      if ((!IsFault(waiter, p, waited, longest.step.call, has_broken) &&
           !HungUpOn(replayed_, blocked, rank_index)) ||
          (on_gpu && !context_.activities[p].is_final && !GaveUp(waiter, p) &&
           waited < context_.options.stall_after)) {
        continue;
      }
      Root& root =
          (MayWaitOnUnseen(replayed_, rank_index) ? found.doubtful : found.sure)[rank_index];
      const auto weight = [&](const Root& r) {
        const SequenceKey::Kind kind = replayed_.PairingOf(*r.blocked).kind;
        return std::tuple(kind == SequenceKey::kCreation, kind != SequenceKey::kTeardown, r.waited);
      };
      if (root.blocked == nullptr || weight({&blocked, waited}) > weight(root))
        root = {&blocked, waited};
    }
  }

  // A stuck stream is a culprit also when only its own host waits for it.
  void ConsiderStream(int rank_index) {
    const StopPoint& stop = replayed_.graph.stops[rank_index];
    if (stop.state != StopPoint::kStreamStuck || found.sure.contains(rank_index) ||
        found.doubtful.contains(rank_index))
      return;
    const int p = replayed_.ProcessAt(rank_index);
    const Nanos waited = replayed_.TimeIn(rank_index, stop.step);
    const Pairing& pairing = replayed_.pairings.pairings[stop.step.pairing];
    const bool others_got_there =
        std::ranges::any_of(pairing.participants, [&](const Participant& participant) {
          return participant.rank_index != rank_index && participant.completed >= stop.step.index;
        });
    if (others_got_there && context_.HasStopped(p) && !context_.IsDraining(p))
      found.sure[rank_index] = {nullptr, waited};
  }

  Roots found;

 private:
  bool IsRoot(int rank_index) const {
    const int p = replayed_.ProcessAt(rank_index);
    const StopPoint::State state = replayed_.graph.stops[rank_index].state;
    if (state == StopPoint::kStreamStuck) return true;
    if (context_.IsFrozen(p)) return state != StopPoint::kWaiting;
    return state == StopPoint::kFree && replayed_.TimeUnfinished(p) < kShortestHang &&
           !context_.WaitsForOwnCalls(p);
  }

  // Samples taken at different moments can only be trusted once the waiter has stopped too.
  Nanos Waited(int waiter, Nanos in_call, int absent) const {
    const Process& a = context_.job.processes[waiter];
    const Process& b = context_.job.processes[absent];
    // A dump or a log does not time the wait, so the absent rank's own clock must do.
    if (context_.activities[waiter].is_final && !context_.activities[absent].is_final)
      return context_.activities[absent].still();
    const bool simultaneous = ShareClock(a, b) && std::abs(a.sampled - b.sampled) < kOneSample;
    const Nanos waited = simultaneous || b.ended()
                             ? in_call
                             : std::min(in_call, context_.activities[waiter].quiet());
    return EndedCleanly(b) ? waited : std::min(waited, context_.activities[absent].still());
  }

  bool GaveUp(int waiter, int absent) const {
    const Process& process = context_.job.processes[waiter];
    return context_.activities[waiter].aborted != 0 || process.liveness == Liveness::kExited ||
           (process.ended() && ShareClock(process, context_.job.processes[absent]) &&
            context_.activities[absent].end >
                process.last_alive + process.last_alive_error + kSameMoment);
  }

  bool IsFault(int waiter, int absent, Nanos waited, const Call* call, bool has_broken) const {
    if (context_.activities[absent].is_final || EndedCleanly(context_.job.processes[absent]))
      return true;
    const Process& process = context_.job.processes[waiter];
    if (!context_.IsOver(waiter) && !context_.IsOver(absent)) {
      const auto learned = context_.options.patience_at_site.find(SiteOf(process, call));
      return waited >= context_.options.stall_after && !context_.AwaitsWatchdog(absent) &&
             (learned == context_.options.patience_at_site.end() || waited >= learned->second);
    }
    // If rank 0 exited normally, rank 1 did issue the call. Rank 1's snapshot may just be older.
    if (context_.FinishedNormally(waiter) && !context_.IsOver(absent) &&
        !ShareClock(process, context_.job.processes[absent]))
      return waited >= context_.options.stall_after;
    const bool is_telling = IsUnusuallyLong(process, waited) && !MayBeInAFirstSlowCall(absent);
    return context_.OutlastsPatience(absent, waited,
                                     has_broken || GaveUp(waiter, absent) || is_telling);
  }

  // A first step is slow on the GPU. A rank that has called from its last line only once may be
  // waiting for that call's result, and nothing says how long that usually takes.
  bool MayBeInAFirstSlowCall(int p) const {
    const Process& process = context_.job.processes[p];
    if (process.calls.empty() || context_.LastCallsFinished(p)) return false;
    const Call& last = process.calls.back();
    return last.progress == Progress::kUnknown &&
           std::ranges::count(process.calls.Backwards(), last.stack, &Call::stack) == 1;
  }

  // A job killed 3 s into a wait may have been in a checkpoint. It was not if the waiter had always
  // gone on from that line within 2 s.
  static bool IsUnusuallyLong(const Process& process, Nanos waited) {
    return !process.calls.empty() &&
           NeverPausedLonger(process, process.calls.back(), waited / 3 * 2 - 1);
  }

  const ReplayedJob& replayed_;
  const Context& context_;
};

}  // namespace

Roots FindRoots(const ReplayedJob& replayed, Notes& notes) {
  RootFinder finder(replayed);
  for (const BlockedCall& blocked : replayed.graph.blocked_calls) {
    if (!IsAbandoned(replayed, blocked)) {
      finder.Consider(blocked);
      continue;
    }
    if (!replayed.job().processes[replayed.ProcessAt(blocked.absent.front())].ended()) continue;
    notes.Warn(Code::kP2pNoPartner,
               "Nobody received " + replayed.Position(blocked.pairing, blocked.index) + ".",
               RanksOf(replayed.job(), blocked.absent));
  }
  for (int rank_index = 0; rank_index < std::ssize(replayed.job().ranks); ++rank_index)
    finder.ConsiderStream(rank_index);

  finder.found.longest.awaited = Ascending(std::move(finder.found.longest.awaited));
  return std::move(finder.found);
}

}  // namespace ncclspy
