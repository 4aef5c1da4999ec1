#include "tests/bench/accuracy/judge.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "collector/analysis/diagnose.h"
#include "tests/bench/accuracy/observation.h"

namespace ncclspy::accuracy {
namespace {

std::vector<int> Identity(const Trial& trial) {
  std::vector<int> numbering(trial.program.ranks());
  std::iota(numbering.begin(), numbering.end(), 0);
  return numbering;
}

// Any permutation, unless a rank never calls NCCL. Its number is then the only sign of which host
// it belongs on, so it keeps that, and the others stay on their hosts.
std::vector<int> Renumber(const Trial& trial, Random& random) {
  const Program& program = trial.program;
  const auto is_seen = [&](int rank) {
    return program.scripts[rank][0].action == Action::kCreate &&
           trial.trace.ranks[rank].steps[0].entered <= trial.sampled[program.HostOf(rank)];
  };
  std::vector<int> numbering = Identity(trial);
  const bool all_seen = std::ranges::all_of(numbering, is_seen);
  // Who belongs to a subgroup that it never joined shows only in the spacing of rank numbers.
  if (all_seen && trial.truth.fault == Fault::kNeverJoins)
    return {numbering.rbegin(), numbering.rend()};
  for (int rank = 1; rank < program.ranks(); ++rank) {
    const int other = random.Between(all_seen ? 0 : rank - rank % program.ranks_per_host, rank);
    if (is_seen(rank) && is_seen(other)) std::swap(numbering[rank], numbering[other]);
  }
  return numbering;
}

// What must not depend on rank numbers or on the order of inputs.
auto Essence(const std::vector<DiagnosedJob>& jobs, const std::vector<int>& numbering) {
  std::vector<std::tuple<Kind, Confidence, std::vector<int>, uint64_t>> verdicts;
  for (const DiagnosedJob& job : jobs) {
    const Verdict& verdict = job.diagnosis.verdict;
    std::vector<int> culprits;
    culprits.reserve(verdict.culprits.size());
    for (const int rank : verdict.culprits) {
      culprits.push_back(std::ranges::find(numbering, rank) - numbering.begin());
    }
    std::ranges::sort(culprits);
    // Where others wait for a rank at several calls, any of them is a fair one to show.
    const bool has_position = verdict.kind == Kind::kMismatch && verdict.first_divergence;
    verdicts.emplace_back(verdict.kind, verdict.confidence, culprits,
                          has_position ? verdict.first_divergence->index : 0);
  }
  return verdicts;
}

bool PointsAtInjection(const Trial& trial, const DiagnosedJob& job) {
  const auto& divergence = job.diagnosis.verdict.first_divergence;
  if (!divergence || divergence->sender) return false;
  return job.job.communicators[divergence->communicator].id ==
             trial.program.groups[trial.truth.group].name &&
         divergence->index <= trial.truth.last_index &&
         divergence->last_index.value_or(divergence->index) >= trial.truth.first_index;
}

bool RaisesAlarm(const Trial& trial, const Diagnosis& diagnosis) {
  // Having been killed is worth saying, so only a culprit is wrong then.
  if (trial.moment == Moment::kAfterJobKill) return !diagnosis.verdict.culprits.empty();
  return std::ranges::count(trial.truth.kinds, diagnosis.verdict.kind) == 0 ||
         std::ranges::count(diagnosis.findings, Severity::kError, &Finding::severity) != 0;
}

Score ScoreOf(const Trial& trial, const std::vector<DiagnosedJob>& jobs) {
  const Truth& truth = trial.truth;
  Score score;
  for (const DiagnosedJob& job : jobs) {
    const Verdict& verdict = job.diagnosis.verdict;
    // By --stall-after's own terms such a rank is missing, so that has a count of its own.
    if (trial.in_long_pause && verdict.kind == Kind::kMissing &&
        verdict.culprits == std::vector{0} && verdict.confidence != Confidence::kCertain) {
      score.named_pausing_rank = true;
      continue;
    }
    if (!std::ranges::includes(truth.culprits, verdict.culprits)) {
      (verdict.confidence == Confidence::kCertain ? score.innocent_as_certain
                                                  : score.innocent_as_likely) = true;
    }
    score.false_alarm |= truth.fault == Fault::kNone && RaisesAlarm(trial, job.diagnosis);
  }
  if (jobs.size() == 1) {
    const Verdict& verdict = jobs[0].diagnosis.verdict;
    score.exact = verdict.culprits == truth.culprits && IsFault(verdict.kind);
    score.tie_breaker = verdict.tie_breaker;
    score.right_kind = std::ranges::count(truth.kinds, verdict.kind) != 0;
    score.right_call = PointsAtInjection(trial, jobs[0]);
  }

  return score;
}

}  // namespace

Evidence Observe(const Trial& trial) { return Observe(trial, Identity(trial)); }

Score JudgeWithout(const Trial& trial, std::string_view tie_breaker) {
  return ScoreOf(trial, DiagnoseJobs(Observe(trial), {.without_tie_breaker = tie_breaker}));
}

std::vector<DiagnosedJob> Analyse(const Trial& trial) {
  return DiagnoseJobs(Observe(trial, Identity(trial)));
}

Score Judge(const Trial& trial) {
  const std::vector<int> identity = Identity(trial);
  Evidence evidence = Observe(trial, identity);
  const std::vector<DiagnosedJob> jobs = DiagnoseJobs(evidence);

  Score score = ScoreOf(trial, jobs);

  if (trial.program.real_segment_size != nullptr) return score;  // Recording again is slow.
  Random random(~trial.seed);
  const std::vector<int> numbering = Renumber(trial, random);
  random.Shuffle(evidence.processes);
  const auto essence = Essence(jobs, identity);
  score.changed_by_renumbering =
      Essence(DiagnoseJobs(Observe(trial, numbering)), numbering) != essence;
  score.changed_by_reordering = Essence(DiagnoseJobs(std::move(evidence)), identity) != essence;
  return score;
}

}  // namespace ncclspy::accuracy
