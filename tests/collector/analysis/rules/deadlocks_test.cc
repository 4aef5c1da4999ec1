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

// Pairs of ranks, each with two communicators that have a stream of their own, and one more rank.
class Pairs : public JobScript {
 public:
  explicit Pairs(int pairs) : JobScript(2 * pairs + 1) {
    for (int pair = 0; pair < pairs; ++pair) {
      for (const int stream : {1, 2}) Group(IdOf(pair, stream), {2 * pair, 2 * pair + 1});
    }
  }

  void Step(int pair, bool second_rank_swaps) {
    for (const int rank : {2 * pair, 2 * pair + 1}) {
      const int first = second_rank_swaps && rank % 2 == 1 ? 2 : 1;
      for (const int stream : {first, 3 - first}) {
        AllReduce({rank}, stream, 1, IdOf(pair, stream));
        at(rank).calls.Edit().back().stream = stream;
      }
    }
  }

 private:
  static std::string IdOf(int pair, int stream) {
    return std::to_string(pair) + "." + std::to_string(stream);
  }
};

TEST(Deadlock, IsFoundHoweverManyHarmlessCyclesCameBeforeIt) {
  for (const int pairs : {3, 100}) {
    Pairs job(pairs);
    for (int step = 1; step <= 6; ++step) {
      for (int pair = 0; pair < pairs; ++pair) job.Step(pair, pair < pairs - 1 || step == 6);
    }
    const Nanos stopped = job.now;
    job.Wait(20);
    for (const int rank : {2 * pairs - 2, 2 * pairs - 1}) {
      Membership& polled = job.at(rank).memberships[1 + rank % 2];
      polled.polls_began = stopped;
      polled.last_poll = job.now;
    }
    ExpectVerdict(job.Judge(), Kind::kDeadlock, {});
  }
}

TEST(Deadlock, PossibleCyclesThatWereNotExaminedAreAGap) {
  for (const int pairs : {16, 17}) {
    Pairs job(pairs);
    for (int pair = 0; pair < pairs; ++pair) job.Step(pair, true);
    job.AllReduce({2 * pairs}, 3);
    job.Wait(20);
    EXPECT_EQ(::testing::Value(JobScript::DiagnosisOf(job.Sample()), HasGap("possible deadlocks")),
              pairs > 16);
  }
}

}  // namespace
}  // namespace ncclspy
