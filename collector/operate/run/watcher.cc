#include "collector/operate/run/watcher.h"

#include <unistd.h>

#include <algorithm>
#include <list>

#include "absl/strings/str_cat.h"
#include "collector/operate/run/hidden_calls.h"
#include "collector/operate/run/job_watch.h"
#include "collector/operate/run/say.h"
#include "collector/operate/run/sibling_locks.h"
#include "collector/sources/live/host_facts.h"
#include "collector/sources/live/unstarted.h"

namespace ncclspy {
namespace {

constexpr Nanos kShortestTick = 50 * kMillisecond;
constexpr Nanos kLongestTick = 500 * kMillisecond;
// A sleep that overruns by this much means that the whole job was suspended.
constexpr Nanos kLongestOverrun = 5 * kSecond;
constexpr Nanos kWaitForLastRanks = 5 * kSecond;

// One process may have several segments, one after another, or none yet.
bool SharesProcess(const LocalJob& a, const LocalJob& b) {
  if (!a.has_started)
    return std::ranges::find_first_of(a.processes, b.processes) != a.processes.end();
  return std::ranges::find_first_of(a.pulses, b.pulses, {}, &Pulse::process, &Pulse::process) !=
         a.pulses.end();
}

class Watcher {
 public:
  Watcher(const RunOptions& options, const RunIdentity& identity, const WatcherLink& link,
          JobLogs logs)
      : identity_(identity),
        link_(link),
        locks_(identity),
        context_{options,
                 identity,
                 OwnSegments(identity),
                 std::move(logs),
                 SaveFolder(options.save_dir),
                 Announcer(options),
                 CgroupOomKills(getpid())},
        stall_after_(FromSeconds(options.stall_after)),
        tick_(std::clamp(stall_after_ / 10, kShortestTick, kLongestTick)),
        first_call_expected_(SteadyNow() +
                             kStallsBeforeFirstCall * std::max(stall_after_, kSecond)) {}

  void Run() {
    for (;;) {
      leads_ = leads_ || locks_.TryToLead();
      if (leads_) Step();
      if (locks_.IsAskedToKill()) link_.Send(Message::kKill);
      const std::optional<Message> message = Sleep();
      if (message == Message::kSignalled && leads_) {
        FollowJobs();
        for (JobWatch& watch : watches_) watch.SaveNow();
      } else if (message == Message::kClosed) {
        return SaveForLostSupervisor();
      } else if (message == Message::kEndedWell || message == Message::kEndedBadly) {
        return Finish(message == Message::kEndedWell);
      }
    }
  }

 private:
  std::optional<Message> Sleep() {
    const Nanos before = SteadyNow();
    Nanos pause = tick_;
    for (JobWatch& watch : watches_) {
      // What is overdue waits for another watcher's round.
      if (const Nanos due = watch.tracker().NextDue(); due > before)
        pause = std::min(pause, due - before);
    }
    const std::optional<Message> message = link_.Receive(pause);
    const Nanos after = SteadyNow();
    const bool stopped_by_terminal = StatOfProcess(getppid()).value_or(TaskStat{}).state == 'T';
    if (stopped_by_terminal || after - before > pause + kLongestOverrun) {
      for (JobWatch& watch : watches_) watch.tracker().ForgetSilence(after);
    }
    return message;
  }

  void FollowJobs() {
    std::list<JobWatch> current;
    for (const LocalJob& job : context_.segments.Poll()) {
      const auto known = std::ranges::find_if(
          watches_, [&](const JobWatch& watch) { return SharesProcess(watch.job(), job); });
      if (known != watches_.end()) {
        current.splice(current.end(), watches_, known);
      } else {
        current.emplace_back(context_, job);
      }
      current.back().Update(job);
    }
    for (JobWatch& gone : watches_) {
      gone.DiscardIfUnstarted();
      for (JobWatch& watch : current) {
        if (SharesProcess(gone.job(), watch.job())) watch.TakeOver(gone);
      }
    }
    watches_ = std::move(current);
  }

  void Step() {
    FollowJobs();
    FinishReplacedJobs();
    for (JobWatch& watch : watches_) {
      watch.Step();
      if (!watch.ShouldKill()) continue;
      watch.TellKill();
      Kill(watch.job());
    }
    if (context_.segments.has_seen_any()) return;
    hidden_calls_.Step(getppid(), SteadyNow());
    if (SteadyNow() >= first_call_expected_) TellOfUnstarted();
  }

  // A restarted job's earlier attempt, or the earlier jobs of a script.
  void FinishReplacedJobs() {
    const auto is_alive = [](const JobWatch& watch) { return watch.job().IsAlive(); };
    if (std::ranges::none_of(watches_, is_alive)) return;
    const size_t finished = watches_.remove_if([&](JobWatch& watch) {
      if (is_alive(watch)) return false;
      watch.Finish(/*ended_well=*/true, leads_);
      context_.segments.Retire(watch.job());
      return true;
    });
    if (finished > 0) context_.logs.SkipToEnd();
  }

  void Kill(const LocalJob& job) {
    for (const std::string& wrapper : job.wrappers) locks_.AskToKill(wrapper);
    if (!job.wrappers.contains(identity_.wrapper)) return;
    // The request lasts only as long as this process, and siblings look once a tick.
    if (identity_.has_siblings) SleepFor(2 * tick_);
    link_.Send(Message::kKill);
  }

  void TellOfUnstarted() {
    first_call_expected_ = std::numeric_limits<Nanos>::max();
    std::vector<int> pids;
    for (const UnstartedRank& rank : FindUnstartedRanks(ProcessTable(), {})) {
      if (identity_.Covers(rank.environment)) pids.push_back(rank.pid);
    }
    if (pids.empty()) return;
    const std::string error = context_.logs.QuoteFirstError();
    Say(DescribeUnstarted(pids) + (error.empty() ? "" : " " + error));
  }

  void TellOfNoCalls(bool ended_well) {
    // Each sibling may have a log of its own.
    const std::string error = leads_ || !ended_well ? context_.logs.QuoteFirstError() : "";
    if (!error.empty()) {
      Say("no NCCL call was recorded on this node. " + error);
    } else if (leads_) {
      Say("no NCCL call was recorded on this node. If there were some, `ncclspy doctor` tells "
          "why.");
    }
  }

  void SaveForLostSupervisor() {
    FollowJobs();
    for (JobWatch& watch : watches_) watch.SaveNow();
  }

  // Under Lightning the command is rank 0 itself, and it does not wait for the ranks that it
  // starts.
  void AwaitLastRanks() {
    const auto is_ending = [](const JobWatch& watch) {
      return watch.job().IsAlive() && !std::ranges::all_of(watch.job().pulses, &Pulse::alive);
    };
    const Nanos deadline = SteadyNow() + kWaitForLastRanks;
    while (std::ranges::any_of(watches_, is_ending) && SteadyNow() < deadline) {
      SleepFor(kShortestTick);
      FollowJobs();
    }
  }

  void Finish(bool ended_well) {
    while (!locks_.TryToFinish()) SleepFor(kShortestTick);
    FollowJobs();
    if (ended_well && !identity_.has_siblings) AwaitLastRanks();
    for (JobWatch& watch : watches_) {
      // While the job goes on, a rank that has ended well is the leader's business.
      if (leads_ || !ended_well || !watch.job().IsAlive()) watch.Finish(ended_well, leads_);
    }
    if (!context_.segments.has_seen_any()) TellOfNoCalls(ended_well);
    context_.announcer.AwaitDeliveries(60 * kSecond);
  }

  const RunIdentity& identity_;
  const WatcherLink& link_;
  SiblingLocks locks_;
  WatchContext context_;
  Nanos stall_after_;
  Nanos tick_;
  Nanos first_call_expected_;
  HiddenCallsCheck hidden_calls_;
  bool leads_ = false;
  std::list<JobWatch> watches_;
};

}  // namespace

void WatchRun(const RunOptions& options, const RunIdentity& identity, const WatcherLink& link) {
  JobLogs logs(options.logs);
  link.Send(Message::kReady);
  if (identity.runs_outside >= kMostNestedRuns) {
    Say(absl::StrCat("more than ", kMostNestedRuns,
                     " of `ncclspy run` are nested, so the outermost will not see this job."));
  }
  Watcher(options, identity, link, std::move(logs)).Run();
}

}  // namespace ncclspy
