#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "collector/analysis/diagnose.h"
#include "collector/model/diagnosis.h"
#include "collector/model/evidence.h"

namespace ncclspy {

struct JobChoice {
  std::string id;  // A job's id or the start of one. Empty for the newest job.
  bool all = false;
};

struct ChosenJobs {
  std::vector<DiagnosedJob> reported;  // Never empty.
  std::vector<DiagnosedJob> others;    // To list with their verdicts.
};

// Picks what to report from DiagnoseJobs' result. Of a restarted job that is its latest attempt
// with a fault, if any has one. Fails when there is no such job.
absl::StatusOr<ChosenJobs> ChooseJobs(std::vector<DiagnosedJob> jobs, const JobChoice& choice);

// kExitFault if any of the verdicts is a fault, else kExitNoFault.
int ExitStatusOf(const std::vector<DiagnosedJob>& jobs);

// Says that this node has no segments, with the likely reasons.
std::string ExplainNoSegments();

}  // namespace ncclspy
