#include "collector/analysis/diagnose.h"

#include "collector/analysis/choose.h"
#include "collector/analysis/explain/advise.h"
#include "collector/analysis/explain/corroborate.h"
#include "collector/analysis/explain/exception_quote.h"
#include "collector/analysis/explain/findings.h"
#include "collector/analysis/explain/gaps.h"
#include "collector/analysis/explain/modules.h"
#include "collector/analysis/explain/quotes.h"
#include "collector/analysis/explain/steps.h"
#include "collector/analysis/explain/suspect_hosts.h"
#include "collector/analysis/explain/timeline.h"
#include "collector/analysis/join/clocks.h"
#include "collector/analysis/join/jobs.h"
#include "collector/analysis/slowdown/slowdown.h"

namespace ncclspy {
namespace {

constexpr void (*kRules[])(const Facts&, Proposals&) = {
    ProposeStaleIds,      ProposeDivergences, ProposeWrongPeers,      ProposeOmissions,
    ProposeCreation,      ProposeDeaths,      ProposeDeadlocks,       ProposeStalls,
    ProposeAbsences,      ProposeNcclErrors,  ProposeLoggedErrors,    ProposeLoggedTimeouts,
    ProposeConfiguration, ProposeStoreWaits,  ProposeUnrecordedWaits, ProposeBlockages};

void ExplainSides(const Job& job, Verdict& verdict) {
  if (!IsFault(verdict.kind)) return;
  const Contrast contrast = ContrastSides(job, verdict);
  NameModules(job, verdict);
  verdict.step = FindStep(job, contrast, verdict);
  Advise(job, contrast, verdict);
  TellStep(job, contrast, verdict);
}

}  // namespace

Diagnosis Diagnose(const Job& job, const DiagnosisOptions& options) {
  Notes notes;
  const Context context(job, options);

  Pairings pairings = PairCalls(context);
  Comparison comparison = CompareArguments(job, pairings, notes);

  const WaitGraph graph = Replay(context, pairings, comparison.mismatches);
  const ReplayedJob replayed{context, pairings, graph};
  Facts facts{job,
              context,
              replayed,
              std::move(comparison),
              FindRoots(replayed, notes),
              FindUnfinishedCalls(replayed)};
  facts.cycles = FindStoppedCycles(replayed, !facts.unfinished.empty());
  facts.deaths = FindFirstDeaths(replayed);
  facts.standstill = FindStandstill(replayed, notes);

  Proposals proposals{notes};
  for (const auto propose : kRules) propose(facts, proposals);
  std::vector<Candidate> chosen = Choose(std::move(proposals.candidates), notes);
  if (chosen.empty()) chosen.push_back(NoFault(facts, notes));
  Diagnosis diagnosis{.verdict = chosen.front().verdict};
  diagnosis.verdict.rule = Name(chosen.front().rule);

  if (!IsFault(diagnosis.verdict.kind)) diagnosis.slowdown = FindSlowdown(job, notes);

  QuoteException(context, diagnosis.verdict, notes);
  QuoteLog(job, diagnosis.verdict);
  ExplainSides(job, diagnosis.verdict);
  chosen.front().verdict.summary = diagnosis.verdict.summary;
  diagnosis.findings = ListFindings(job, chosen, std::move(notes.warnings));
  diagnosis.suspect_hosts = SuspectHosts(job, diagnosis.verdict);
  Corroborate(job, diagnosis.suspect_hosts, diagnosis.verdict);
  diagnosis.drawing_offsets = AlignClocks(job);
  diagnosis.timeline = DrawTimeline(job, diagnosis.verdict, diagnosis.drawing_offsets);
  diagnosis.gaps = ListGaps(job, notes.gaps);  // Last, since any pass may find detail unreadable.
  AdviseRecording(job, diagnosis.verdict);
  return diagnosis;
}

std::vector<DiagnosedJob> DiagnoseJobs(Evidence evidence, const DiagnosisOptions& options) {
  std::vector<DiagnosedJob> diagnosed;
  for (Job& job : JoinJobs(std::move(evidence))) {
    Diagnosis diagnosis = Diagnose(job, options);
    diagnosed.push_back({std::move(job), std::move(diagnosis)});
  }
  return diagnosed;
}

}  // namespace ncclspy
