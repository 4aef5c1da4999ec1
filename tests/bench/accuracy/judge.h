#pragma once

#include <string_view>
#include <vector>

#include "collector/model/diagnosis.h"
#include "collector/model/evidence.h"
#include "tests/bench/accuracy/trial.h"

namespace ncclspy::accuracy {

// How the analysis did on one trial.
struct Score {
  bool exact = false;       // It named the culprits and nobody else, with a fault's verdict if any.
  bool right_kind = false;  // Its verdict is one of Truth::kinds.
  bool right_call = false;  // Its first divergence is the injected one. See Truth::first_index.
  bool innocent_as_certain = false;
  bool innocent_as_likely = false;  // With any confidence below `certain`.
  bool false_alarm = false;         // A healthy job got a fault's verdict or an error finding.
  bool named_pausing_rank = false;  // As `likely`, in a checkpoint longer than --stall-after.
  std::string_view tie_breaker;
  bool changed_by_renumbering = false;
  bool changed_by_reordering = false;
};

// With ranks numbered as they were generated.
Evidence Observe(const Trial& trial);

// Joins and diagnoses the trial's evidence, with ranks as they were generated.
std::vector<DiagnosedJob> Analyse(const Trial& trial);

Score Judge(const Trial& trial);

// The same without the named tie-breaker, and without renumbering or reordering.
Score JudgeWithout(const Trial& trial, std::string_view tie_breaker);

}  // namespace ncclspy::accuracy
