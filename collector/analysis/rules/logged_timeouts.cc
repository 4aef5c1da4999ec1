#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collector/analysis/rules/logged.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/catalogue.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// Ranks that others say they waited for, and that did not time out waiting themselves.
void ProposeReportedAbsence(const Job& job, Proposals& proposals) {
  const Event* absence = FirstEventOf(job, Code::kRankMissing);
  if (absence == nullptr) return;
  std::vector<int> ranks = Ascending(absence->ranks);
  for (const Event& event : job.events) {
    if (event.code != Code::kWatchdogTimeout && event.code != Code::kStoreErr) continue;
    if (event.lacks_ranks) return;
    for (const int waiting : event.ranks) std::erase(ranks, waiting);
  }
  // A rank's own calls say more than its peers' word.
  const auto shows_calls = [&](int rank) {
    const Process* process = job.ProcessOfRank(rank);
    return process != nullptr && process->has(Facet::kLatestCalls);
  };
  if (ranks.empty() || std::ranges::any_of(ranks, shows_calls)) return;
  const Event* cause = FirstReportedCause(job.events);
  const bool in_init = cause != nullptr && cause->role == Role::kInit;
  AddLogged(job, Rule::kReportedAbsence,
            {.kind = in_init ? Kind::kInit : Kind::kMissing,
             .culprits = ranks,
             .code = absence->code,
             .summary = RanksThat(ranks, in_init ? "did not arrive to create a communicator."
                                                 : "did not reach a call that others waited in."),
             .reasons = {absl::StrCat("From ", absence->file, ":", absence->line, ": ",
                                      absence->text, absence->text.ends_with('.') ? "" : ".")}},
            proposals);
}

// One code stands for several frameworks' warnings, so its words tell whose it is.
Verdict VerdictOfStall(const Event& event) {
  constexpr std::pair<std::string_view, std::string_view> kSummaries[] = {
      {"block found", "vLLM's engine and workers have long been waiting for each other."},
      {"detokenizer", "SGLang's server has long had no answer from its workers."},
      {"may be stuck", "XLA has long been waiting for a device at a rendezvous."},
      {"One or more tensors", "Horovod has long been waiting for some ranks' tensors."}};
  Verdict verdict = VerdictOfCode(Kind::kStalled, event.code);
  for (const auto& [words, summary] : kSummaries) {
    if (event.code == Code::kStallWarning && event.text.find(words) != std::string::npos)
      verdict.summary = summary;
  }
  verdict.reasons = {Capitalised(Describe(event)) + ".",
                     "The log does not say which rank holds the others up."};
  return verdict;
}

// A framework's own timeout or warning, which names neither a call nor a rank.
void ProposeReportedStall(const Job& job, Proposals& proposals) {
  if (AnyHas(job, Facet::kLatestCalls) || FirstEventOf(job, Code::kWatchdogTimeout) != nullptr)
    return;
  for (const Code code :
       {Code::kDeepEpTimeout, Code::kXlaTimeout, Code::kEngineTimeout, Code::kStallWarning}) {
    const Event* event = FirstEventOf(job, code);
    if (event == nullptr) continue;
    AddLogged(job, Rule::kReportedStall, VerdictOfStall(*event), proposals);
    return;
  }
}

// Newer PyTorch logs that a wait timed out, and nothing about the call.
void ProposeBareTimeouts(const Job& job, Proposals& proposals) {
  std::vector<int> waited;
  std::vector<int> silent;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) continue;
    const Process& process = job.processes[rank.process];
    const auto names_a_call = [](const Membership& group) {
      return group.timed_out && group.collectives.issued > 0;
    };
    if (process.has(Facet::kLatestCalls) || std::ranges::any_of(process.memberships, names_a_call))
      return;
    if (std::ranges::any_of(process.memberships, &Membership::timed_out))
      waited.push_back(rank.rank);
    if (process.silent) silent.push_back(rank.rank);
  }
  if (waited.empty()) return;
  const Event* exception = FirstCaughtException(job.events);
  Verdict verdict{.kind = Kind::kUnknown,
                  .code = Code::kWatchdogTimeout,
                  .summary = RanksThat(waited, "timed out, and the log does not say why.")};
  if (!silent.empty() && silent.size() <= waited.size()) {
    verdict = {.kind = Kind::kMissing,
               .culprits = silent,
               .code = Code::kRankMissing,
               .summary = RanksThat(silent, "reported no timeout while ") + FormatRanks(waited) +
                          " timed out waiting."};
  } else if (silent.empty() && exception && !exception->ranks.empty() && !exception->lacks_ranks &&
             2 * exception->ranks.size() <= waited.size()) {
    const std::vector<int> ranks = Ascending(exception->ranks);
    verdict = {.kind = Kind::kMismatch,
               .culprits = ranks,
               .code = Code::kCallMismatch,
               .summary = RanksThat(
                   ranks, "caught an exception and carried on, and the next calls hung.")};
  }
  verdict.reasons = {
      "This PyTorch does not log which call timed out; its Flight Recorder dumps do."};
  if (!verdict.culprits.empty()) verdict.next_step = std::string(EntryOf(verdict.code).fix) + " ";
  verdict.next_step +=
      "Pass the dumps of every node as well. They are ~/.cache/torch/comm_lib_trace_rank_*, unless "
      "TORCH_FR_DUMP_TEMP_FILE or XDG_CACHE_HOME is set, and the next failure overwrites them.";
  AddLogged(job, Rule::kBareTimeouts, std::move(verdict), proposals);
}

}  // namespace

// Timeouts whose lines name no call to compare.
void ProposeLoggedTimeouts(const Facts& facts, Proposals& proposals) {
  ProposeReportedAbsence(facts.job, proposals);
  ProposeReportedStall(facts.job, proposals);
  ProposeBareTimeouts(facts.job, proposals);
}

}  // namespace ncclspy
