#pragma once

#include <vector>

#include "collector/analysis/options.h"
#include "collector/model/diagnosis.h"
#include "collector/model/evidence.h"

namespace ncclspy {

Diagnosis Diagnose(const Job& job, const DiagnosisOptions& options);

// Joins the evidence into jobs and diagnoses each attempt of each. The newest comes first.
std::vector<DiagnosedJob> DiagnoseJobs(Evidence evidence, const DiagnosisOptions& options = {});

}  // namespace ncclspy
