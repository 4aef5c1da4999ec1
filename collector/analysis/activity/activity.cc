#include "collector/analysis/activity/activity.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <string_view>

#include "collector/analysis/activity/exceptions.h"
#include "collector/analysis/activity/pauses.h"
#include "collector/model/queries.h"

namespace ncclspy {
namespace {

Nanos ReturnTime(const Call& call) {
  // A call that failed after blocking was ended by an abort, which is no progress.
  return call.entered + (call.outcome == Outcome::kReturned ? Nanos{call.duration_us} * 1000 : 0);
}

bool IsCleanup(Op op) { return IsTeardown(op) || op == Op::kWindowDeregister; }

void ReadPolls(const Process& process, Nanos stall_after, Activity& activity) {
  if (EndedCleanly(process) && activity.aborted == 0) return;
  for (int m = 0; m < std::ssize(process.memberships); ++m) {
    const Membership& membership = process.memberships[m];
    const Sequence& collectives = membership.collectives;
    const bool is_done = membership.peers.empty() && collectives.completed == collectives.issued;
    if (membership.last_poll == 0 || is_done) continue;

    const Nanos lasted =
        membership.last_poll - std::max(membership.polls_began, activity.last_call);
    // Polls that stopped well before the end saw the work finish, unless the watchdog gave up.
    const Nanos watched_until = activity.aborted != 0 ? activity.aborted : activity.end;
    const bool to_the_end = watched_until - membership.last_poll <= kPollGap;
    const bool gave_up =
        Failed(process) && std::min(lasted, membership.last_poll - activity.last_move) >=
                               std::max(kShortestHang, std::min(activity.quiet() / 2, stall_after));
    if ((to_the_end || gave_up) && lasted > activity.unfinished) {
      activity.unfinished = lasted;
      activity.unfinished_membership = m;
    }
  }
}

Nanos LastMove(const Process& process, const Activity& activity) {
  // An abort or an error ends hung kernels, which is no progress.
  const bool was_forced = std::ranges::any_of(process.memberships, [&](const Membership& m) {
    return m.ended >= activity.last_call && m.ended <= process.gpu_moved;
  });
  return was_forced ? activity.last_call
                    : std::clamp(process.gpu_moved, activity.last_call, activity.end);
}

bool EndedBeforeLastCall(const Transport& transport, const Activity& activity) {
  return transport.ended != 0 && transport.ended < activity.last_call;
}

void ReadTransports(const Process& process, Activity& activity) {
  for (const Membership& membership : process.memberships) {
    if (!membership.transport || EndedBeforeLastCall(*membership.transport, activity)) continue;
    const Transport& transport = *membership.transport;
    const Nanos moved = transport.last_move();
    activity.last_move = std::clamp(moved, activity.last_move, activity.end);
    activity.has_queued_kernel |= transport.has_queued_kernel();
    // A process may end before its proxy has noticed that its last kernel did.
    const bool has_ended = transport.ended != 0 || process.ended();
    activity.in_kernel |= transport.has_running_kernel() &&
                          (!has_ended || transport.watched_until - moved >= kShortestHang);
  }
}

Activity ActivityOf(const Process& process, Nanos stall_after) {
  Activity activity{.is_final = !process.has(Facet::kHeartbeat)};
  activity.end = process.ended() ? process.last_alive : process.sampled;
  activity.last_call = process.started != 0 ? process.started : activity.end;
  // Threads overlap, so the last call to return is among the last few to enter.
  constexpr size_t kLastFew = 64;
  size_t seen = 0;
  for (auto call = process.calls.rbegin(); call != process.calls.rend() && seen < kLastFew;
       ++call) {
    if (call->outcome == Outcome::kInOpenGroup) continue;
    if (!IsCleanup(call->op)) {
      activity.last_call = std::max(activity.last_call, ReturnTime(*call));
      ++seen;
    } else if (call->outcome == Outcome::kInCall) {
      activity.in_teardown = &*call;
    }
  }
  activity.end = std::max(activity.end, activity.last_call);
  for (const Membership& membership : process.memberships) {
    if (membership.state == CommState::kAborted && membership.ended >= activity.last_call &&
        (activity.aborted == 0 || membership.ended < activity.aborted)) {
      activity.aborted = membership.ended;
    }
  }
  activity.exception = CurrentException(process);
  activity.occupation = OccupationOf(process);
  activity.last_move = LastMove(process, activity);
  ReadTransports(process, activity);
  ReadPolls(process, stall_after, activity);
  return activity;
}

// The longest that it paused before, after a call from the site of its last one. A search may stop
// short of that if it is not beyond `least`, or once it has found one that is beyond `most`.
Nanos UsualPause(const Process& process, Nanos least, Nanos most) {
  std::optional<uint32_t> stack;
  Nanos next_entered = 0;
  Nanos longest = 0;
  for (auto at = process.calls.Backwards(); at != std::default_sentinel; ++at) {
    if (at->stack == stack) longest = std::max(longest, next_entered - ReturnTime(*at));
    if (!stack && !IsCleanup(at->op)) stack = at->stack;
    if (longest > most || !process.calls.MayHavePaused(at.position(), std::max(longest, least)))
      break;
    next_entered = at->entered;
  }
  return longest;
}

Nanos PauseThatEarns(Nanos patience) { return patience / 3 * 2; }

}  // namespace

Context::Context(const Job& job, const DiagnosisOptions& options)
    : job(job), options(options), recovery(FindRecovery(job)) {
  activities.reserve(job.processes.size());
  for (const Process& process : job.processes)
    activities.push_back(ActivityOf(process, options.stall_after));
  std::vector<const PythonException*> exceptions(activities.size());
  std::ranges::transform(activities, exceptions.begin(), &Activity::exception);
  failures = FindFailures(job, exceptions);
  was_suspended = DiscountSuspension(job, activities);
  for (const Process& process : job.processes) {
    all_ended &= process.ended() || !process.has(Facet::kHeartbeat);
    for (const Membership& m : process.memberships) is_polled |= m.last_poll != 0 || m.has_watchdog;
  }
  for (const Communicator& communicator : job.communicators) {
    // Instants compare within a host, and only durations between hosts.
    std::map<std::string_view, int> last_on_host;
    for (const Member& member : communicator.members) {
      int& last =
          last_on_host.try_emplace(job.ProcessOf(member).clock, member.process).first->second;
      const Activity& activity = activities[member.process];
      if (ShareClock(job.processes[last], job.ProcessOf(member))
              ? activity.last_call > activities[last].last_call
              : activity.quiet() < activities[last].quiet())
        last = member.process;
    }
    last_to_call.push_back(std::ranges::min(last_on_host | std::views::values, {},
                                            [&](int p) { return activities[p].quiet(); }));
  }
}

bool Context::OutlastsPatience(int process, Nanos time, bool is_over) const {
  if (time >= (activities[process].is_final ? 0 : options.stall_after)) return true;
  if (!is_over || activities[process].quiet() >= options.stall_after || time < kShortestHang)
    return false;
  const Nanos pause = PauseThatEarns(time);
  return UsualPause(job.processes[process], pause, pause) <= pause;
}

Nanos Context::PatienceWithLinks(int process) const {
  if (!IsOver(process)) return options.stall_after;
  const Nanos usual =
      UsualPause(job.processes[process], PauseThatEarns(kShortestHang), options.stall_after);
  return std::min(options.stall_after, std::max(kShortestHang, usual / 2 * 3));
}

bool Context::WentOnWithout(int process, const Transport& transport) const {
  return EndedBeforeLastCall(transport, activities[process]);
}

bool Context::IsOver(int process) const {
  const Activity& activity = activities[process];
  return activity.is_final || activity.aborted != 0 || job.processes[process].ended();
}

bool Context::FailedForGood(int process) const {
  return Failed(job.processes[process]) && !recovery.is_left_behind[process];
}

bool Context::FinishedNormally(int process) const {
  return EndedCleanly(job.processes[process]) && activities[process].aborted == 0;
}

bool Context::HasStopped(int process) const {
  return activities[process].is_final ||
         OutlastsPatience(process, activities[process].quiet(), IsOver(process));
}

bool Context::IsDraining(int process) const {
  const Activity& activity = activities[process];
  if (activity.in_kernel)
    return activity.still() < std::max(PatienceWithLinks(process), kShortestHang);
  return activity.last_move - activity.last_call >= kShortestDrain &&
         !OutlastsPatience(process, activity.still(), IsOver(process));
}

bool Context::AwaitsWatchdog(int process) const {
  const Activity& activity = activities[process];
  // The counters of those that wait for it may have stopped a moment after its last call.
  if (activity.has_queued_kernel && !IsOver(process) &&
      activity.quiet() < options.stall_after + kOneSample)
    return true;
  if (!is_polled || IsOver(process) || activity.quiet() >= options.stall_after + 2 * kPollGap)
    return false;
  Nanos last_word = activity.last_call;
  for (const Membership& membership : job.processes[process].memberships)
    last_word = std::max(last_word, membership.last_poll);
  if (activity.end - last_word < kNextPollIsDue) return true;
  if (activity.quiet() >= kPollGap) return false;
  // A slow watchdog's first poll can come two rounds after the call, unlike a quick one's.
  for (size_t p = 0; p < activities.size(); ++p) {
    const int polled = activities[p].unfinished_membership;
    if (polled >= 0 && job.processes[p].memberships[polled].polls_began <
                           activities[p].last_call + kQuickFirstPoll)
      return false;
  }
  return true;
}

bool Context::WatchdogCovers(int process, const Call& call) const {
  return !call.from_graph && call.membership != kNoMembership &&
         job.processes[process].memberships[call.membership].is_watched();
}

bool Context::LastCallsFinished(int process) const {
  const Process& subject = job.processes[process];
  if (std::ranges::any_of(subject.memberships, &Membership::unseen_graph_launches)) return false;
  Nanos burst_end = activities[process].last_call;
  std::set<std::pair<int, int>> vouched;  // Streams, and communicators, run their calls in order.
  for (const Call& call : subject.calls.Backwards()) {
    if (subject.BackendOf(call.membership) != Backend::kNccl) {
      // Such a call shows for itself whether it finished, and nothing of the GPU.
      if (vouched.empty()) burst_end = std::min(burst_end, call.entered);
      continue;
    }
    if (!WasIssued(call) || !MovesData(call.op)) continue;
    if (!vouched.empty() && burst_end - call.entered > kOneBurst) break;
    const std::pair<int, int> stream(0, call.stream), communicator(1, call.membership);
    const std::optional<SequenceKey> key = SequenceKeyOf(call);
    const Sequence* sequence =
        key && call.index != 0 ? SequenceOf(subject.memberships[call.membership], *key) : nullptr;
    const bool finished =
        call.progress == Progress::kDone ||
        (sequence != nullptr && sequence->completed >= call.index) ||
        vouched.contains(communicator) || (call.stream != 0 && vouched.contains(stream)) ||
        (WatchdogCovers(process, call) && activities[process].unfinished < kShortestHang);
    if (!finished) return false;
    vouched.insert({stream, communicator});
  }
  return true;
}

bool Context::WaitsForOwnCalls(int process) const {
  const std::optional<Inspection>& inspection = job.processes[process].inspection;
  return activities[process].in_kernel ||
         (inspection && inspection->in_cuda_synchronize && !LastCallsFinished(process));
}

bool Context::IsFrozen(int process) const {
  const Process& subject = job.processes[process];
  return !was_suspended && subject.has(Facet::kHeartbeat) && subject.liveness == Liveness::kAlive &&
         subject.last_alive != 0 &&
         subject.sampled - subject.last_alive >= std::max(options.stall_after, kShortestHang);
}

bool NeverPausedLonger(const Process& process, const Call& call, Nanos pause) {
  const size_t until = process.calls.Before(call).size();
  bool has_precedent = false;
  Nanos next_entered = 0;
  for (auto at = process.calls.Backwards(); at != std::default_sentinel; ++at) {
    if (at.position() < until && at->stack == call.stack) {
      if (next_entered - at->entered > pause) return false;
      has_precedent = true;
    }
    if (has_precedent && !process.calls.MayHavePaused(at.position(), pause)) break;
    next_entered = at->entered;
  }
  return has_precedent;
}

}  // namespace ncclspy
