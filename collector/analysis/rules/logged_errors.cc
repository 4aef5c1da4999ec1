#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/analysis/activity/pauses.h"
#include "collector/analysis/rules/logged.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/catalogue.h"
#include "collector/model/stop_reason.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

std::string FirstSentence(std::string_view text) {
  return std::string(text.substr(0, text.find(". ")));
}

std::string HowItEnded(const Event& death) {
  return death.exit_status > 0 ? absl::StrCat("exited with status ", death.exit_status) : "died";
}

Verdict VerdictOfKill(const Job& job, const Event& first) {
  const Event* clearest = &first;
  for (const Event& event : job.events) {
    if (event.code == Code::kJobKilled && event.role != Role::kNote &&
        StopReasonIn(event.text) < StopReasonIn(clearest->text))
      clearest = &event;
  }
  const StopWording wording = WordingOf(StopReasonIn(clearest->text));
  Verdict verdict{.kind = Kind::kCrashed,
                  .code = Code::kJobKilled,
                  .summary = std::string(wording.summary),
                  .next_step = std::string(wording.advice)};
  if (clearest != &first) verdict.reasons = {Capitalised(Describe(*clearest)) + "."};
  return verdict;
}

Verdict VerdictOfDeath(const Job& job, const Event& cause) {
  if (cause.code == Code::kJobKilled) return VerdictOfKill(job, cause);
  // The kernel's report says why, and the launcher's says who.
  const Event* kill = FirstEventOf(job, Code::kOomKill);
  const Event* exit = FirstEventOf(job, Code::kRankCrashed);
  const bool killed =
      kill && exit && (&cause == kill || &cause == exit) && exit->exit_status == kKilledStatus;
  const Event& why = killed ? *kill : cause;
  const std::vector<int> ranks = Ascending((killed ? *exit : cause).ranks);

  std::set<int> failed(ranks.begin(), ranks.end());
  for (const Event& event : job.events) {
    if (event.role == Role::kDeath && event.code == why.code)
      failed.insert(event.ranks.begin(), event.ranks.end());
  }
  std::string what = why.code == Code::kOomKill       ? "was killed for lack of host memory"
                     : why.code == Code::kCudaOom     ? "ran out of GPU memory"
                     : why.code == Code::kRankCrashed ? HowItEnded(why)
                                                      : "failed with " + FirstSentence(why.text);
  if (!what.ends_with('.')) what += ".";
  const bool shared = failed.size() > 1 && 2 * failed.size() > job.processes.size();
  if (!shared && !ranks.empty())
    return {.kind = Kind::kCrashed,
            .culprits = ranks,
            .code = why.code,
            .summary = RanksThat(ranks, "") + what};
  return {.kind = why.code == Code::kOomKill || why.code == Code::kCudaOom ? Kind::kEnvironment
                                                                           : Kind::kCrashed,
          .code = why.code,
          .summary = (shared ? "The job " : "A process ") + what,
          .reasons = {shared ? RanksThat({failed.begin(), failed.end()},
                                         "failed alike, so none stands out.")
                             : "The log does not single out a rank."}};
}

void ProposeFirstError(const Context& context, const Event& cause, Proposals& proposals) {
  const Job& job = context.job;
  const Weight weight = EntryOf(cause.code).weight;
  const bool is_death = cause.role == Role::kDeath;
  const Rule rule =
      weight == Weight::kSpecific || (weight == Weight::kSecondary && is_death) ? Rule::kLoggedError
      : weight == Weight::kSecondary && cause.role != Role::kInit ? Rule::kSecondaryError
                                                                  : Rule::kVagueError;
  // Recorded calls say more than a vague error, and NCCL reports a vanished peer as its own error.
  if (rule == Rule::kVagueError && AnyHas(job, Facet::kLatestCalls)) return;
  if (weight == Weight::kVague && cause.code != Code::kJobKilled &&
      FirstEventOf(job, Code::kPeerLost) != nullptr)
    return;
  const Kind kind = cause.role == Role::kInit               ? Kind::kInit
                    : cause.code == Code::kMessageTruncated ? Kind::kMismatch
                                                            : Kind::kEnvironment;
  Verdict verdict = is_death ? VerdictOfDeath(job, cause) : VerdictOfCode(kind, cause.code);

  bool is_timed = verdict.culprits.empty() && AnyHas(job, Facet::kHeartbeat);
  for (const int rank : verdict.culprits) {
    const Process* process = job.ProcessOfRank(rank);
    is_timed |= process != nullptr && process->has(Facet::kHeartbeat);
    // A rank that only passed NCCL's error on is no cause, nor is one that the job went on without.
    if (process != nullptr && (!process->errors.empty() ||
                               context.recovery.is_left_behind[process - job.processes.data()]))
      return;
  }
  // A log may hold one rank's traceback only, while the heartbeats show that others failed alike.
  if (verdict.kind == Kind::kCrashed && std::ranges::count_if(job.processes, ExitedWithError) > 1)
    return;
  AddLogged(job, rule, std::move(verdict), proposals).needs =
      is_timed && !(is_death && DeathsAreBlurred(job)) ? Needs::kFault : Needs::kNothing;
}

// For a log with no calls to compare and no error to blame.
Verdict VerdictWithoutCause(const Job& job) {
  if (FirstEventOf(job, Code::kCallMismatch) != nullptr)
    return VerdictOfCode(Kind::kMismatch, Code::kCallMismatch);
  if (const Event* ras = FirstEventOf(job, Code::kRasReport);
      ras != nullptr && ras->role == Role::kConsequence) {
    return {.kind = Kind::kUnknown,
            .code = ras->code,
            .summary = ras->text + ".",
            .reasons = {"That alone does not show which rank holds the job up, or that any does."}};
  }
  const auto consequence = std::ranges::find(job.events, Role::kConsequence, &Event::role);
  if (const Event* trouble =
          consequence != job.events.end() ? &*consequence : FirstCaughtException(job.events)) {
    return {.kind = Kind::kUnknown,
            .code = trouble->code,
            .summary = "The job failed, and the log does not show the cause.",
            .reasons = {"The first sign: " + Describe(*trouble) + "."}};
  }
  if (const Event* end = FirstEventOf(job, Code::kJobFinished))
    return {.summary = "The job ran to its end.", .reasons = {Capitalised(Describe(*end)) + "."}};
  if (FirstEventOf(job, Code::kJobProgress) != nullptr) {
    return {.summary = "The log shows training steps and no failure.",
            .reasons = {"A hang would leave no trace in it until its timeout."}};
  }
  if (FirstEventOf(job, Code::kRasReport) != nullptr) {
    return {
        .summary = "RAS shows no error, and no difference between the ranks.",
        .reasons = {"It counts launches, so a hang in which all ranks take part looks the same."}};
  }
  return {.kind = Kind::kUnknown,
          .code = Code::kNoEvidence,
          .summary = "The log shows no failure, but no progress either."};
}

}  // namespace

const Event* FirstEventOf(const Job& job, Code code) {
  const auto found = std::ranges::find_if(
      job.events, [&](const Event& e) { return e.code == code && e.role != Role::kNote; });
  return found == job.events.end() ? nullptr : &*found;
}

Verdict VerdictOfCode(Kind kind, Code code) {
  const std::string cause = FirstSentence(EntryOf(code).cause);
  return {.kind = kind, .code = code, .summary = cause.ends_with('.') ? cause : cause + "."};
}

Candidate& AddLogged(const Job& job, Rule rule, Verdict verdict, Proposals& proposals) {
  verdict.confidence = verdict.kind == Kind::kUnknown ? Confidence::kUnknown : Confidence::kLikely;
  Candidate& candidate = proposals.Add(rule, std::move(verdict));
  candidate.is_logged = FirstEventOf(job, candidate.verdict.code) != nullptr;
  return candidate;
}

// The first error that can explain a failure, and what a log shows that has none.
void ProposeLoggedErrors(const Facts& facts, Proposals& proposals) {
  const Job& job = facts.job;
  if (const Event* cause = FirstReportedCause(job.events))
    ProposeFirstError(facts.context, *cause, proposals);
  if (!AnyHas(job, Facet::kLatestCalls))
    AddLogged(job, Rule::kLogWithoutCause, VerdictWithoutCause(job), proposals);
}

}  // namespace ncclspy
