// Steps and their times. A sleep takes at least as long as it was asked to, so only lower bounds
// are checked.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <latch>
#include <thread>

#include "tests/interpose/libraries/small_torch.h"
#include "tests/interpose/recording.h"

namespace ncclspy::test {
namespace {

constexpr uint64_t kNap = 5'000'000;

void Nap() { usleep(kNap / 1000); }

// The GPU takes four naps, of which the host waits for most unless the machine is busy.
void WaitForSlowGpu(const std::function<cudaError_t()>& wait) {
  SIM_CHECK(cudaLaunchHostFunc(nullptr, [](void*) { usleep(4 * kNap / 1000); }, nullptr));
  SIM_CHECK(wait());
}

std::vector<StepTimes> TimedSteps(SectionKind kind, TimedBy timed_by) {
  auto steps = Recording().Slots<StepTimes>(kind);
  std::erase_if(steps, [&](const StepTimes& step) { return step.timed_by != timed_by; });
  std::ranges::sort(steps, {}, &StepTimes::first);
  return steps;
}

// The records once the heartbeat thread has written the last that it will. The reading that finds
// that one may have copied others before they were written, so they are read again.
std::vector<StepTimes> FinalSteps(SectionKind kind, TimedBy timed_by,
                                  const std::function<bool(const StepTimes&)>& is_last) {
  WaitUntil([&] { return std::ranges::any_of(TimedSteps(kind, timed_by), is_last); });
  return TimedSteps(kind, timed_by);
}

std::vector<StepTimes> StepsThrough(uint64_t last, TimedBy timed_by = TimedBy::kHost) {
  return FinalSteps(SectionKind::kSteps, timed_by,
                    [&](const StepTimes& step) { return step.first >= last; });
}

uint64_t LongestWaitOf(const std::vector<StepTimes>& steps) {
  return std::ranges::max(Column(steps, &StepTimes::wait));
}

void TakeSteps(int count, const std::function<void()>& after_call) {
  static ncclComm_t comm = Solo();
  for (int step = 0; step < count; ++step) {
    SIM_CHECK(Sum(comm));
    after_call();
  }
}

TEST(Timing, ASitesCallsBetweenTwoWaitsAreOneStep) {
  ncclComm_t comm = Solo();
  SIM_CHECK(cudaDeviceSynchronize());
  for (int step = 1; step <= 6; ++step) {
    Nap();
    for (int bucket = 0; bucket < 3; ++bucket) SIM_CHECK(Sum(comm, 10));
    SIM_CHECK(cudaStreamSynchronize(nullptr));
  }
  const std::vector<StepTimes> steps = StepsThrough(5);
  EXPECT_THAT(Column(steps, &StepTimes::first), ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(Column(steps, &StepTimes::elements), testing::Each(30));
  EXPECT_THAT(Column(steps, &StepTimes::longest_work), testing::Each(testing::Ge(kNap)));
  EXPECT_THAT(Column(steps, &StepTimes::has_waited), testing::Each(1));
}

TEST(Timing, EachWayToWaitForTheGpuIsAWait) {
  int from = 7;
  int to = 0;
  cudaEvent_t event;
  const std::function<cudaError_t()> ways[] = {
      [] { return cudaDeviceSynchronize(); }, [] { return cudaStreamSynchronize(nullptr); },
      [&] { return cudaMemcpy(&to, &from, sizeof to, cudaMemcpyDeviceToHost); },
      [&] {
        SIM_CHECK(cudaEventCreate(&event) || cudaEventRecord(event, nullptr));
        return cudaEventSynchronize(event);
      }};
  constexpr int kEach = 8;
  size_t step = 0;
  TakeSteps(4 * kEach, [&] { WaitForSlowGpu(ways[step++ / kEach]); });
  EXPECT_EQ(to, from);
  std::vector<uint64_t> longest(4);
  for (const StepTimes& times : StepsThrough(4 * kEach - 1)) {
    uint64_t& of_way = longest[(times.first - 1) / kEach];
    of_way = std::max(of_way, times.wait);
  }
  EXPECT_THAT(longest, testing::Each(testing::Ge(kNap)));
}

TEST(Timing, AThreadThatMakesNoCallsDoesNotWaitForTheJob) {
  TakeSteps(8, [] { std::thread(WaitForSlowGpu, cudaDeviceSynchronize).join(); });
  EXPECT_THAT(Column(StepsThrough(7), &StepTimes::has_waited), testing::Each(0));
}

TEST(Timing, ButAutogradsDoes) {
  dlopen(SMALL_TORCH, RTLD_NOW | RTLD_LOCAL);
  TakeSteps(8, [] {
    std::thread([] {
      torch::autograd::Engine().thread_init(0, nullptr, true);
      WaitForSlowGpu(cudaDeviceSynchronize);
    }).join();
  });
  EXPECT_GE(LongestWaitOf(StepsThrough(7)), kNap);
  EXPECT_EQ(Recording().process().losses[kThreadsUntimed], 0);
}

TEST(Timing, OptimizerStepsReplaceWhatWasCountedBefore) {
  dlopen(SMALL_TORCH, RTLD_NOW | RTLD_LOCAL);
  TakeSteps(20, [] {});
  StepsThrough(19);
  int call = 0;
  TakeSteps(12, [&] {
    torch::autograd::Engine().execute({}, {}, false, false, false, {}, false);
    if (++call % 3 == 0)
      torch::autograd::profiler::record_function_enter_new("Optimizer.step#", {});
  });
  const auto steps = FinalSteps(SectionKind::kSteps, TimedBy::kHost, [](const StepTimes& step) {
    return step.counted_by == CountedBy::kOptimizerSteps && step.first == 3;
  });
  EXPECT_THAT(Column(steps, &StepTimes::first), ElementsAre(2, 3));
  EXPECT_THAT(Column(steps, &StepTimes::elements), ElementsAre(3, 3));
}

// Nothing lies between these events, so their times alone could not keep them in order.
TEST(Timing, ACallRightAfterAnOptimizerStepBelongsToTheNextStep) {
  UseFreeCalls();
  dlopen(SMALL_TORCH, RTLD_NOW | RTLD_LOCAL);
  ncclComm_t comm = Solo();
  const std::string label = "Optimizer.step#";
  constexpr int kSteps = 250;
  for (int step = 1; step <= kSteps; ++step) {
    usleep(100);
    torch::autograd::Engine().execute({}, {}, false, false, false, {}, false);
    SIM_CHECK(Sum(comm));
    torch::autograd::profiler::record_function_enter_new(label, {});
    SIM_CHECK(Sum(comm));
  }
  EXPECT_THAT(Column(StepsThrough(kSteps), &StepTimes::elements),
              testing::AllOf(SizeIs(kSteps - 1), testing::Each(2)));
}

TEST(Timing, WindowsHoldEveryStepOfALongRunInTheSameRoom) {
  UseFreeCalls();
  constexpr int kBatch = 1000;  // Fewer than a queue holds.
  for (int batch = 1; batch <= 10; ++batch) {
    TakeSteps(kBatch, [] {});
    StepsThrough(batch * kBatch - 1);
  }
  const auto windows = FinalSteps(
      SectionKind::kStepWindows, TimedBy::kHost,
      [](const StepTimes& window) { return window.first + window.steps == 10 * kBatch; });
  EXPECT_THAT(TimedSteps(SectionKind::kSteps, TimedBy::kHost), SizeIs(256));
  EXPECT_THAT(windows, SizeIs(40));
  for (size_t i = 1; i < windows.size(); ++i) {
    EXPECT_EQ(windows[i].first, 256 * i);
    EXPECT_EQ(windows[i - 1].first + windows[i - 1].steps, windows[i].first);
    EXPECT_EQ(windows[i].elements, windows[i].steps);
  }
}

TEST(Timing, GpuProgressTimesTheGpu) {
  setenv("NCCLSPY_GPU_PROGRESS", "1", 1);
  TakeSteps(10, [] { WaitForSlowGpu(cudaDeviceSynchronize); });
  // What the host waits for here is work to the GPU.
  uint64_t work = 0;
  for (const StepTimes& step : StepsThrough(9, TimedBy::kGpu)) work += step.work;
  EXPECT_GE(work, kNap);
}

TEST(Timing, TooManyThreadsAreALoss) {
  UseFreeCalls();
  constexpr int kThreads = 9;
  ncclComm_t comm = Solo();
  std::latch have_called(kThreads);
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&] {
      SIM_CHECK(Sum(comm));
      have_called.arrive_and_wait();
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_GE(Recording().process().losses[kThreadsUntimed], 1);
  EXPECT_THAT(Recording().DataCalls(), SizeIs(kThreads));
}

bool IsMainThreadAsleep() {
  std::string id;
  std::string name;
  char state = 0;
  std::ifstream("/proc/self/task/" + std::to_string(getpid()) + "/stat") >> id >> name >> state;
  return state == 'S';
}

TEST(Timing, ACallFromASignalHandlerThatInterruptsAWaitIsRecorded) {
  static ncclComm_t comm = Solo();
  static ncclComm_t other = Solo();
  static std::latch handled(1);
  static const pthread_t waiting = pthread_self();
  SIM_CHECK(Sum(comm));
  std::signal(SIGUSR1, [](int) {
    ncclCommFinalize(other);
    handled.count_down();
  });
  const auto interrupt = [](void*) {
    usleep(100'000);
    WaitUntil(IsMainThreadAsleep);  // Until then it may hold a lock that the handler needs.
    pthread_kill(waiting, SIGUSR1);
    handled.wait();
  };
  cudaStream_t stream;
  SIM_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  SIM_CHECK(cudaLaunchHostFunc(stream, interrupt, nullptr));
  SIM_CHECK(cudaStreamSynchronize(stream));
  EXPECT_EQ(Recording().Calls().back().op, Op::kFinalize);
}

}  // namespace
}  // namespace ncclspy::test
