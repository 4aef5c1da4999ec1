#pragma once

#include <optional>
#include <string>

#include "collector/model/diagnosis.h"
#include "collector/model/job.h"

namespace ncclspy {

// The verdict that the job's events give, where they explain more than `from_calls` does.
std::optional<Verdict> ReportedVerdict(const Job& job, const Verdict& from_calls);

// The earliest exception that the job is not known to have outlived, or null.
const Event* FirstCaughtException(const Job& job);

// The earliest error that can explain a failure, preferring those that say most. May be null.
const Event* FirstReportedCause(const Job& job);

// "rank 3 raised ValueError: bad batch (job.log:12)"
std::string DescribeEvent(const Event& event);

}  // namespace ncclspy
