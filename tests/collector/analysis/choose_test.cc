#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

TEST(Choose, AnIndependentAbsenceIsAFindingBesideAMismatch) {
  JobScript job(5);
  job.Group("a", {0, 1, 2});
  job.Group("b", {3, 4});
  job.AllReduce({0, 1}, 1, 5, "a");
  job.AllReduce({2}, 1, 6, "a");
  job.AllReduce({3}, 2, 1, "b");
  job.Wait(20);
  const Diagnosis diagnosis = JobScript::DiagnosisOf(job.Sample());
  ExpectVerdict(diagnosis.verdict, Kind::kMismatch, {2});
  ASSERT_EQ(diagnosis.findings.size(), 2U);
  EXPECT_EQ(diagnosis.findings[1].code, Code::kRankMissing);
  EXPECT_EQ(diagnosis.findings[1].ranks, Ranks{4});
}

}  // namespace
}  // namespace ncclspy
