#pragma once

#include <vector>

#include "collector/model/job.h"

namespace ncclspy {

// Whether the dumps were written during this job, which was joined from segments.
bool AreDumpsOf(const Job& job, const std::vector<Process>& dumps);

// How many of the logged processes have the pid of the job's process of their rank. It is -1 where
// the log is of another job, by its size or by every pid.
int CountSharedPids(const Job& job, const std::vector<Process>& logged);

// Gives each of the job's processes the facets that a less detailed source shows of its rank, and
// adds the ranks that only that source shows. The job must then be joined anew.
//
// Sources number calls differently, so their communicators stay apart. With segments of ranks 0-7
// and dumps of ranks 0-15, rank 0 is in NCCL's "world" with 7 others and in PyTorch's with 15.
void MergeSource(std::vector<Process> more, Job& job);

}  // namespace ncclspy
