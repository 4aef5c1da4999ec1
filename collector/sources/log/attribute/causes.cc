#include "collector/sources/log/attribute/causes.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "collector/model/wording.h"

namespace ncclspy {
namespace {

constexpr int kAbortedStatus = -6;
constexpr int kKilledStatus = -9;
constexpr int kTerminatedStatus = -15;

bool IsError(const Mention& mention) {
  return mention.role >= Role::kException && mention.severity == Severity::kError;
}
bool IsTrouble(const Mention& mention) {
  return IsError(mention) || mention.role == Role::kConsequence;
}
bool HasCode(const Mention& mention, std::string_view code) { return mention.entry->code == code; }

// How a process ends after an error of its own.
bool EndedItself(const LoggedExit& exit) {
  return exit.status > 0 || exit.status == kAbortedStatus;
}

class MentionWeigher {
 public:
  MentionWeigher(std::vector<Mention> mentions, const std::vector<LoggedExit>& exits,
                 const LoggedAttempt& attempt)
      : mentions_(std::move(mentions)), exits_(exits), attempt_(attempt) {}

  std::vector<Event> Weigh() {
    Sort();
    FindBreakdown();
    AttributeToExits();
    DismissSurvived();
    DemoteFollowers();
    PromoteFatalExceptions();
    AddExits();
    Sort();
    return Fold();
  }

 private:
  void Sort() {
    // Times order files among each other; within one, they never go back.
    std::stable_sort(mentions_.begin(), mentions_.end(), [&](const Mention& a, const Mention& b) {
      const bool by_time = attempt_.files.size() > 1;
      return std::tuple(by_time * a.first.time, a.first.file, a.first.line) <
             std::tuple(by_time * b.first.time, b.first.file, b.first.line);
    });
  }

  // Finds the timeout or the kill after which anything may go wrong, and each rank's own first.
  void FindBreakdown() {
    for (const Mention& mention : mentions_) {
      if (HasCode(mention, "RANK_MISSING")) continue;
      if (mention.role == Role::kConsequence) {
        for (const int rank : mention.ranks) gave_up_.try_emplace(rank, mention.first);
      }
      const bool timeout = HasCode(mention, "WATCHDOG_TIMEOUT") || HasCode(mention, "GLOO_TIMEOUT");
      const bool kill = HasCode(mention, "JOB_KILLED");
      timed_out_ |= timeout;
      if (kill && !killed_) killed_ = mention.first;
      if ((timeout || kill) && (!breakdown_ || ComesAfter(*breakdown_, mention.first))) {
        breakdown_ = mention.first;
      }
    }
  }

  bool AfterBreakdown(const LogPlace& place) const {
    return breakdown_ && ComesAfter(place, *breakdown_);
  }

  // The last error without a rank before a launcher's report is what those ranks died of.
  void AttributeToExits() {
    std::set<int> with_own_trouble;
    for (const Mention& mention : mentions_) {
      if (IsTrouble(mention) && !HasCode(mention, "RANK_MISSING")) {
        with_own_trouble.insert(mention.ranks.begin(), mention.ranks.end());
      }
    }
    std::vector<Mention*> nameless;
    for (Mention& mention : mentions_) {
      if (IsError(mention) && mention.ranks.empty() && !mention.handled &&
          (mention.role == Role::kException || mention.role == Role::kDeath) &&
          !HasCode(mention, "JOB_KILLED") && !HasCode(mention, "OOM_KILL")) {
        nameless.push_back(&mention);
      }
    }
    for (const LoggedExit& exit : exits_) {
      if (exit.stopped || exit.status == kKilledStatus || exit.status == kTerminatedStatus ||
          AfterBreakdown(exit.place) ||
          (!exit.ranks.empty() && with_own_trouble.contains(exit.ranks[0]))) {
        continue;
      }
      const Mention* last = nullptr;
      for (const Mention* mention : nameless) {
        const bool fits = EndedItself(exit) || mention->raised == Raised::kNo;
        if (fits && mention->first.file == exit.place.file &&
            mention->first.line < exit.place.line) {
          last = mention;
        }
      }
      for (Mention* mention : nameless) {
        // Its whole chain of exceptions: no step was reported in between.
        if (last == nullptr || mention->first.file != exit.place.file ||
            mention->first.line > last->last.line ||
            mention->last.progress < last->first.progress) {
          continue;
        }
        mention->role = Role::kDeath;
        confirmed_.insert(mention);
        if (mention->times_raised > 0 || mention->count <= 3) {
          mention->ranks.insert(mention->ranks.end(), exit.ranks.begin(), exit.ranks.end());
        }
      }
    }
  }

  // Errors after which the job went on are noise.
  void DismissSurvived() {
    const auto any = [&](auto test) {
      return std::any_of(mentions_.begin(), mentions_.end(), test);
    };
    const bool failed = !exits_.empty() || breakdown_ ||
                        any([](const Mention& m) { return m.raised == Raised::kUncaught; });
    const bool finished =
        !failed && any([](const Mention& m) { return HasCode(m, "JOB_FINISHED"); });
    const bool got_past_init =
        timed_out_ || any([](const Mention& m) {
          return IsError(m) && (m.role == Role::kDeath || m.raised == Raised::kUncaught) &&
                 m.role != Role::kInit && m.role != Role::kEnvironment && !HasCode(m, "JOB_KILLED");
        });
    for (Mention& mention : mentions_) {
      if (!IsTrouble(mention) || mention.raised == Raised::kUncaught ||
          confirmed_.contains(&mention) || HasCode(mention, "WATCHDOG_TIMEOUT") ||
          HasCode(mention, "JOB_KILLED") || HasCode(mention, "OOM_KILL")) {
        continue;
      }
      const LogExtent& file = attempt_.files.at(mention.last.file);
      // A few steps may have been waiting in a buffer, so a job that did fail needs more.
      bool survived = mention.raised == Raised::kIgnored || finished ||
                      file.end.progress - mention.last.progress >= (failed ? 3U : 1U);
      if (mention.raised == Raised::kNo && mention.entry->weight == Weight::kSecondary) {
        const bool connected = file.last_connected && file.last_connected->line > mention.last.line;
        survived |= mention.role == Role::kInit && (connected || got_past_init);
        // NCCL falls back to another network when its plugin fails.
        survived |=
            connected && (HasCode(mention, "EFA_INIT_FAIL") || HasCode(mention, "OFI_ERROR"));
      }
      if (!survived) continue;
      mention.severity = Severity::kInfo;
      if (mention.role != Role::kException || mention.raised == Raised::kIgnored) {
        mention.role = Role::kNote;
      }
    }
  }

  void DemoteFollowers() {
    for (Mention& mention : mentions_) {
      // The kernel's kill is reported only when the step ends.
      if (!IsError(mention) || HasCode(mention, "OOM_KILL")) continue;
      // It is printed with the exception that ended its handler, long after it was raised.
      if (mention.handled && mention.role == Role::kException) continue;
      const auto own = mention.ranks.empty() ? gave_up_.end() : gave_up_.find(mention.ranks[0]);
      bool follows = own != gave_up_.end() && ComesAfter(mention.first, own->second) &&
                     !HasCode(mention, "STORE_ERR") &&
                     (mention.role == Role::kException || AfterBreakdown(mention.first));
      // A named rank's own failure stays a cause when only the order of lines speaks against it.
      const bool stands_alone = !mention.ranks.empty() && !mention.first.timed &&
                                (mention.role == Role::kException || mention.role == Role::kDeath);
      follows |= AfterBreakdown(mention.first) && !stands_alone;
      follows |= killed_ && ComesAfter(mention.first, *killed_);
      if (follows) mention.role = Role::kConsequence;
    }
  }

  void PromoteFatalExceptions() {
    for (Mention& mention : mentions_) {
      if (mention.role != Role::kException || !IsError(mention) || mention.handled) continue;
      // A rank that later timed out, or may have, carried on.
      const bool may_have_waited =
          mention.ranks.empty() ? timed_out_ : gave_up_.contains(mention.ranks[0]);
      if (mention.raised == Raised::kUncaught || !may_have_waited) mention.role = Role::kDeath;
    }
  }

  void AddExits() {
    std::set<int> explained;
    bool any_error = false;
    for (const Mention& mention : mentions_) {
      if (!IsTrouble(mention) || HasCode(mention, "RANK_MISSING")) continue;
      any_error |= !HasCode(mention, "OOM_KILL");
      explained.insert(mention.ranks.begin(), mention.ranks.end());
    }
    const auto is_unprovoked = [&](const LoggedExit& exit) {
      return !exit.stopped && !AfterBreakdown(exit.place) &&
             (exit.status != kTerminatedStatus || (exit.named_first && !killed_)) &&
             (exit.ranks.empty() || !explained.contains(exit.ranks[0]));
    };
    const bool any_signal = std::any_of(exits_.begin(), exits_.end(), [&](const LoggedExit& exit) {
      return !EndedItself(exit) && is_unprovoked(exit);
    });
    const LoggedExit* first_death = nullptr;
    for (const LoggedExit& exit : exits_) {
      // An abort is what the watchdog does to a victim, so alone it accuses nobody.
      bool cause = is_unprovoked(exit) && exit.status != kAbortedStatus &&
                   !(EndedItself(exit) && (any_error || any_signal));
      // srun kills the remaining tasks itself, and says nothing else of them.
      if (first_death && (!exit.tasks.empty() || exit.status != first_death->status)) cause = false;
      if (!exit.tasks.empty() && exit.ranks.empty() && any_error) cause = false;
      if (cause && first_death == nullptr) first_death = &exit;
      if (cause || exit.named_first) mentions_.push_back(MentionOfExit(exit, cause));
    }
    // The ranks that merely followed are worth a mention only when the log says nothing else.
    if (any_error || first_death != nullptr ||
        std::ranges::any_of(exits_, &LoggedExit::named_first))
      return;
    for (const LoggedExit& exit : exits_) mentions_.push_back(MentionOfExit(exit, false));
  }

  Mention MentionOfExit(const LoggedExit& exit, bool cause) const {
    const std::string who = !exit.ranks.empty()    ? FormatRanks(exit.ranks)
                            : exit.local_rank >= 0 ? "local rank " + std::to_string(exit.local_rank)
                            : !exit.tasks.empty()  ? "task " + FormatRanges(exit.tasks)
                                                   : "a process";
    Mention mention = MentionOf(cause ? "RANK_CRASHED" : "LAUNCHER_REPORT",
                                who + " " + DescribeExitStatus(exit.status), exit.place);
    mention.shape = cause ? exit.status : 0;
    mention.ranks = exit.ranks;
    mention.host = attempt_.speakers.HostName(exit.host);
    mention.pid = exit.pid;
    return mention;
  }

  std::vector<Event> Fold() const {
    constexpr size_t kMostEventsOfACode = 8;
    struct Folded {
      size_t event = 0;
      std::set<int> ranks;
      uint64_t raised_namelessly = 0;
    };
    std::vector<Event> events;
    std::map<std::tuple<std::string_view, Role, Severity>, std::map<uint64_t, Folded>> kinds;
    for (const Mention& mention : mentions_) {
      auto& shapes = kinds[{mention.entry->code, mention.role, mention.severity}];
      if (shapes.size() == kMostEventsOfACode && !shapes.contains(mention.shape)) continue;
      const auto [place, is_new] = shapes.try_emplace(mention.shape, Folded{events.size()});
      if (is_new) {
        events.push_back({.code = std::string(mention.entry->code),
                          .role = mention.role,
                          .severity = mention.severity,
                          .text = mention.text,
                          .host = mention.host,
                          .pid = mention.pid,
                          .file = attempt_.files.at(mention.first.file).name,
                          .line = mention.first.line,
                          .repeats = 0});
      }
      Folded& folded = place->second;
      Event& event = events[folded.event];
      event.repeats += mention.count;
      if (!event.traceback) event.traceback = mention.traceback;
      if (attempt_.speakers.RankOf(mention.speaker) < 0) {
        folded.raised_namelessly += mention.times_raised;
      }
      for (const int rank : mention.ranks) {
        if (folded.ranks.insert(rank).second) event.ranks.push_back(rank);
      }
    }
    // If more processes raised it than the launcher names, those named were merely first.
    for (const auto& [kind, shapes] : kinds) {
      for (const auto& [shape, folded] : shapes) {
        Event& event = events[folded.event];
        if (event.role == Role::kDeath && folded.raised_namelessly > folded.ranks.size()) {
          event.ranks.clear();
        }
      }
    }
    return events;
  }

  std::vector<Mention> mentions_;
  const std::vector<LoggedExit>& exits_;
  const LoggedAttempt& attempt_;
  std::optional<LogPlace> breakdown_;
  std::optional<LogPlace> killed_;
  bool timed_out_ = false;
  std::map<int, LogPlace> gave_up_;  // By rank: its first timeout, abort or lost peer.
  std::set<const Mention*> confirmed_;
};

}  // namespace

std::vector<Event> WeighMentions(std::vector<Mention> mentions,
                                 const std::vector<LoggedExit>& exits,
                                 const LoggedAttempt& attempt) {
  return MentionWeigher(std::move(mentions), exits, attempt).Weigh();
}

}  // namespace ncclspy
