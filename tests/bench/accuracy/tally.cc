#include "tests/bench/accuracy/tally.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace ncclspy::accuracy {
namespace {

bool IsDecidableFault(const Truth& truth) {
  return truth.fault != Fault::kNone && truth.doubt == Doubt::kNone;
}

}  // namespace

void Tally::Count(Row& row, const Trial& trial, const Score& score) {
  ++row.jobs;
  row.exact_of_all += score.exact;
  row.pausing += score.named_pausing_rank;
  row.innocent_as_certain += score.innocent_as_certain;
  row.innocent_as_likely += score.innocent_as_likely;
  row.false_alarms += score.false_alarm;
  row.unstable += score.changed_by_renumbering || score.changed_by_reordering;
  if (!IsDecidableFault(trial.truth)) return;
  ++row.decidable;
  row.exact += score.exact;
  row.right_kind += score.right_kind;
  if (trial.truth.first_index == 0) return;
  ++row.located;
  row.right_call += score.right_call;
}

void Tally::Add(const Trial& trial, const Score& score) {
  const Truth& truth = trial.truth;
  const bool healthy = truth.fault == Fault::kNone;
  Count(healthy ? healthy_ : faulty_, trial, score);
  Count(healthy ? healthy_by_moment_[absl::StrCat(
                      Name(trial.moment), trial.in_long_pause ? ", in a long checkpoint" : "")]
                : by_fault_[truth.fault],
        trial, score);
  if (!truth.culprits.empty()) Count(with_culprit_, trial, score);
  if (trial.program.real_segment_size != nullptr)
    Count(healthy ? healthy_real_ : real_, trial, score);
  unprovoked_alarms_ += score.false_alarm && !trial.in_long_pause;
  if (truth.doubt != Doubt::kNone) ++doubts_[truth.doubt];

  const auto note = [&](bool missed, const char* what) {
    if (missed) misses_[absl::StrCat(what, ", ", Name(truth.fault))].push_back(trial.seed);
  };
  const bool exact = IsDecidableFault(truth) && score.exact;
  note(score.innocent_as_certain, "innocent rank as certain");
  note(score.innocent_as_likely, "innocent rank as likely");
  note(IsDecidableFault(truth) && !score.exact, "not the exact culprits");
  note(exact && !score.right_kind, "wrong kind");
  note(exact && truth.first_index != 0 && !score.right_call, "wrong call");
  note(score.false_alarm, "false alarm");
  note(score.changed_by_renumbering, "changed by renumbering");
  note(score.changed_by_reordering, "changed by reordering");
}

std::string Tally::Report(size_t seeds_per_line) const {
  std::string text =
      "| Fault | Jobs | Exact, of all | Decidable | Exact, of those | Right kind | Right call | "
      "Innocent as "
      "`certain` | Innocent as `likely` |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|\n";
  const auto add_fault = [&](const char* name, const Row& row) {
    absl::StrAppendFormat(&text, "| %s | %d | %.1f%% | %d | %d (%.1f%%) | %d | %s | %d | %d |\n",
                          name, row.jobs, 100.0 * row.exact_of_all / std::max(row.jobs, 1),
                          row.decidable, row.exact, 100.0 * row.exact / std::max(row.decidable, 1),
                          row.right_kind,
                          row.located == 0 ? "" : absl::StrCat(row.right_call, " of ", row.located),
                          row.innocent_as_certain, row.innocent_as_likely);
  };
  for (const auto& [fault, row] : by_fault_) {
    if (fault != Fault::kTransportStall) add_fault(Name(fault), row);
  }
  add_fault("**all with a culprit**", with_culprit_);
  if (by_fault_.contains(Fault::kTransportStall))
    add_fault("transport stall, where exact is to name nobody",
              by_fault_.at(Fault::kTransportStall));
  add_fault("**all**", faulty_);
  add_fault("of those, through real segments", real_);

  text += "\n| Undecidable, because | Jobs |\n|---|--:|\n";
  for (const auto& [doubt, jobs] : doubts_) {
    absl::StrAppendFormat(&text, "| %s | %d |\n", Explain(doubt), jobs);
  }

  text +=
      "\n| Healthy jobs, sampled | Jobs | The rank in the checkpoint as `missing`, `likely` | "
      "Other alarms | Innocent as `certain` |\n|---|--:|--:|--:|--:|\n";
  const auto add_healthy = [&](const std::string& name, const Row& row) {
    absl::StrAppendFormat(&text, "| %s | %d | %d | %d | %d |\n", name, row.jobs, row.pausing,
                          row.false_alarms, row.innocent_as_certain);
  };
  for (const auto& [moment, row] : healthy_by_moment_) add_healthy(moment, row);
  add_healthy("**all**", healthy_);
  add_healthy("of those, through real segments", healthy_real_);

  absl::StrAppendFormat(&text,
                        "\nRenumbering ranks or reordering inputs changed %d of %d verdicts.\n",
                        faulty_.unstable + healthy_.unstable, faulty_.jobs + healthy_.jobs);

  if (!misses_.empty()) text += "\nMisses (see one with --seed N --explain):\n";
  for (const auto& [what, seeds] : misses_) {
    const auto shown = seeds.begin() + std::min(seeds.size(), seeds_per_line);
    absl::StrAppendFormat(&text, "- %s: %d, seeds %s%s\n", what, seeds.size(),
                          absl::StrJoin(seeds.begin(), shown, " "),
                          shown == seeds.end() ? "" : " ...");
  }
  return text;
}

std::string Tally::Shortfalls(int innocent_per_mille) const {
  std::string text;
  const auto require = [&](bool met, const std::string& what) {
    if (!met) absl::StrAppend(&text, "Missed: ", what, ".\n");
  };
  require(100 * with_culprit_.exact >= 99 * with_culprit_.decidable,
          "exact culprits in 99% of decidable jobs");
  require(faulty_.innocent_as_certain + healthy_.innocent_as_certain == 0,
          "never an innocent rank as certain");
  require(1000 * faulty_.innocent_as_likely < innocent_per_mille * faulty_.jobs,
          absl::StrCat("an innocent rank as likely in under ", innocent_per_mille,
                       " of 1,000 faulty jobs"));
  require(unprovoked_alarms_ == 0, "no alarm about a healthy job outside a long checkpoint");
  require(faulty_.unstable + healthy_.unstable == 0,
          "no verdict changed by renumbering ranks or reordering inputs");
  return text;
}

}  // namespace ncclspy::accuracy
