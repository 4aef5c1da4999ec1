#pragma once

#include <string>

#include "collector/model/diagnosis.h"

namespace ncclspy {

bool NamesACulprit(const Event& event, const Verdict& verdict);

// Adds the exception or the kill that came first to the reasons for a fault.
void QuoteLog(const Job& job, Verdict& verdict);

// For a job that was not recorded, ends the next step with how to record it.
void AdviseRecording(const Job& job, Verdict& verdict);

// The job's first logged error, with its remedy where it has one. Empty if there is none.
std::string DescribeFirstError(const Job& job);

}  // namespace ncclspy
