#include <set>

#include "collector/model/advice.h"
#include "tests/collector/analysis/explain/training_script.h"

namespace ncclspy {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

const Frame kSaveCheckpoint =
    Installed("deepspeed/runtime/engine.py", "DeepSpeedEngine.save_checkpoint");

class Advising : public testing::Test {
 protected:
  Advising() { job_.Steps(8); }

  Verdict Expect(const std::string& advice) {
    Verdict verdict = job_.JudgeHang();
    EXPECT_EQ(verdict.advice, advice) << verdict.summary;
    EXPECT_THAT(verdict.next_step, Not(HasSubstr("{")));
    return verdict;
  }

  TrainingScript job_{3};
};

TEST_F(Advising, AFunctionThatOneRankCalledAlone) {
  job_.CallThrough({0}, 30, {kSaveCheckpoint});
  job_.Backward({1, 2});
  EXPECT_THAT(Expect("save_on_every_rank").next_step,
              StartsWith("Call DeepSpeedEngine.save_checkpoint on every rank"));
}

TEST_F(Advising, AnEarlyEndIsOfferedOnlyWhileTheOthersAreInALoop) {
  TrainingScript after_loop = job_;
  job_.CallThrough({0}, 30, {kSaveCheckpoint});
  job_.Backward({1, 2});
  EXPECT_THAT(job_.JudgeHang().next_step, HasSubstr("rank 0 left the loop early"));
  after_loop.CallThrough({0}, 30, {kSaveCheckpoint});
  after_loop.AllReduce({1, 2}, 40);
  EXPECT_THAT(after_loop.JudgeHang().next_step, Not(HasSubstr("early")));
}

TEST_F(Advising, NotAFunctionOfTheUsersWithAFrameworksName) {
  job_.CallThrough({0}, 30, {{"save_checkpoint", "/job/trainer/trainer.py", 3}});
  job_.Backward({1, 2});
  Expect("lone_call");
}

TEST_F(Advising, ARankThatFinishesABackwardPassShort) {
  job_.Backward({0, 2});
  job_.at(1).liveness = Liveness::kExited;
  job_.at(1).last_alive = job_.now;
  EXPECT_THAT(Expect("finished_short"), HasReason("rank 1 had begun 8 backward passes"));
}

TEST(Advice, BetweenTwoRanksAtNewLinesNobodyIsBlamedButTheFixIsGiven) {
  TrainingScript job(2);
  job.Steps(8);
  const Frame forward = Installed("torch/nn/parallel/distributed.py", "forward");
  job.CallThrough({0}, 30, {forward}, 64);
  job.CallThrough({0}, 30, {forward}, 2);
  job.AllReduce({1}, 40);
  const Verdict verdict = job.JudgeHang();
  ExpectVerdict(verdict, Kind::kMismatch, {});
  EXPECT_THAT(verdict.next_step, StartsWith("Rank 0 ran the DDP model from train.py:30"));
}

TEST_F(Advising, AFunctionThatOneRankLeftOut) {
  job_.CallThrough({1, 2}, 30, {kSaveCheckpoint});
  job_.Backward({0});
  Expect("save_on_every_rank");
}

TEST_F(Advising, NotAFunctionThatAllAreIn) {
  job_.CallThrough({0}, 30, {kSaveCheckpoint, Collective("barrier")}, 1);
  job_.CallThrough({1, 2}, 31, {kSaveCheckpoint, Collective("all_gather_object")});
  EXPECT_NE(job_.JudgeHang().advice, "save_on_every_rank");
}

TEST_F(Advising, NotAFunctionThatTheFrameworkCalledByItself) {
  const auto loop = [](int line) { return Installed("transformers/trainer.py", "train", line); };
  job_.stacks_of_lines[30] =
      PythonStack({Own(5), loop(1), Installed("transformers/trainer.py", "evaluate")});
  job_.stacks_of_lines[31] = PythonStack({Own(5), loop(2)});
  job_.AllReduce({0}, 30, 2);
  job_.AllReduce({1, 2}, 31, 3);
  EXPECT_NE(job_.JudgeHang().advice, "evaluate_on_every_rank");
}

TEST_F(Advising, ARankThatGetsToTheEpochsEndTooSoon) {
  job_.AllReduce(job_.everyone, 30, 5);
  job_.Steps(7);
  job_.AllReduce({1}, 30, 5);
  job_.Backward({0, 2});
  const Verdict verdict = Expect("arrived_early");
  EXPECT_THAT(verdict.next_step, HasSubstr("DDP's join()"));
  EXPECT_THAT(verdict, Not(HasReason("new")));
}

TEST_F(Advising, JoinOnlyForAJobWithDdp) {
  for (const int rank : job_.everyone) {
    for (StackRef& stack : job_.at(rank).stacks.Edit())
      stack = std::make_shared<Stack>(Stack{stack->site, stack->python});
  }
  job_.AllReduce({1}, 30, 5);
  job_.Backward({0, 2});
  EXPECT_THAT(Expect("lone_call").next_step, testing::EndsWith("as many batches."));
}

TEST_F(Advising, ARankThatSkippedACallOfEveryStep) {
  job_.Backward(job_.everyone);
  job_.OptimizerStep(job_.everyone);
  job_.AllReduce({0, 2}, TrainingScript::kLogLine);
  job_.Backward({1});
  EXPECT_THAT(Expect("skipped_call").next_step, HasSubstr("without the call at train.py:20"));
}

TEST_F(Advising, ARankWithMoreBatches) {
  job_.AllReduce({0, 2}, 30);
  job_.Backward({1});
  Expect("went_on_training");
}

TEST_F(Advising, ABackwardPassThatReducedNothing) {
  job_.BeginBackward({1});
  job_.AllReduce({1}, TrainingScript::kLogLine);
  job_.Backward({0, 2});
  Expect("bucket_not_reduced");
}

TEST_F(Advising, OneLineWithDifferentSizes) {
  job_.AllReduce({1}, 30, 5);
  job_.AllReduce({0, 2}, 30, 6);
  Expect("shapes_differ");
}

TEST_F(Advising, WhatAMissingRankStandsIn) {
  job_.Backward({0, 2});
  const auto advice_in = [&](const std::string& file, const std::string& function) {
    job_.SeenIn({1}, file, function, 50);
    return job_.JudgeHang().advice;
  };
  EXPECT_EQ(advice_in("pdb.py", "Pdb.interaction"), "debugger");
  EXPECT_EQ(advice_in("pdb.py", "Pdb.run"), "stands_still");  // As under `python -m pdb`.
  EXPECT_EQ(advice_in("torch/utils/data/dataloader.py", "__next__"), "data_loader");
  EXPECT_EQ(advice_in("torch/serialization.py", "save"), "writing");
}

TEST(Advice, GroupingIsOnlyForTransfersThatCross) {
  constexpr uint64_t kTooLargeToBuffer = 1 << 30;
  JobScript transfers(2);
  transfers.Transfer(0, Op::kRecv, 1, 10, kTooLargeToBuffer);
  transfers.Transfer(1, Op::kRecv, 0, 10, kTooLargeToBuffer);
  transfers.Wait(60);
  EXPECT_EQ(transfers.Judge().advice, "crossing_transfers");

  JobScript collectives(2);
  collectives.Group("other", {0, 1});
  collectives.AllReduce({0}, 10);
  collectives.AllReduce({1}, 20, 1, "other");
  collectives.Wait(60);
  EXPECT_EQ(collectives.Judge().kind, Kind::kDeadlock);
  EXPECT_EQ(collectives.Judge().advice, "");
}

// The forward pass's all-reduce and the backward pass's are equal, as under tensor parallelism.
class TensorParallel : public testing::Test {
 protected:
  void Step(int layers) {
    for (int layer = 0; layer < layers; ++layer) job_.AllReduce(job_.everyone, 5, 1000);
    job_.Backward(job_.everyone);
  }

  Verdict WhenRankOneRunsOneMoreForwardCall(int layers) {
    for (int step = 0; step < 8; ++step) Step(layers);
    job_.AllReduce({1}, 5, 1000);
    for (int step = 0; step < 3; ++step) Step(layers);
    return job_.JudgeHang();
  }

  TrainingScript job_{3};
};

TEST_F(TensorParallel, AForwardPassTooManyIsABackwardPassTooFew) {
  const Verdict verdict = WhenRankOneRunsOneMoreForwardCall(1);
  EXPECT_EQ(verdict.code, Code::kCallSkipped);
  EXPECT_THAT(verdict.summary, StartsWith("Rank 1 skipped the backward pass at train.py:10"));
  EXPECT_EQ(verdict.advice, "skipped_backward");
}

TEST_F(TensorParallel, ALayerTooManyIsNot) {
  const Verdict verdict = WhenRankOneRunsOneMoreForwardCall(4);
  EXPECT_EQ(verdict.code, Code::kCallExtra);
  EXPECT_NE(verdict.advice, "skipped_backward");
}

TEST_F(TensorParallel, NorIsItWhereTheSizesDifferAtOnce) {
  for (int step = 0; step < 8; ++step) Step(4);
  for (int layer = 0; layer < 4; ++layer) job_.AllReduce(job_.everyone, 5, 1000);
  job_.AllReduce({1}, 5, 7);
  job_.Backward({0, 2});
  EXPECT_EQ(job_.JudgeHang().advice, "");
}

TEST(Advice, EveryNameIsUniqueAndEveryTextFitsTheReport) {
  std::set<std::string_view> names;
  for (const Advice& advice : AdviceCatalogue()) {
    EXPECT_TRUE(names.insert(advice.name).second) << advice.name;
    EXPECT_LE(advice.text.size(), 220) << advice.name;
    EXPECT_EQ(advice.marks.empty(), advice.trigger == Advice::kByName) << advice.name;
  }
}

}  // namespace
}  // namespace ncclspy
