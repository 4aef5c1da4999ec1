#include <gtest/gtest.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

// Each step is an all-to-all and an all-reduce. Rank 1 writes the all-to-all out.
void IssueHalfSteps(JobScript& job, int rank, int half_steps) {
  for (int half = 0; half < half_steps; ++half) {
    if (half % 2 == 1) {
      job.AllReduce({rank}, 20);
    } else if (rank != 1) {
      job.Collective(Op::kAllToAll, {rank}, 10, 64);
    } else {
      for (const int peer : job.everyone) {
        for (const Op op : {Op::kSend, Op::kRecv}) job.Transfer(rank, op, peer, 12, 64);
      }
    }
  }
}

// Hosts run ahead of their GPUs, and a live job's ranks are read one after another.
TEST(ExpandToTransfers, TheTwoFormsPairWhicheverRankIsAhead) {
  constexpr int kPositions = 8;
  for (int positions = 0; positions < kPositions * kPositions * kPositions; ++positions) {
    JobScript job(3);
    for (int rank = 0, rest = positions; rank < 3; ++rank, rest /= kPositions)
      IssueHalfSteps(job, rank, rest % kPositions);
    const Verdict verdict = job.Judge();
    EXPECT_STREQ(Name(verdict.kind), "healthy") << std::oct << positions << verdict.summary;
  }
}

}  // namespace
}  // namespace ncclspy
