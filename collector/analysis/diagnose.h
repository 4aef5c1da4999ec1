#pragma once

#include "collector/analysis/options.h"
#include "collector/model/diagnosis.h"

namespace ncclspy {

Diagnosis Diagnose(const Job& job, const DiagnosisOptions& options);

}  // namespace ncclspy
