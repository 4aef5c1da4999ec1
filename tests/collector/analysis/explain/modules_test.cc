#include "tests/collector/analysis/explain/training_script.h"

namespace ncclspy {
namespace {

class FsdpModules : public testing::Test {
 protected:
  FsdpModules() {
    job_.stacks_of_lines[5] = PythonStack(
        {Own(5), Installed("torch/distributed/fsdp/_fsdp_collectives.py", "foreach_reduce")});
    for (int step = 0; step < 6; ++step) Reduce(job_.everyone, {"a", "b", "c", "head"});
  }

  // All but the head have one size.
  void Reduce(const Ranks& ranks, const std::vector<std::string>& modules) {
    for (const std::string& module : modules) {
      for (const int rank : ranks) {
        Training& training = job_.at(rank).training.Edit();
        training.module_turns.push_back(
            {job_.now + 1, static_cast<uint32_t>(training.module_names.size()), 1});
        training.module_names.push_back(module);
      }
      job_.AllReduce(ranks, 5, module == "head" ? 9 : 4);
    }
  }

  TrainingScript job_{3};
};

TEST_F(FsdpModules, OneThatWasLeftOutIsNamedThoughEqualSizesHidItAtFirst) {
  Reduce({0, 2}, {"a", "b", "c", "head"});
  Reduce({1}, {"b", "c", "head"});
  const Verdict verdict = job_.JudgeHang();
  EXPECT_THAT(verdict.summary,
              testing::StartsWith("Rank 1 did not reduce the gradients of module a, unlike"));
  EXPECT_THAT(verdict, HasReason("The modules first differ at #25"));
  EXPECT_EQ(verdict.first_divergence.value_or(Divergence{}).sides.at(0).module, "head");
  EXPECT_EQ(verdict.advice, "conditional_module");
}

TEST_F(FsdpModules, SoIsOneThatRanOnOneRankAlone) {
  Reduce({0, 2}, {"a", "b", "c", "head"});
  Reduce({1}, {"a", "vision", "b", "c", "head"});
  EXPECT_THAT(job_.JudgeHang().summary,
              testing::StartsWith("Rank 1 reduced the gradients of module vision, unlike"));
}

TEST_F(FsdpModules, NoneIsNamedWhenARankBeginsItsForwardPassAgain) {
  const Stack forward = job_.stacks_of_lines[5];
  Stack backward = GradientBucketFrom(6);
  backward.python.insert(backward.python.begin(), forward.python.front());
  const auto run_backward = [&](const Ranks& ranks) {
    job_.BeginBackward(ranks);
    job_.stacks_of_lines[5] = backward;
    Reduce(ranks, {"head", "c", "b", "a"});
    job_.stacks_of_lines[5] = forward;
  };
  for (int step = 0; step < 5; ++step) {
    run_backward(job_.everyone);
    job_.OptimizerStep(job_.everyone);
    Reduce(job_.everyone, {"a", "b", "c", "head"});
  }
  run_backward({0, 2});
  Reduce({1}, {"a", "b", "c", "head"});
  const Verdict verdict = job_.JudgeHang();
  EXPECT_EQ(verdict.advice, "skipped_backward") << verdict.summary;
}

TEST_F(FsdpModules, ACallOfTheUsersOwnHasNoneAndTheShiftThatItBringsNamesNone) {
  job_.AllReduce({1}, 30, 2);
  Reduce({1}, {"a", "b"});
  Reduce({0, 2}, {"a", "b", "c"});
  const Verdict verdict = job_.JudgeHang();
  EXPECT_EQ(verdict.first_divergence.value_or(Divergence{}).sides.at(0).module, "");
  EXPECT_THAT(verdict.summary, testing::Not(testing::HasSubstr("module")));
}

}  // namespace
}  // namespace ncclspy
