#include "collector/model/call_path.h"

#include <gmock/gmock.h>

#include "tests/collector/analysis/frames.h"

namespace ncclspy {
namespace {

using testing::ElementsAre;

Frame InTrainer(const std::string& method, int line = 1) {
  return Installed("transformers/trainer.py", "Trainer." + method, line);
}

PartingPaths PartingOf(const Stack& a, const Stack& b, size_t columns = 90) {
  const Stack* stacks[] = {&a, &b};
  return DescribeParting(stacks, columns);
}

TEST(DescribeSite, NamesTheFunctionThatTheUserCalled) {
  EXPECT_EQ(DescribeSite(PythonStack(
                {Own(9, "save"), Installed("torch/utils/_contextlib.py", "a.<locals>.inner_fn"),
                 Installed("torch/distributed/tensor/_api.py", "DTensor.full_tensor"),
                 Installed("torch/_ops.py", "OpOverload.redispatch")})),
            "train.py:9 save > DTensor.full_tensor");
  EXPECT_EQ(DescribeSite(GradientBucketFrom(14)),
            "train.py:14 <module> > Tensor.backward > DDP gradient bucket");
}

TEST(DescribeSite, PointsIntoTheProgramWhereNoCodeIsTheUsers) {
  const Frame fit = Installed("lightning/trainer.py", "fit", 40);
  EXPECT_EQ(
      DescribeSite(PythonStack({{"<module>", "/v/bin/launch", 8}, fit, Collective("barrier")})),
      "trainer.py:40 fit > barrier");
  const Frame save = Installed("torch/distributed/checkpoint/state_dict_saver.py", "save", 7);
  for (const std::vector<Frame>& start :
       {std::vector<Frame>{{"run", "/usr/lib/python3.11/threading.py", 3}},
        {{"<module>", "<string>", 1},
         {"spawn_main", "/usr/lib/python3/multiprocessing/spawn.py"}}}) {
    std::vector<Frame> frames = start;
    frames.insert(frames.end(), {save, Collective("gather_object")});
    EXPECT_EQ(DescribeSite(PythonStack(frames)), "state_dict_saver.py:7 save > gather_object");
  }
}

TEST(DescribeSite, SaysWhenItsLineOnlyCameBeforeTheCall) {
  Stack stack = GradientBucketFrom(204);
  stack.python = {Own(204)};
  stack.python_is_earlier = true;
  EXPECT_EQ(DescribeSite(stack), "DDP gradient bucket, after train.py:204");
}

TEST(DescribeSite, KnowsAFrameworksCloneFromAFolderOfTheSameName) {
  const auto site = [](const std::string& script, const std::string& first,
                       const std::string& second) {
    return DescribeSite(PythonStack(
        {{"<module>", script, 3}, {"f", first, 4}, {"g", second, 5}, Collective("all_reduce")}));
  };
  EXPECT_EQ(site("/m/pretrain.py", "/m/megatron/core/layers.py", "/m/megatron/x.py"),
            "pretrain.py:3 <module> > f");
  EXPECT_EQ(site("/transformers/examples/run.py", "/transformers/src/transformers/trainer.py",
                 "/transformers/src/transformers/masking.py"),
            "run.py:3 <module> > f");
  EXPECT_EQ(site("/p/run.py", "/p/lightning/module.py", "/p/transformers/bert.py"),
            "bert.py:5 g > all_reduce");
  EXPECT_EQ(site("/deepspeed/run.py", "/deepspeed/runtime/a.py", "/deepspeed/comm/b.py"),
            "b.py:5 g > all_reduce");
}

TEST(DescribeParting, ShowsWhatEachSideDidAfterAFrameworkWentTwoWays) {
  const PartingPaths paths = PartingOf(
      PythonStack({Own(14), InTrainer("train"), InTrainer("loop", 1), InTrainer("finalize"),
                   Collective("all_gather")}),
      PythonStack({Own(14), InTrainer("train"), InTrainer("loop", 2), InTrainer("epoch"),
                   InTrainer("a"), InTrainer("b"), InTrainer("c"), Collective("barrier")}));
  EXPECT_EQ(paths.shared, "train.py:14 <module> > Trainer.train > loop");
  EXPECT_THAT(paths.own,
              ElementsAre("> Trainer.finalize", "> Trainer.epoch > a > b > ... > barrier"));
}

TEST(DescribeParting, GivesLinesWhereBothGoOnToOneFunction) {
  const auto from = [](int line) {
    return PythonStack({Own(14), InTrainer("train", line), InTrainer("gather")});
  };
  EXPECT_THAT(PartingOf(from(5), from(6)).own,
              ElementsAre("> trainer.py:5 Trainer.train > gather",
                          "> trainer.py:6 Trainer.train > gather"));
}

TEST(DescribeParting, BeginsAtTheUsersLinesThatDiffer) {
  const auto from = [](int line) {
    return PythonStack({Own(2), Own(line, "main"), Own(30, "reduce"), Collective("all_reduce")});
  };
  const PartingPaths paths = PartingOf(from(10), from(20));
  EXPECT_EQ(paths.shared, "");
  EXPECT_EQ(paths.own[1], "train.py:20 main > train.py:30 reduce > all_reduce");
  EXPECT_EQ(PartingOf(from(10), from(20), 40).own[1], "train.py:20 > line 30 > all_reduce");
}

TEST(DescribeParting, SaysEqualStacksOnceWhereverTheCodeIsInstalled) {
  Stack moved = GradientBucketFrom(7);
  for (Frame& frame : moved.python) frame.file = "/other" + frame.file;
  const PartingPaths paths = PartingOf(GradientBucketFrom(7), moved);
  EXPECT_EQ(paths.shared, "train.py:7 <module> > Tensor.backward > DDP gradient bucket");
  EXPECT_THAT(paths.own, ElementsAre("", ""));
}

TEST(DescribeSitesApart, AddsOnlyWhatTellsEqualLinesApart) {
  const auto under_train = [](int line, const std::string& method) {
    return PythonStack({Own(14), InTrainer("train"), InTrainer("outer"), InTrainer("epoch", line),
                        InTrainer(method), Collective("all_gather")});
  };
  const auto through_helper = [](int line) {
    return PythonStack({Own(line), Own(30, "mean"), Collective("all_reduce")});
  };
  const Stack stacks[] = {under_train(1, "step"), under_train(2, "evaluate"), through_helper(20),
                          through_helper(21), PythonStack({Own(40), Collective("barrier")})};
  const Stack* list[] = {stacks, stacks + 1, stacks + 2, stacks + 3, stacks + 4, nullptr};
  EXPECT_THAT(DescribeSitesApart(list, 80),
              ElementsAre("train.py:14 <module> > Trainer.train > ... > step",
                          "train.py:14 <module> > Trainer.train > ... > evaluate",
                          "train.py:20 <module> > train.py:30 mean > all_reduce",
                          "train.py:21 <module> > train.py:30 mean > all_reduce",
                          "train.py:40 <module> > barrier", ""));
}

}  // namespace
}  // namespace ncclspy
