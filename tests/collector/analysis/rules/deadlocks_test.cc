#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

TEST(Deadlock, InTheFirstStepRanksInTheSameRoleShowWhoStrayed) {
  for (const int culprit : {0, 1}) {
    JobScript job(4);
    for (const auto& [name, members] : {std::pair("0", Ranks{0, 1}), {"2", Ranks{2, 3}}}) {
      const std::string first = std::string("first") + name;
      const std::string second = std::string("second") + name;
      job.Group(first, members);
      job.Group(second, members);
      for (const int rank : members) {
        if (rank != culprit) job.AllReduce({rank}, 1, 1, first);
        job.AllReduce({rank}, 2, 1, second);
        if (rank == culprit) job.AllReduce({rank}, 1, 1, first);
      }
    }
    job.Wait(20);
    ExpectVerdict(job.Judge(), Kind::kDeadlock, {culprit});
  }
}

TEST(Deadlock, TwoRanksInTheFirstStepAreNoWitnessesAgainstEachOther) {
  JobScript job(2);
  job.Group("second", job.everyone);
  job.AllReduce({0}, 1);
  job.AllReduce(job.everyone, 2, 1, "second");
  job.AllReduce({1}, 1);
  job.Wait(20);
  ExpectVerdict(job.Judge(), Kind::kDeadlock, {});
}

TEST(Deadlock, TheRankThatWentPastAnEvaluationIsTheCulpritAndNotTheOneInIt) {
  for (const int culprit : {0, 1}) {
    JobScript job(2);
    job.Group("data", job.everyone);
    for (int step = 1; step <= 14; ++step) {
      job.AllReduce(job.everyone, 10, 1000, "data");
      if (step % 7 == 0) job.AllReduce(step == 7 ? job.everyone : Ranks{1 - culprit}, 40);
    }
    job.AllReduce({culprit}, 10, 1000, "data");
    job.Wait(20);
    ExpectVerdict(job.Judge(), Kind::kDeadlock, {culprit});
  }
}

}  // namespace
}  // namespace ncclspy
