#include "tests/collector/analysis/explain/training_script.h"

namespace ncclspy {
namespace {

using testing::EndsWith;
using testing::Not;

Verdict WhenRankOneLeaves(TrainingScript& job) {
  job.AllReduce({1}, 30, 5);
  job.Backward({0, 2});
  return job.JudgeHang();
}

TEST(Steps, AreTheOptimizersEvenWhereGradientsAccumulate) {
  TrainingScript job(3);
  job.Steps(39, 4);
  for (int i = 0; i < 3; ++i) job.BeginBackward({0, 2});
  const Verdict verdict = WhenRankOneLeaves(job);
  EXPECT_THAT(verdict.summary, EndsWith(", after step 39; the others were in step 40."));
  EXPECT_THAT(verdict,
              HasReason("rank 1 had begun 156 backward passes, and ranks 0, 2 had begun 160"));
  EXPECT_THAT(verdict, HasReason("Steps are the optimizer steps"));
}

TEST(Steps, AreThoseAtTheDivergenceAndNotWhereHostsHaveRunAheadTo) {
  TrainingScript job(3);
  job.Steps(5);
  job.AllReduce({1}, 30, 5);
  job.AllReduce({0, 2}, 40, 6);
  job.Steps(3);
  EXPECT_THAT(job.JudgeHang().summary, EndsWith(", after step 5."));
}

TEST(Steps, TheNextBeginsWithItsForwardPassAndNotWithAnEvaluation) {
  const Frame module = Installed("torch/nn/modules/module.py", "Module._call_impl");
  for (const int line : {5, 30}) {
    TrainingScript job(3);
    for (int step = 0; step < 5; ++step) {
      job.CallThrough(job.everyone, 5, {module});
      job.Steps(1);
    }
    job.CallThrough({0, 2}, line, {module});
    job.CallThrough({1}, line, {module}, 8);
    EXPECT_THAT(job.JudgeHang().summary, EndsWith(line == 5 ? ", in step 6." : ", after step 5."));
  }
}

TEST(Steps, AreLeftOutWhenThePassesAreNoLongerOnRecord) {
  TrainingScript job(3);
  job.Steps(5);
  job.AllReduce({1}, 30, 5);
  job.AllReduce({0, 2}, 40, 6);
  job.Steps(3);
  for (const int rank : job.everyone) {
    auto& passes = job.at(rank).training.Edit().passes;
    passes.erase(passes.begin(), passes.end() - 2);
  }
  const Verdict verdict = job.JudgeHang();
  EXPECT_FALSE(verdict.step);
  EXPECT_THAT(verdict, Not(HasReason("backward pass")));
}

TEST(Steps, AreLeftOutWhenTheRanksOfOneSideDisagree) {
  TrainingScript job(3);
  job.BeginBackward({0});
  job.OptimizerStep({0});
  job.Steps(5);
  EXPECT_FALSE(WhenRankOneLeaves(job).step);
}

TEST(Steps, WithoutAnOptimizerArePassesUnlessThoseLookLikeMicrobatches) {
  for (const bool communicates : {true, false}) {
    TrainingScript job(3);
    for (int i = 0; i < 5; ++i)
      communicates ? job.Backward(job.everyone) : job.BeginBackward(job.everyone);
    const std::optional<Step> expected = Step{6, false, Step::kBackwardPasses};
    EXPECT_EQ(WhenRankOneLeaves(job).step, communicates ? expected : std::nullopt);
  }
}

TEST(Steps, WithoutPyTorchAreRoundsOfCallsIfThoseNeitherNestNorBreak) {
  const auto step_after = [](auto train) {
    JobScript job(3);
    job.AllReduce(job.everyone, 1, 3);
    train(job);
    job.AllReduce({1}, 30, 5);
    job.AllReduce({0, 2}, 10, 1000);
    job.Wait(60);
    return job.Judge().step;
  };
  EXPECT_EQ(step_after([](JobScript& job) { job.Train(9); }),
            (Step{10, false, Step::kRoundsOfCalls, 2}));
  EXPECT_FALSE(step_after([](JobScript& job) { job.Train(2); }));
  EXPECT_FALSE(step_after([](JobScript& job) {
    job.Train(9);
    job.AllReduce(job.everyone, 25);
    job.Train(9);
  }));
}

}  // namespace
}  // namespace ncclspy
