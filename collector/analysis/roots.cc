#include "collector/analysis/roots.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/analysis/cause.h"
#include "collector/analysis/habits.h"
#include "collector/analysis/nccl_errors.h"
#include "collector/analysis/sides.h"

namespace ncclspy {
namespace {

// A call that NCCL may have buffered, from a rank that then ended cleanly, keeps nobody waiting.
bool IsAbandoned(const Situation& situation, const Knot& knot) {
  return situation.TrackOf(knot).kind == Lane::kSends &&
         std::ranges::all_of(knot.waiters, [&](const Knot::Waiter& waiter) {
           const int p = situation.ProcessAt(waiter.node);
           return situation.context.FinishedNormally(p) &&
                  MayFinishAlone(situation.job(), situation.TrackOf(knot).slots[waiter.step.slot],
                                 waiter.step.call);
         });
}

// Whether the node's latest calls include one with an unseen partner that it may be waiting in.
bool MayWaitOnUnseen(const Situation& situation, int node) {
  constexpr size_t kLatest = 64;
  const int p = situation.ProcessAt(node);
  const Process& process = situation.job().processes[p];
  const Activity& activity = situation.context.activities[p];
  if (process.source == Source::kLog) return false;

  if (situation.context.FinishedNormally(p)) return false;
  if (situation.context.has_watchdog && activity.unfinished < kSecond) return false;
  const std::vector<Step>& steps = situation.tracks.steps[node];
  std::set<int> checked;
  for (size_t i = steps.size(); i > 0 && steps.size() - i < kLatest; --i) {
    const Step& step = steps[i - 1];
    const Track& track = situation.tracks.tracks[step.track];
    const CommState state = situation.job().MembershipOf(*track.slots[step.slot].member).state;
    if (!track.has_unseen || state == CommState::kDestroyed || !checked.insert(step.track).second)
      continue;
    if (std::ranges::none_of(track.slots, [&](const Slot& s) {
          return s.completed >= step.index || s.issued > step.index;
        })) {
      return true;
    }
  }
  return false;
}

bool IsClosed(const Membership& membership) {
  return membership.state == CommState::kDestroyed || membership.state == CommState::kAborted;
}

// Between hosts, closing a communicator fails its peers' calls at once, so they never wait long.
bool HungUpOn(const Situation& situation, const Knot& knot, int node) {
  constexpr Nanos kUsualSkew = 100 * kMillisecond;
  const Job& job = situation.job();
  const Track& track = situation.TrackOf(knot);
  const int p = situation.ProcessAt(node);
  if (track.has_unseen || !job.processes[p].errors.empty() ||
      std::ranges::none_of(job.processes[p].memberships, IsClosed))
    return false;
  const Slot& own = *std::ranges::find(track.slots, node, &Slot::node);
  if (own.member == nullptr || !IsClosed(job.MembershipOf(*own.member))) return false;
  const Nanos closed = job.MembershipOf(*own.member).ended;
  const Call* last = FindRecord(job, *own.member, own.lane, own.issued);

  // A rank that closes after the error is only cleaning up.
  return std::ranges::any_of(knot.waiters, [&](const Knot::Waiter& waiter) {
    const int w = situation.ProcessAt(waiter.node);
    const NcclError* loss = LossOfPeer(job.processes[w], situation.context.activities[w].last_call);
    if (loss == nullptr) return false;
    if (ShareClock(job.processes[w], job.processes[p])) return closed <= loss->time + kUsualSkew;
    const Slot& slot = track.slots[waiter.step.slot];
    const Call* same = FindRecord(job, *slot.member, slot.lane, own.issued);
    return last != nullptr && same != nullptr &&
           closed - last->entered <= loss->time - same->entered + kUsualSkew;
  });
}

class RootFinder {
 public:
  explicit RootFinder(const Situation& situation)
      : situation_(situation), context_(situation.context) {}

  void Consider(const Knot& knot) {
    const auto& longest = *std::ranges::max_element(
        knot.waiters, {}, [&](const Knot::Waiter& w) { return situation_.TimeIn(w.node, w.step); });
    const int waiter = situation_.ProcessAt(longest.node);
    const uint64_t site = situation_.WaitingSite(longest);
    for (const int node : knot.absent) {
      const int p = situation_.ProcessAt(node);
      if (!IsRoot(node)) continue;
      const Nanos waited = Waited(waiter, situation_.TimeIn(longest.node, longest.step), p);
      if (waited > found.longest.waited) {
        found.longest.waited = waited;
        found.longest.site = site;
        found.longest.awaited.clear();
      }
      if (waited * 2 > found.longest.waited)
        found.longest.awaited.push_back(situation_.job().ranks[node].rank);
      // The host's habits say nothing of how long its kernels may take.
      const bool on_gpu = situation_.standstill.places[node].state == Place::kStreamStuck;
      if ((!IsFault(waiter, p, waited, longest.step.call) && !HungUpOn(situation_, knot, node)) ||
          (on_gpu && !context_.activities[p].is_final && !GaveUp(waiter, p) &&
           waited < context_.options.stall_after)) {
        continue;
      }
      Root& root = (MayWaitOnUnseen(situation_, node) ? found.doubtful : found.sure)[node];
      const auto weight = [&](const Root& r) {
        return std::pair(situation_.TrackOf(*r.knot).kind == Lane::kCreation, r.waited);
      };
      if (root.knot == nullptr || weight({&knot, waited}) > weight(root)) root = {&knot, waited};
    }
  }

  // A stuck stream is a culprit also when only its own host waits for it.
  void ConsiderStream(int node) {
    const Place& place = situation_.standstill.places[node];
    if (place.state != Place::kStreamStuck || found.sure.contains(node) ||
        found.doubtful.contains(node))
      return;
    const int p = situation_.ProcessAt(node);
    const Nanos waited = situation_.TimeIn(node, place.step);
    const Track& track = situation_.tracks.tracks[place.step.track];
    const bool others_got_there = std::ranges::any_of(track.slots, [&](const Slot& slot) {
      return slot.node != node && slot.completed >= place.step.index;
    });
    if (others_got_there && context_.HasStopped(p) && !context_.IsDraining(p))
      found.sure[node] = {nullptr, waited};
  }

  Roots found;

 private:
  bool IsRoot(int node) const {
    const int p = situation_.ProcessAt(node);
    const Place::State state = situation_.standstill.places[node].state;
    if (state == Place::kStreamStuck) return true;
    if (context_.IsFrozen(p)) return state != Place::kWaiting;
    return state == Place::kFree && situation_.TimeUnfinished(p) < kSecond;
  }

  // Samples taken at different moments can only be trusted once the waiter has stopped too.
  Nanos Waited(int waiter, Nanos in_call, int absent) const {
    const Process& a = context_.job.processes[waiter];
    const Process& b = context_.job.processes[absent];
    const bool simultaneous = ShareClock(a, b) && std::abs(a.sampled - b.sampled) < kSecond;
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

  bool IsFault(int waiter, int absent, Nanos waited, const Call* call) const {
    if (context_.activities[absent].is_final || EndedCleanly(context_.job.processes[absent]))
      return true;
    const Process& process = context_.job.processes[waiter];
    if (!context_.IsOver(waiter) && !context_.IsOver(absent)) {
      const auto learned = context_.options.patience_at_site.find(SiteOf(process, call));
      return waited >= context_.options.stall_after && !context_.AwaitsWatchdog(absent) &&
             (learned == context_.options.patience_at_site.end() || waited >= learned->second);
    }
    // A waiter that finished normally was served, by a rank whose sample may just be older.
    if (context_.FinishedNormally(waiter) && !context_.IsOver(absent) &&
        !ShareClock(process, context_.job.processes[absent]))
      return waited >= context_.options.stall_after;
    const bool is_telling = IsUnusuallyLong(process, waited) && !MayBeInAFirstSlowCall(absent);
    return waited >= context_.Patience(absent, GaveUp(waiter, absent) || is_telling);
  }

  // A first step is slow on the GPU, and only hosts that wait for a result show it. Until the host
  // has got past a line once, nothing says how long that takes.
  bool MayBeInAFirstSlowCall(int p) const {
    const Process& process = context_.job.processes[p];
    if (context_.has_watchdog || process.calls.empty()) return false;
    const Call& last = process.calls.back();
    return last.progress == Progress::kUnknown &&
           std::ranges::count(process.calls, last.stack, &Call::stack) == 1;
  }

  // Cut short from outside, a wait may have been a checkpoint, unless the host had always
  // gone on sooner from the line where it stopped.
  static bool IsUnusuallyLong(const Process& process, Nanos waited) {
    if (process.calls.empty()) return false;
    const Call* call = &process.calls.back();
    std::optional<Nanos> longest;
    for (const Call* earlier = process.calls.data(); earlier < call; ++earlier) {
      if (earlier->stack == call->stack)
        longest = std::max(longest.value_or(0), (earlier + 1)->entered - earlier->entered);
    }
    return longest && waited > *longest + *longest / 2;
  }

  const Situation& situation_;
  const Context& context_;
};

}  // namespace

Roots FindRoots(const Situation& situation, std::vector<Finding>& warnings) {
  RootFinder finder(situation);
  for (const Knot& knot : situation.standstill.knots) {
    if (!IsAbandoned(situation, knot)) {
      finder.Consider(knot);
      continue;
    }
    if (!situation.job().processes[situation.ProcessAt(knot.absent.front())].ended()) continue;
    warnings.push_back(Warning(
        "P2P_NO_PARTNER",
        absl::StrCat("Nobody received ",
                     DescribePosition(situation.job(), situation.TrackOf(knot), knot.index), "."),
        RanksOf(situation.job(), knot.absent)));
  }
  for (int node = 0; node < std::ssize(situation.job().ranks); ++node) finder.ConsiderStream(node);

  finder.found.longest.awaited = Ascending(std::move(finder.found.longest.awaited));
  return std::move(finder.found);
}

}  // namespace ncclspy
