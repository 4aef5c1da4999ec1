#include "tests/bench/accuracy/explain.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "collector/model/names.h"
#include "tests/bench/accuracy/judge.h"

namespace ncclspy::accuracy {
namespace {

std::string List(const std::vector<int>& ranks) { return "[" + absl::StrJoin(ranks, ",") + "]"; }

std::string DescribeSetUp(const Trial& trial) {
  const Program& program = trial.program;
  const Truth& truth = trial.truth;
  std::string text = absl::StrFormat(
      "seed %d: %s\n%d ranks, %d per host; %s; polls %d, GPU progress %d, ring %d, first "
      "collective blocks %d\ninjected: %s: %s\nexpected: culprits %s, kind",
      trial.seed, program.description, program.ranks(), program.ranks_per_host,
      program.stream_per_group ? "a stream per communicator" : "one stream", program.polls,
      program.gpu_progress, program.ring_size, program.first_collective_blocks, Name(truth.fault),
      truth.description, List(truth.culprits));
  for (const Kind kind : truth.kinds) absl::StrAppend(&text, " ", Name(kind));
  if (truth.first_index != 0) {
    absl::StrAppend(&text, ", index ", truth.first_index, " to ", truth.last_index);
  }
  absl::StrAppend(&text, " (", Explain(truth.doubt), ")\nsampled ", Name(trial.moment),
                  "\ngroups:");
  for (const Group& group : program.groups)
    absl::StrAppend(&text, " ", group.name, List(group.ranks));
  return text + "\n";
}

std::string DescribeStep(const Trial& trial, int rank, int position, Nanos until) {
  const auto& script = trial.program.scripts[rank];
  const Step& step = script[position];
  const StepTimes& times = trial.trace.ranks[rank].steps[position];
  std::string text = absl::StrFormat(
      "  %9.4f it %d %s", ToSeconds(times.entered), step.iteration,
      NameFrom({"create", "", "sync", "pause", "destroy", "HANG", "exit"}, step.action));
  const std::string& group = trial.program.groups[step.group].name;
  if (step.action == Action::kCreate || step.action == Action::kDestroy) text += " " + group;
  if (step.action == Action::kLaunch) {
    absl::StrAppend(&text, group, " ", kSiteNames[static_cast<int>(step.site)], ":");
  }
  for (const Operation& operation : step.operations) {
    const auto same_sequence = [&](const Operation& other) {
      return IsCollective(operation.op) ? IsCollective(other.op)
                                        : other.op == operation.op && other.peer == operation.peer;
    };
    auto index = std::count_if(step.operations.data(), &operation + 1, same_sequence);
    for (int i = 0; i < position; ++i) {
      if (script[i].group != step.group) continue;
      index += std::ranges::count_if(script[i].operations, same_sequence);
    }
    absl::StrAppend(&text, " #", index, " ", Name(operation.op), " ", operation.count);
    if (operation.peer >= 0) absl::StrAppend(&text, " @", operation.peer);
  }
  if (times.returned > until) return text + "  [host is here]\n";
  if (step.action != Action::kLaunch || times.finished <= until) return text + "\n";
  return text + (times.started <= until ? "  [RUNNING]\n" : "  [queued]\n");
}

// Its last steps, and those from a little before its first unfinished launch.
std::string DescribeRank(const Trial& trial, int rank, int steps) {
  const RankTrace& trace = trial.trace.ranks[rank];
  const Nanos sampled = trial.sampled[trial.program.HostOf(rank)];
  const Nanos until = std::min(sampled, trace.ended);
  std::string text = absl::StrFormat("rank %d, sampled at %.4f", rank, ToSeconds(sampled));
  if (trace.aborted <= until)
    absl::StrAppendFormat(&text, ", aborted at %.4f", ToSeconds(trace.aborted));
  if (trace.ended <= until) {
    absl::StrAppendFormat(&text, ", %s at %.4f", trace.exit_status ? "exited" : "died",
                          ToSeconds(until));
  }
  text += "\n";
  const int end =
      std::ranges::upper_bound(trace.steps, until, {}, &StepTimes::entered) - trace.steps.begin();
  int oldest = 0;
  while (oldest < end && (trial.program.scripts[rank][oldest].action != Action::kLaunch ||
                          trace.steps[oldest].finished <= until)) {
    ++oldest;
  }
  bool skipping = true;
  for (int i = 0; i < end; ++i) {
    const bool near_fault = rank == trial.truth.rank && std::abs(i - trial.truth.step) <= 1;
    const bool shown = i >= end - steps || (i >= oldest - 1 && i < oldest + steps) || near_fault;
    if (shown) text += DescribeStep(trial, rank, i, until);
    if (!shown && !skipping) text += "  ...\n";
    skipping = !shown;
  }
  return text;
}

std::string DescribeDiagnosis(const DiagnosedJob& job) {
  const Verdict& verdict = job.diagnosis.verdict;
  const auto id = [&](int communicator) { return job.job.communicators[communicator].id; };
  std::string text =
      absl::StrFormat("verdict by %s %s: %s %s %s %s\n  %s\n", std::string(verdict.rule),
                      std::string(verdict.tie_breaker), Name(verdict.kind), List(verdict.culprits),
                      Name(verdict.confidence), Name(verdict.code), verdict.summary);
  for (const std::string& reason : verdict.reasons) absl::StrAppend(&text, "  ", reason, "\n");
  if (const auto& at = verdict.first_divergence) {
    absl::StrAppend(&text, "  first divergence: ", id(at->communicator), " #", at->index, "\n");
  }
  for (const Wait& wait : verdict.waits) {
    absl::StrAppendFormat(&text, "  %s wait for %s on %s%s\n", List(wait.waiting),
                          List(wait.awaited), id(wait.communicator),
                          wait.proven ? "" : " (assumed)");
  }
  for (const Finding& finding : job.diagnosis.findings) {
    absl::StrAppendFormat(&text, "  %s %s: %s\n", Name(finding.severity), Name(finding.code),
                          finding.message);
  }
  for (const std::string& gap : job.diagnosis.gaps) absl::StrAppend(&text, "  gap: ", gap, "\n");
  return text;
}

}  // namespace

std::string ExplainTrial(const Trial& trial, int steps_per_rank) {
  const Program& program = trial.program;
  std::string text =
      DescribeSetUp(trial) +
      absl::StrFormat(
          "counters %d, departures %d, inspected %d, heartbeats late by %s, real segments %d\n",
          program.most_peer_counters, program.most_departures, program.inspected,
          FormatDuration(program.heartbeat_delay), program.real_segment_size != nullptr);
  for (const DiagnosedJob& job : Analyse(trial)) text += DescribeDiagnosis(job);
  for (int rank = 0; rank < trial.program.ranks() && steps_per_rank > 0; ++rank) {
    text += DescribeRank(trial, rank, steps_per_rank);
  }
  return text;
}

}  // namespace ncclspy::accuracy
