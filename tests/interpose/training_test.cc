// The hooks for PyTorch's training loop, on libraries/small_torch.cc. The stacks of autograd's
// threads need Python, and tests/frameworks has those.
#include <dlfcn.h>

#include <algorithm>
#include <stdexcept>
#include <thread>

#include "tests/interpose/libraries/small_torch.h"
#include "tests/interpose/recording.h"

namespace ncclspy::test {
namespace {

class Training : public testing::Test {
 protected:
  void Backward() { engine_.execute({}, {}, false, false, false, {}, false); }

  static void Label(const std::string& name) {
    EXPECT_EQ(torch::autograd::profiler::record_function_enter_new(name, {}).target, &name);
  }

  static std::vector<BackwardPass> Passes() {
    auto passes = Recording().Slots<BackwardPass>(SectionKind::kBackwardPasses);
    std::ranges::sort(passes, {}, &BackwardPass::number);
    return passes;
  }

  static std::vector<std::string> Modules() {
    const Recording recording;
    std::vector<std::string> names;
    for (const ModuleTurn& turn : recording.Slots<ModuleTurn>(SectionKind::kModuleTurns))
      names.emplace_back(recording.Array<char>(SectionKind::kStrings) + turn.name);
    return names;
  }

  WhileBlocked& during_backward_ = *static_cast<WhileBlocked*>(
      dlsym(dlopen(SMALL_TORCH, RTLD_NOW | RTLD_LOCAL), "small_torch_blocks"));
  torch::autograd::Engine engine_;
};

TEST_F(Training, AProcessThatDoesNotCommunicateGetsNoSegment) {
  Backward();
  Label("Optimizer.step#SGD.step");
  Label("FSDP::all_gather (head)");
  EXPECT_THAT(SegmentPaths(), IsEmpty());
}

TEST_F(Training, EveryArgumentOfABackwardPassGetsThrough) {
  Solo();
  using Edges = std::vector<torch::autograd::Edge>;
  for (const bool flag : {false, true}) {
    EXPECT_THAT(engine_.execute(Edges(2), {{}, {}, {}}, flag, !flag, flag, Edges(5), !flag),
                ElementsAre(2, 3, flag, !flag, flag, 5, !flag));
  }
  EXPECT_THAT(Passes(), SizeIs(2));
}

TEST_F(Training, AStepIsCountedOnceHoweverManyPassesAndOptimizersItHas) {
  Solo();
  Label("Optimizer.step#Adam.step");  // As DeepSpeed does to make the optimizer's state.
  for (int step = 0; step < 2; ++step) {
    Backward();
    Label("Optimizer.zero_grad#Adam.zero_grad");
    Backward();
    Label("Optimizer.step#Adam.step");
    Label("Optimizer.step#Muon.step");
  }
  EXPECT_THAT(Column(Passes(), &BackwardPass::steps_before), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(Column(Passes(), &BackwardPass::stepped),
              ElementsAre(0, testing::Gt(0), 0, testing::Gt(0)));
}

TEST_F(Training, APassWithinAnotherDoesNotCount) {
  Solo();
  int depth = 0;
  during_backward_ = [&] {
    if (++depth > 1) return;
    Backward();
    std::thread([&] {
      engine_.thread_init(0, nullptr, true);
      Backward();
    }).join();
  };
  Backward();
  EXPECT_EQ(depth, 3);
  EXPECT_THAT(Passes(), SizeIs(1));
}

TEST_F(Training, APassThatThrowsIsOver) {
  Solo();
  during_backward_ = [] { throw std::runtime_error("out of memory"); };
  EXPECT_THROW(Backward(), std::runtime_error);
  during_backward_ = [] {};
  Backward();
  EXPECT_THAT(Column(Passes(), &BackwardPass::number), ElementsAre(1, 2));
}

TEST_F(Training, TheLatestPassesAreKept) {
  Solo();
  for (int i = 0; i < 1000; ++i) Backward();
  const std::vector<BackwardPass> passes = Passes();
  ASSERT_THAT(passes, SizeIs(128));
  EXPECT_EQ(passes.front().number, 873);
}

TEST_F(Training, OnlyTheLabelsOfFsdpsCollectivesNameAModule) {
  Solo();
  Label("FSDP::all_gather");
  Label("FSDP::all_gather_copy_out (layers.0)");
  Label("FSDP::pre_forward (layers.0)");
  Label("FSDP::post_backward_reduce (layers.1) [pg=4]");
  Label("FSDP::all_gather (" + std::string(300, 'x'));
  EXPECT_THAT(Modules(), ElementsAre("<root>", "layers.1", std::string(255, 'x')));
}

TEST_F(Training, ItCanBeTurnedOff) {
  setenv("NCCLSPY_TORCH", "0", 1);
  Solo();
  Backward();
  EXPECT_THAT(Passes(), IsEmpty());
}

}  // namespace
}  // namespace ncclspy::test
