// A call that a thread makes within another, or after it has left another without returning.
#include <sys/time.h>

#include <csetjmp>
#include <csignal>

#include "tests/interpose/other_nccl.h"
#include "tests/interpose/stacks/shapes.h"

namespace ncclspy::test {
namespace {

const OtherNccl& Nccl() {
  static const OtherNccl other;
  return other;
}

void CallInner() {
  Nccl().RunDuringCalls(nullptr);
  Nccl().Broadcast(2);
}

// The inner call may have interrupted the preload itself, so it is only passed on.
void ExpectOnlyOuterCall(void (*during_call)()) {
  Nccl().RunDuringCalls(during_call);
  Nccl().Broadcast(1);
  const Recording recording;
  EXPECT_THAT(Column(recording.DataCalls(), &Call::state), ElementsAre(CallState::kAccepted));
  EXPECT_THAT(recording.DecodeCounts(recording.SequenceOf(1)), ElementsAre(1));
}

void Handle(int signal, void (*handler)(int), int flags) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = flags;
  sigaction(signal, &action, nullptr);
}

TEST(Nesting, ASignalHandlersCallLeavesTheInterruptedOneStanding) {
  Handle(SIGUSR1, [](int) { CallInner(); }, 0);
  ExpectOnlyOuterCall([] { raise(SIGUSR1); });
}

TEST(Nesting, SoDoesOneOnASignalStackAboveIt) {
  char above[256 << 10];
  const stack_t stack = {.ss_sp = above, .ss_size = sizeof(above)};
  stack_t before;
  ASSERT_EQ(sigaltstack(&stack, &before), 0);
  Handle(SIGUSR1, [](int) { CallInner(); }, SA_ONSTACK);
  ExpectOnlyOuterCall([] { raise(SIGUSR1); });
  sigaltstack(&before, nullptr);
}

TEST(Nesting, SoDoesOneFromDeeperThanAStackIsWalked) {
  ExpectOnlyOuterCall(
      [] { CallThrough(std::vector<Link>(200), [](const preload::FrameState&) { CallInner(); }); });
}

TEST(Nesting, AHandlerMayInterruptThePreloadAnywhere) {
  static volatile sig_atomic_t handled = 0;
  Nccl().Broadcast();
  Handle(SIGPROF, [](int) { handled = handled + (Nccl().Broadcast() == ncclSuccess); }, 0);
  itimerval timer = {.it_interval = {.tv_usec = 1000}, .it_value = {.tv_usec = 1000}};
  setitimer(ITIMER_PROF, &timer, nullptr);
  uint64_t calls = 1;
  for (; handled < 100; ++calls) Nccl().Broadcast();
  timer = {};
  setitimer(ITIMER_PROF, &timer, nullptr);
  EXPECT_GE(Recording().SequenceOf(1).accepted, calls);
}

TEST(Nesting, RecordingGoesOnAtAnyDepthAfterAJumpOutOfACall) {
  static sigjmp_buf outside;
  static const auto call = [](const preload::FrameState&) { Nccl().Broadcast(); };
  static const std::vector<Link> left(10);
  for (const size_t depth : {0, 10, 30, 200}) {
    Nccl().RunDuringCalls([] { siglongjmp(outside, 1); });
    if (sigsetjmp(outside, 0) == 0) CallThrough(left, call);
    Nccl().RunDuringCalls(nullptr);
    CallThrough(std::vector<Link>(depth), call);
  }
  EXPECT_EQ(Recording().SequenceOf(1).accepted, 4);
}

}  // namespace
}  // namespace ncclspy::test
