#include <gmock/gmock.h>

#include "collector/analysis/blame/recent_calls.h"
#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

TEST(RecentCalls, EndWhereARingHasLostCallsUnlessItIsLeftOut) {
  JobScript job(2);
  job.Group("busy", job.everyone);
  for (int step = 0; step < 4; ++step) {
    job.AllReduce({0}, 1);
    job.AllReduce({0}, 2, 1, "busy");
  }
  std::erase_if(job.at(0).calls.Edit(),
                [](const Call& c) { return c.membership == 1 && c.index < 3; });
  EXPECT_EQ(RecentCallsOf(job.at(0), 100).size(), 3U);
  EXPECT_EQ(RecentCallsOf(job.at(0), 100, [](int membership) { return membership == 0; }).size(),
            4U);
}

}  // namespace
}  // namespace ncclspy
