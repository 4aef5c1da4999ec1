#pragma once

#include <span>
#include <string>
#include <string_view>

#include "collector/model/call_path.h"
#include "collector/model/diagnosis.h"
#include "collector/report/tallies.h"

// Wording that the formats share. It holds the job's own text, so each format must escape it.
namespace ncclspy {

// "job 4711, restart 1, 16 ranks on 2 hosts".
std::string DescribeJob(const Job& job);

// "host a, pid 107, GPU 0", and how it ended if it has.
std::string DescribeProcess(const Job& job, int rank);

// "sleeping, 0% CPU, no I/O".
std::string DescribeActivity(const Inspection& inspection);

// "4 child processes", "thread pin_memory".
std::string DescribeThreads(const CurrentStack& current);

// DescribeSite, or nothing without a stack.
std::string DescribeSiteOf(const StackRef& stack);

// A demangled name without "(anonymous namespace)::".
std::string TidyFunction(const std::string& function);

// `File "train.py", line 263, in save`, or "libfoo.so+0x1a2b in Step()".
std::string DescribeFrame(const Frame& frame);

// "world", or "tp and 511 like it".
std::string DescribeCommunicators(const Job& job, const CommunicatorTally& tally);

// "rank 1 waits for rank 0", "ranks 0-3 wait for ranks that were not seen".
std::string DescribeWait(const Wait& wait, size_t most_ranges);

// `AllReduce #7 on "world"`.
std::string DescribeWaitedCall(const Job& job, const Wait& wait);

// A side's call, the one that it waits in instead, or that it has none.
std::string DescribeSideCall(const DiagnosedJob& diagnosed, const Side& side);

// Where the sides' calls came from, shown from where their stacks part. A side without a call gets
// the site of its last one.
PartingPaths DescribeSidePaths(const Verdict& verdict, std::span<const Side> sides, size_t columns);

// "both sides" or "all sides".
const char* NameAllSides(size_t count);

// "2.28.3".
std::string FormatNcclVersion(int version);

// "2026-01-31 14:05:09 UTC".
std::string FormatUnixTime(Nanos unix_time);

// "train.log:120", or nothing for a finding that no log shows.
std::string DescribeLogPlace(const Finding& finding);

// The verdict's own next step, or else its code's fix.
std::string NextStep(const Verdict& verdict);
std::string NextStep(const Slowdown& slowdown);

const char* Name(RunState state);  // "sleeping"

}  // namespace ncclspy
