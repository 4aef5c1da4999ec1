#include "collector/analysis/join/weigh_events.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <limits>
#include <map>
#include <set>
#include <tuple>

#include "collector/analysis/join/nameless_errors.h"
#include "collector/analysis/thresholds.h"
#include "collector/model/catalogue.h"
#include "collector/model/stop_reason.h"

namespace ncclspy {
namespace {

bool IsError(const Event& event) {
  return event.role >= Role::kException && event.severity == Severity::kError;
}

bool IsTrouble(const Event& event) { return IsError(event) || event.role == Role::kConsequence; }

// Whether the event tells of trouble on its own ranks, and not on others or on the whole job.
bool IsOwnTrouble(const Event& event) {
  return IsTrouble(event) && event.code != Code::kRankMissing && event.code != Code::kJobKilled &&
         event.code != Code::kLauncherReport && event.code != Code::kStallWarning &&
         event.code != Code::kRasReport;
}

// A wait that its rank gave up.
bool IsTimeout(const Event& event) {
  return event.role == Role::kConsequence &&
         (event.code == Code::kWatchdogTimeout || event.code == Code::kGlooTimeout ||
          event.code == Code::kEngineTimeout || event.code == Code::kXlaTimeout ||
          event.code == Code::kDeepEpTimeout);
}

bool IsKill(const Event& event) {
  return event.code == Code::kJobKilled && event.role != Role::kNote;
}

// An error of one process, which the log does not name.
bool IsNameless(const Event& m) {
  return IsError(m) && m.ranks.empty() && !m.circumstances->led_to_another &&
         m.role <= Role::kDeath && m.code != Code::kJobKilled && m.code != Code::kOomKill;
}

// How a process ends after an error of its own.
bool EndedItself(const Event& exit) {
  return exit.exit_status > 0 || exit.exit_status == kAbortedStatus;
}

// By one of the signals with which schedulers stop a job, or as a shell reports that.
bool EndedByStopSignal(const Event& exit) {
  constexpr int kShellsOffset = 128;
  const int signal = exit.exit_status < 0 ? -exit.exit_status : exit.exit_status - kShellsOffset;
  return std::ranges::count(std::array{SIGHUP, SIGINT, SIGUSR1, SIGUSR2, SIGTERM, SIGXCPU},
                            signal) > 0;
}

// Nodes may each have a file of one name.
auto FileOf(const Event& event) { return std::tie(event.file, event.job_of_process); }

// Whether `a` is known to have happened after `b`. Stamps come first, because a file may be several
// nodes' logs one after another.
bool ComesAfter(const Event& a, const Event& b) {
  const Nanos lead = (a.log_time - b.log_time) * kSecond;
  if (a.circumstances->is_timed && b.circumstances->is_timed && std::abs(lead) > kClockSkew)
    return (lead > 0) == (std::abs(lead) < kHalfYear);
  return FileOf(a) == FileOf(b) && a.line > b.line;
}

// A few steps may have been waiting in a buffer.
constexpr uint64_t kBufferedSteps = 3;

bool FollowsAtOnce(const Event& a, const Event& b) {
  return ComesAfter(a, b) &&
         (FileOf(a) != FileOf(b) ||
          a.circumstances->steps_at_first < b.circumstances->steps_at_last + kBufferedSteps);
}

// By the key of each process: when the first process of its host failed, as Unix time.
std::map<uint64_t, Nanos> FirstFailures(std::span<const Process> processes) {
  std::map<std::string, Nanos> by_host;
  for (const Process& process : processes) {
    Nanos& first =
        by_host.try_emplace(process.host, std::numeric_limits<Nanos>::max()).first->second;
    if (Failed(process)) first = std::min(first, process.last_alive + process.unix_offset);
  }
  std::map<uint64_t, Nanos> by_key;
  for (const Process& process : processes) by_key[KeyOf(process)] = by_host[process.host];
  return by_key;
}

// Snapshots of two nodes, or of two moments, may hold one line twice. The fuller reading stays.
void DropRepeats(std::vector<Event>& events) {
  const auto identity = [](const Event& e) {
    return std::tie(e.file, e.line, e.code, e.text, e.ranks, e.host, e.pid);
  };
  std::ranges::sort(events, [&](const Event& a, const Event& b) {
    const auto worth = [](const Event& e) {
      return std::tuple(e.repeats, e.circumstances ? e.circumstances->steps_at_end : 0,
                        e.job_of_process);
    };
    return identity(a) != identity(b) ? identity(a) < identity(b) : worth(a) > worth(b);
  });
  events.erase(std::ranges::unique(events, {}, identity).begin(), events.end());
}

void Sort(std::vector<Event>& events, std::span<const Process> processes) {
  if (events.size() < 2) return;
  std::map<uint64_t, Nanos> failures = FirstFailures(processes);
  const auto logged = std::ranges::find_if(events, [](const Event& e) { return !e.file.empty(); });
  // Stamps order files among each other; within one, lines do.
  const bool by_stamp = std::ranges::any_of(
      events, [&](const Event& e) { return !e.file.empty() && FileOf(e) != FileOf(*logged); });
  std::ranges::stable_sort(events, {}, [&](const Event& e) {
    return std::tuple<int64_t, Nanos, size_t, const std::string&, uint64_t, uint64_t>(
        by_stamp ? e.log_time : 0, failures[e.job_of_process], e.file.size(), e.file,
        e.job_of_process, e.line);
  });
}

// Changes the roles of the messages and exits that it is given, which are in order.
class EventWeigher {
 public:
  explicit EventWeigher(std::vector<Event>& events) {
    for (Event& event : events) {
      if (event.circumstances) (event.exit_status != 0 ? exits_ : messages_).push_back(&event);
    }
  }

  void Weigh(std::span<const Process> processes) {
    FindCleanUp();
    FindBreakdown();
    AttributeToExits();
    DismissSurvived();
    AttributeToSilentRank(processes);
    for (Event* message : messages_) {
      if (OnlyFollows(*message)) message->role = Role::kConsequence;
      if (IsFatalException(*message)) message->role = Role::kDeath;
    }
    WeighExits();
    for (Event* message : clean_up_) Dismiss(*message);
  }

 private:
  bool AnyMessage(auto test) const {
    return std::ranges::any_of(messages_, [&](const Event* message) { return test(*message); });
  }

  std::set<int> RanksInTrouble() const {
    std::set<int> ranks;
    for (const Event* message : messages_) {
      if (IsOwnTrouble(*message)) ranks.insert(message->ranks.begin(), message->ranks.end());
    }
    return ranks;
  }

  static void Dismiss(Event& message) {
    message.severity = Severity::kInfo;
    message.role = Role::kNote;
  }

  // After one process has failed, its launcher stops the others, and they report that as they would
  // a kill from outside.
  void FindCleanUp() {
    if (AnyMessage([](const Event& m) {
          return IsKill(m) && StopReasonIn(m.text) != StopReason::kUnstated;
        }))
      return;
    bool launcher_says_so =
        AnyMessage([](const Event& m) { return m.code == Code::kLauncherReport; });
    const auto first_exit = std::ranges::find_if(exits_, [](const Event* exit) {
      return !exit->circumstances->was_stopped && !EndedByStopSignal(*exit);
    });
    // Paddle's launcher, for one, reports the failure only after it has stopped the rest.
    launcher_says_so |= first_exit != exits_.end() && (*first_exit)->circumstances->named_first &&
                        AnyMessage([](const Event& m) { return IsError(m) && !IsKill(m); });
    for (Event* message : messages_) {
      if (!IsKill(*message)) continue;
      if (first_exit != exits_.end() && FollowsAtOnce(*message, **first_exit)) {
        clean_up_.push_back(message);
      } else if (launcher_says_so) {
        Dismiss(*message);
      }
    }
  }

  // Finds the timeout or the kill after which anything may go wrong, and each rank's own first.
  void FindBreakdown() {
    for (const Event* message : messages_) {
      if (message->role == Role::kConsequence && IsOwnTrouble(*message)) {
        for (const int rank : message->ranks) gave_up_.try_emplace(rank, message);
      }
      const bool timeout = IsTimeout(*message);
      const bool kill = IsKill(*message);
      has_trapped_ |= message->code == Code::kDeepEpTimeout;
      timed_out_ |= timeout;
      if (kill && killed_ == nullptr) killed_ = message;
      if ((timeout || kill) && (breakdown_ == nullptr || ComesAfter(*breakdown_, *message)))
        breakdown_ = message;
    }
  }

  bool AfterBreakdown(const Event& event) const {
    return breakdown_ != nullptr && ComesAfter(event, *breakdown_);
  }

  // The last error without a rank before a launcher's report is what those ranks died of.
  void AttributeToExits() {
    const std::set<int> in_trouble = RanksInTrouble();
    std::vector<Event*> nameless;
    std::ranges::copy_if(messages_, std::back_inserter(nameless),
                         [](const Event* m) { return IsNameless(*m); });
    for (const Event* exit : exits_) {
      if (exit->circumstances->was_stopped || exit->exit_status == kKilledStatus ||
          exit->exit_status == kTerminatedStatus || AfterBreakdown(*exit) ||
          (!exit->ranks.empty() && in_trouble.contains(exit->ranks[0])))
        continue;
      const Circumstances* last = nullptr;
      for (const Event* message : nameless) {
        const bool fits = EndedItself(*exit) || message->circumstances->raised == Raised::kNo;
        if (fits && FileOf(*message) == FileOf(*exit) && message->line < exit->line)
          last = &*message->circumstances;
      }
      for (Event* message : nameless) {
        // The rank gets the whole chain of exceptions, back to the last step that was reported.
        if (last == nullptr || FileOf(*message) != FileOf(*exit) ||
            message->line > last->last_line ||
            message->circumstances->steps_at_last < last->steps_at_first)
          continue;
        message->role = Role::kDeath;
        confirmed_.insert(message);
        if (message->circumstances->times_raised > 0 || message->repeats <= 3)
          message->ranks.insert(message->ranks.end(), exit->ranks.begin(), exit->ranks.end());
      }
    }
  }

  // One error without a rank, and then all ranks but one time out: it was that rank's.
  void AttributeToSilentRank(std::span<const Process> processes) {
    if (std::ranges::count_if(processes, &Process::silent) != 1) return;
    const Process& silent = *std::ranges::find_if(processes, &Process::silent);
    if (silent.has(Facet::kLatestCalls)) return;
    for (Event* message : messages_) {
      if (EndedANamelessProcess(*message) && !AfterBreakdown(*message))
        message->ranks = {silent.launch.torch.rank};
    }
  }

  // Errors after which the job went on are noise.
  void DismissSurvived() {
    const auto is_uncaught = [](const Event& m) {
      return m.circumstances->raised == Raised::kUncaught;
    };
    const bool failed = !exits_.empty() || breakdown_ != nullptr || AnyMessage(is_uncaught);
    const bool has_stall_warning =
        AnyMessage([](const Event& m) { return m.code == Code::kStallWarning; });
    const Event* end = nullptr;
    const Event* guessed_end = nullptr;
    for (const Event* message : messages_) {
      if (!failed && message->code == Code::kJobFinished)
        (message->circumstances->is_guessed ? guessed_end : end) = message;
    }
    const bool got_past_init = timed_out_ || AnyMessage([&](const Event& m) {
                                 return IsError(m) && (m.role == Role::kDeath || is_uncaught(m)) &&
                                        m.role <= Role::kDeath && m.code != Code::kJobKilled;
                               });
    for (Event* message : messages_) {
      const Code code = message->code;
      const Circumstances& around = *message->circumstances;
      if (!IsTrouble(*message) || is_uncaught(*message) || confirmed_.contains(message) ||
          code == Code::kWatchdogTimeout || code == Code::kJobKilled || code == Code::kOomKill ||
          code == Code::kWrongResults || code == Code::kLauncherReport)
        continue;
      const bool is_grave = IsError(*message) && code != Code::kPythonException;
      const auto precedes = [&](const Event* e) {
        return e != nullptr && !ComesAfter(*message, *e);
      };
      bool survived =
          around.raised == Raised::kIgnored || precedes(end) ||
          around.steps_at_end >= around.steps_at_last + (failed || is_grave ? kBufferedSteps : 1);
      if (around.raised == Raised::kNo && EntryOf(code).weight == Weight::kSecondary) {
        survived |= message->role == Role::kInit &&
                    (around.connected_later || got_past_init || precedes(guessed_end));
        // NCCL falls back to another network when its plugin fails.
        survived |=
            around.connected_later && (code == Code::kEfaInitFail || code == Code::kOfiError);
      }
      // Ranks that timed out in a collective had their port, so another launch lacked it.
      survived |= code == Code::kPortConflict && timed_out_;
      if (code == Code::kStallWarning || (code == Code::kRankMissing && has_stall_warning))
        survived |= around.connected_later;
      if (!survived) continue;
      message->severity = Severity::kInfo;
      if (message->role != Role::kException || around.raised == Raised::kIgnored)
        message->role = Role::kNote;
    }
  }

  bool OnlyFollows(const Event& message) const {
    // The kernel's kill is reported only when the step ends, and an exception that led to another
    // only with that one.
    if (!IsError(message) || message.code == Code::kOomKill ||
        (message.circumstances->led_to_another && message.role == Role::kException))
      return false;
    // DeepEP's kernels trap when they time out, and what they print may come out later.
    if (has_trapped_ && message.text.find("launch failure") != std::string::npos) return true;
    const auto own = message.ranks.empty() ? gave_up_.end() : gave_up_.find(message.ranks[0]);
    const bool follows_own = own != gave_up_.end() && ComesAfter(message, *own->second) &&
                             message.code != Code::kStoreErr &&
                             (message.role == Role::kException || AfterBreakdown(message));
    // A named rank's own failure stays a cause when only the order of lines speaks against it.
    const bool stands_alone =
        !message.ranks.empty() && !message.circumstances->is_timed && message.role <= Role::kDeath;
    return follows_own || (AfterBreakdown(message) && !stands_alone) ||
           (killed_ != nullptr && ComesAfter(message, *killed_));
  }

  bool IsFatalException(const Event& message) const {
    if (message.role != Role::kException || !IsError(message) ||
        message.circumstances->led_to_another)
      return false;
    // A rank that later timed out, or may have, carried on.
    const bool may_have_waited =
        message.ranks.empty() ? timed_out_ : gave_up_.contains(message.ranks[0]);
    return message.circumstances->raised == Raised::kUncaught || !may_have_waited;
  }

  // An exit that nothing provoked is a crash. One that is not worth a mention loses its code.
  void WeighExits() {
    const std::set<int> explained = RanksInTrouble();
    const bool any_error =
        AnyMessage([](const Event& m) { return IsOwnTrouble(m) && m.code != Code::kOomKill; }) ||
        (killed_ != nullptr && !exits_.empty() && !FollowsAtOnce(*killed_, *exits_.front()));
    const auto is_unprovoked = [&](const Event* exit) {
      const Circumstances& around = *exit->circumstances;
      return !around.was_stopped && !AfterBreakdown(*exit) &&
             !(killed_ != nullptr && EndedByStopSignal(*exit)) &&
             (exit->exit_status != kTerminatedStatus ||
              (around.named_first && killed_ == nullptr)) &&
             (exit->ranks.empty() || !explained.contains(exit->ranks[0]));
    };
    const bool any_signal = std::ranges::any_of(
        exits_, [&](const Event* exit) { return !EndedItself(*exit) && is_unprovoked(exit); });
    const Event* first_death = nullptr;
    bool says_more = any_error;
    for (Event* exit : exits_) {
      const bool names_tasks = exit->circumstances->names_tasks;
      says_more |= exit->circumstances->named_first;
      // Tasks that fail alike are reported node by node, in no telling order.
      const bool fails_alike = first_death != nullptr && names_tasks && exit->exit_status > 0 &&
                               exit->exit_status == first_death->exit_status;
      // An abort is what the watchdog does to a victim, and srun kills the remaining tasks itself.
      if (!fails_alike && (!is_unprovoked(exit) || exit->exit_status == kAbortedStatus ||
                           (EndedItself(*exit) && (any_error || any_signal)) ||
                           (first_death != nullptr &&
                            (names_tasks || exit->exit_status != first_death->exit_status)) ||
                           (names_tasks && exit->ranks.empty() && any_error)))
        continue;
      if (first_death == nullptr) first_death = exit;
      says_more = true;
      exit->code = Code::kRankCrashed;
      exit->role = Role::kDeath;
      exit->severity = Severity::kError;
      exit->circumstances->shape = exit->exit_status;
    }
    for (Event* exit : exits_) {
      if (says_more && exit->code == Code::kLauncherReport && !exit->circumstances->named_first)
        exit->code = Code::kNone;
    }
  }

  std::vector<Event*> messages_;
  std::vector<Event*> exits_;
  const Event* breakdown_ = nullptr;
  const Event* killed_ = nullptr;
  std::vector<Event*> clean_up_;
  bool timed_out_ = false;
  bool has_trapped_ = false;
  std::map<int, const Event*> gave_up_;  // By rank: its first timeout, abort or lost peer.
  std::set<const Event*> confirmed_;
};

}  // namespace

std::vector<Event> WeighEvents(std::vector<Event> events, std::span<const Process> processes) {
  DropRepeats(events);
  Sort(events, processes);
  EventWeigher(events).Weigh(processes);
  std::erase_if(events, [](const Event& event) {
    return event.exit_status != 0 && event.code == Code::kNone;
  });
  return events;
}

}  // namespace ncclspy
