#pragma once

#include "collector/model/diagnosis.h"
#include "collector/model/job.h"

namespace ncclspy {

// Weighs the job's events against a diagnosis made from its calls: adds their findings, quotes the
// exception or kill that came first, and replaces the verdict where they show an earlier cause.
void AddReportedCauses(const Job& job, Diagnosis& diagnosis);

}  // namespace ncclspy
