#include "collector/analysis/rules/reported_verdict.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collector/analysis/activity/pauses.h"
#include "collector/model/catalogue.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

Weight WeightOfEvent(const Event& event) {
  const CatalogueEntry* entry = FindInCatalogue(event.code);
  return entry != nullptr ? entry->weight : Weight::kVague;
}

template <typename Predicate>
const Event* FirstEventWhere(const Job& job, Predicate accept) {
  const auto found = std::find_if(job.events.begin(), job.events.end(), accept);
  return found == job.events.end() ? nullptr : &*found;
}

// The first event with this code that is more than noise.
const Event* FirstEventOf(const Job& job, std::string_view code) {
  return FirstEventWhere(job,
                         [&](const Event& e) { return e.code == code && e.role != Role::kNote; });
}

std::vector<int> AscendingRanksOf(const Event& event) {
  const std::set<int> ranks(event.ranks.begin(), event.ranks.end());
  return {ranks.begin(), ranks.end()};
}

Verdict LikelyVerdict(Kind kind, std::string code, std::vector<int> culprits, std::string summary) {
  return {.kind = kind,
          .culprits = std::move(culprits),
          .confidence = kind == Kind::kUnknown ? Confidence::kUnknown : Confidence::kLikely,
          .code = std::move(code),
          .summary = Capitalised(std::move(summary))};
}

std::string CauseOfCode(const std::string& code) {
  const CatalogueEntry* entry = FindInCatalogue(code);
  const std::string_view cause = entry != nullptr ? entry->cause : "The log reports an error.";
  const size_t sentence = cause.find(". ");
  return std::string(sentence == std::string_view::npos ? cause : cause.substr(0, sentence + 1));
}

Verdict VerdictOfDeath(const Job& job, const Event& cause) {
  if (cause.code == "JOB_KILLED") {
    return LikelyVerdict(Kind::kCrashed, cause.code, {}, "The job was stopped from outside.");
  }
  // The kernel's report says why, and the launcher's says who.
  const Event* kill = FirstEventOf(job, "OOM_KILL");
  const Event* exit = FirstEventOf(job, "RANK_CRASHED");
  const bool killed =
      kill && exit && (&cause == kill || &cause == exit) && exit->text.ends_with("SIGKILL");
  const Event& why = killed ? *kill : cause;
  const std::vector<int> ranks = AscendingRanksOf(killed ? *exit : cause);

  std::set<int> failed(ranks.begin(), ranks.end());
  for (const Event& event : job.events) {
    if (event.role == Role::kDeath && event.code == why.code) {
      failed.insert(event.ranks.begin(), event.ranks.end());
    }
  }
  const bool memory = why.code == "OOM_KILL" || why.code == "CUDA_OOM";
  const std::string what = why.code == "OOM_KILL"   ? "was killed for lack of host memory"
                           : why.code == "CUDA_OOM" ? "ran out of GPU memory"
                           : why.code == "RANK_CRASHED"
                               ? "died"
                               : "failed with " + why.text.substr(0, why.text.find(". "));
  const std::string end = what.ends_with('.') ? "" : ".";
  const bool shared = failed.size() > 1 && 2 * failed.size() > job.processes.size();
  if (!shared && !ranks.empty()) {
    return LikelyVerdict(Kind::kCrashed, why.code, ranks,
                         absl::StrCat(FormatRanks(ranks), " ", what, end));
  }
  Verdict verdict = LikelyVerdict(memory ? Kind::kEnvironment : Kind::kCrashed, why.code, {},
                                  absl::StrCat(shared ? "the job " : "a process ", what, end));
  verdict.reasons.push_back(shared ? Capitalised(FormatRanks({failed.begin(), failed.end()})) +
                                         " failed alike, so none stands out."
                                   : "The log does not single out a rank.");
  return verdict;
}

// Ranks that others say they waited for, and that did not time out waiting themselves.
std::optional<Verdict> VerdictOfAbsence(const Job& job, const Event* cause) {
  const Event* absence = FirstEventOf(job, "RANK_MISSING");
  if (absence == nullptr) return std::nullopt;
  std::vector<int> ranks = AscendingRanksOf(*absence);
  for (const Event& event : job.events) {
    if (event.code != "WATCHDOG_TIMEOUT" && event.code != "STORE_ERR") continue;
    for (const int waiting : event.ranks) std::erase(ranks, waiting);
  }
  if (ranks.empty()) return std::nullopt;
  const bool in_init = cause != nullptr && cause->role == Role::kInit;
  Verdict verdict = LikelyVerdict(
      in_init ? Kind::kInit : Kind::kMissing, absence->code, ranks,
      FormatRanks(ranks) + (in_init ? " did not arrive to create a communicator."
                                    : " did not reach a call that others waited in."));
  verdict.reasons.push_back(
      absl::StrCat("The others say so at ", absence->file, ":", absence->line, "."));
  return verdict;
}

// Newer PyTorch logs that a wait timed out, and nothing about the call.
std::optional<Verdict> VerdictOfBareTimeouts(const Job& job) {
  std::vector<int> waited;
  std::vector<int> silent;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) continue;
    const Process& process = job.processes[rank.process];
    const auto& groups = process.memberships;
    if (std::any_of(groups.begin(), groups.end(), [](const Membership& group) {
          return group.timed_out && group.collectives.issued > 0;
        })) {
      return std::nullopt;
    }
    if (std::any_of(groups.begin(), groups.end(),
                    [](const Membership& g) { return g.timed_out; })) {
      waited.push_back(rank.rank);
    }
    if (process.silent) silent.push_back(rank.rank);
  }
  if (waited.empty()) return std::nullopt;
  const Event* exception = FirstCaughtException(job);
  Verdict verdict;
  if (!silent.empty() && silent.size() <= waited.size()) {
    verdict = LikelyVerdict(Kind::kMissing, "RANK_MISSING", silent,
                            absl::StrCat(FormatRanks(silent), " reported no timeout while ",
                                         FormatRanks(waited), " timed out waiting."));
  } else if (silent.empty() && exception && !exception->ranks.empty() &&
             2 * exception->ranks.size() <= waited.size()) {
    const std::vector<int> ranks = AscendingRanksOf(*exception);
    verdict = LikelyVerdict(
        Kind::kMismatch, "CALL_MISMATCH", ranks,
        FormatRanks(ranks) + " caught an exception and carried on, and the next calls hung.");
  } else {
    verdict = LikelyVerdict(Kind::kUnknown, "WATCHDOG_TIMEOUT", {},
                            FormatRanks(waited) + " timed out, and the log does not say why.");
  }
  verdict.reasons.emplace_back(
      "This PyTorch does not log which call timed out; its Flight "
      "Recorder dumps do.");
  return verdict;
}

// Between two equal sides, one that is in a barrier after an exception is in its handler.
std::optional<Verdict> VerdictOfTie(const Job& job, const Verdict& tie) {
  const Event* exception = FirstCaughtException(job);
  if (exception == nullptr || !exception->ranks.empty() || !tie.culprits.empty() ||
      !tie.first_divergence || tie.first_divergence->sides.size() != 2) {
    return std::nullopt;
  }
  Verdict verdict = tie;
  std::vector<Side>& sides = verdict.first_divergence->sides;
  const auto in_barrier = [](const Side& side) {
    return side.call && side.call->call.op == Op::kAllReduce && side.call->call.count == 1;
  };
  if (in_barrier(sides[0]) == in_barrier(sides[1])) return std::nullopt;
  if (in_barrier(sides[1])) std::swap(sides[0], sides[1]);
  sides[0].diverged = true;
  sides[1].diverged = false;
  verdict.culprits = sides[0].ranks;
  verdict.confidence = Confidence::kLikely;
  verdict.summary =
      absl::StrCat(Capitalised(FormatRanks(verdict.culprits)), " diverged first, at collective #",
                   tie.first_divergence->index, ".");
  verdict.reasons = {absl::StrCat("A one-element AllReduce is how PyTorch runs a barrier, so ",
                                  FormatRanks(verdict.culprits),
                                  " probably left the loop through the exception, while ",
                                  FormatRanks(sides[1].ranks), " went on.")};
  return verdict;
}

// For a log with no calls to compare and no error to blame.
Verdict VerdictWithoutCause(const Job& job) {
  if (const Event* differ = FirstEventOf(job, "CALL_MISMATCH")) {
    return LikelyVerdict(Kind::kMismatch, differ->code, {}, CauseOfCode(differ->code));
  }
  const Event* trouble =
      FirstEventWhere(job, [](const Event& event) { return event.role == Role::kConsequence; });
  if (trouble == nullptr) trouble = FirstCaughtException(job);
  if (trouble != nullptr) {
    Verdict verdict = LikelyVerdict(Kind::kUnknown, trouble->code, {},
                                    "The job failed, and the log does not show the cause.");
    verdict.reasons.push_back(absl::StrCat("The first sign: ", DescribeEvent(*trouble), "."));
    return verdict;
  }
  if (const Event* end = FirstEventOf(job, "JOB_FINISHED")) {
    Verdict verdict = LikelyVerdict(Kind::kHealthy, "", {}, "The job ran to its end.");
    verdict.reasons.push_back(absl::StrCat(Capitalised(DescribeEvent(*end)), "."));
    return verdict;
  }
  if (FirstEventOf(job, "JOB_PROGRESS") != nullptr) {
    Verdict verdict =
        LikelyVerdict(Kind::kHealthy, "", {}, "The log shows training steps and no failure.");
    verdict.reasons.emplace_back("A hang would leave no trace in it until its timeout.");
    return verdict;
  }
  return LikelyVerdict(Kind::kUnknown, "NO_EVIDENCE", {},
                       "The log shows no failure, but no progress either.");
}

std::optional<Verdict> VerdictOfCause(const Job& job, const Event& cause) {
  if (cause.role == Role::kDeath && WeightOfEvent(cause) != Weight::kVague) {
    return VerdictOfDeath(job, cause);
  }
  if (WeightOfEvent(cause) != Weight::kSpecific) {
    if (auto absence = VerdictOfAbsence(job, &cause)) return absence;
  }
  // NCCL reports a vanished peer as an error of its own.
  if (WeightOfEvent(cause) == Weight::kVague && cause.code != "JOB_KILLED" &&
      FirstEventOf(job, "PEER_LOST") != nullptr) {
    return std::nullopt;
  }
  if (cause.role == Role::kDeath) return VerdictOfDeath(job, cause);
  return LikelyVerdict(cause.role == Role::kInit ? Kind::kInit : Kind::kEnvironment, cause.code, {},
                       CauseOfCode(cause.code));
}

}  // namespace

const Event* FirstCaughtException(const Job& job) {
  return FirstEventWhere(job, [](const Event& event) {
    return event.role == Role::kException && event.severity == Severity::kError;
  });
}

const Event* FirstReportedCause(const Job& job) {
  for (const Weight weight : {Weight::kSpecific, Weight::kSecondary, Weight::kVague}) {
    const Event* cause = FirstEventWhere(job, [&](const Event& event) {
      // What a look at the host found has no place in the order of a log.
      return event.role >= Role::kDeath && event.severity == Severity::kError &&
             !event.file.empty() && event.code != "RANK_MISSING" && WeightOfEvent(event) == weight;
    });
    if (cause != nullptr) return cause;
  }
  return nullptr;
}

std::string DescribeEvent(const Event& event) {
  const std::string where =
      event.file.empty() ? "" : absl::StrCat(" (", event.file, ":", event.line, ")");
  const bool launchers = event.code == "LAUNCHER_REPORT" ||
                         (event.code == "RANK_CRASHED" && !event.text.starts_with("Fatal") &&
                          !event.text.starts_with("["));
  if (launchers) return event.text + where;
  const std::string who = !event.ranks.empty()  ? FormatRanks(AscendingRanksOf(event))
                          : !event.host.empty() ? "host " + event.host
                                                : "the job";
  const Frame* frame = event.traceback ? UserFrame(*event.traceback) : nullptr;
  return absl::StrCat(who, event.traceback ? " raised \"" : " logged \"", event.text, "\"",
                      frame ? " at " + FormatLocation(*frame) : "", where);
}

std::optional<Verdict> ReportedVerdict(const Job& job, const Verdict& from_calls) {
  const Kind kind = from_calls.kind;
  if (kind == Kind::kMismatch) return VerdictOfTie(job, from_calls);
  if (kind == Kind::kDeadlock) return std::nullopt;
  const auto all_from = [&](auto accept) {
    return std::all_of(job.processes.begin(), job.processes.end(),
                       [&](const Process& process) { return accept(process.source); });
  };
  const bool only_logs = all_from([](Source source) { return source == Source::kLog; });
  const bool no_segments = all_from([](Source source) { return source != Source::kSegment; });
  const bool unexplained = kind == Kind::kUnknown || kind == Kind::kStalled;

  if (const Event* cause = FirstReportedCause(job)) {
    std::optional<Verdict> verdict = VerdictOfCause(job, *cause);
    const Weight weight = WeightOfEvent(*cause);
    const bool decisive =
        weight == Weight::kSpecific || (weight == Weight::kSecondary && cause->role != Role::kInit);
    const bool same_ranks =
        verdict && !verdict->culprits.empty() && verdict->culprits == from_calls.culprits;
    const bool nobody = from_calls.culprits.empty();
    const bool has_calls = from_calls.code != "NO_EVIDENCE" && IsFault(kind);
    const bool wins =
        only_logs ? !has_calls || kind == Kind::kUnknown || (decisive && nobody) || same_ranks ||
                        weight == Weight::kSpecific || (decisive && cause->role == Role::kDeath)
        : no_segments
            ? decisive && (nobody || same_ranks)
            // Segments know who died; only the log knows that the cause lay outside the ranks.
            : decisive && nobody && IsFault(kind) && verdict &&
                  (unexplained || verdict->kind == Kind::kEnvironment);
    const bool orders_deaths =
        decisive && cause->role == Role::kDeath && !IsFault(kind) && DeathsAreBlurred(job);
    if (verdict && (wins || orders_deaths)) return verdict;
  }
  if (!only_logs || (IsFault(kind) && !unexplained)) return std::nullopt;
  if (auto absence = VerdictOfAbsence(job, nullptr)) return absence;
  if (auto timeouts = VerdictOfBareTimeouts(job)) return timeouts;
  const bool timed_out = FirstEventOf(job, "WATCHDOG_TIMEOUT") != nullptr;
  if (timed_out && unexplained && from_calls.code != "NO_EVIDENCE") return std::nullopt;
  return VerdictWithoutCause(job);
}

}  // namespace ncclspy
