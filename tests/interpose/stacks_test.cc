// A cached native stack must always equal a fresh unwind.
#include <execinfo.h>
#include <link.h>
#include <sys/mman.h>

#include <memory>
#include <random>

#include "interpose/stacks/native_cache.h"
#include "tests/interpose/other_nccl.h"
#include "tests/interpose/stacks/shapes.h"

namespace ncclspy::test {
namespace {

using preload::FrameState;
using preload::NativeStack;

// Static, so that the leaf's own frame is small and overwrites little of what earlier stacks left.
struct CacheTrial {
  std::unique_ptr<preload::NativeCache> cache = std::make_unique<preload::NativeCache>();
  NativeStack stack = {};
  int hits = 0;
  int wrong = 0;
};
CacheTrial trial;

void CompareWithCache(const FrameState& caller) {
  const preload::NativeIdentity* cached = trial.cache->Find(caller);
  preload::Unwind(caller, &trial.stack);
  uint64_t fresh = trial.stack.truncated();
  for (uint32_t i = 0; i < trial.stack.kept(); ++i)
    fresh = Mix(fresh, trial.stack.frames[i].return_address);
  if (cached == nullptr) trial.cache->Remember(trial.stack, {.site = fresh});
  trial.hits += cached != nullptr;
  trial.wrong += cached != nullptr && cached->site != fresh;
}

// Runs the chains in turn. Returns how many the cache recognised.
int CountHits(const std::vector<std::vector<Link>>& chains) {
  trial = {};
  for (const std::vector<Link>& links : chains) CallThrough(links, CompareWithCache);
  EXPECT_EQ(trial.wrong, 0);
  return trial.hits;
}

std::vector<std::vector<Link>> Twice(std::vector<std::vector<Link>> chains) {
  const auto once = chains;
  chains.insert(chains.end(), once.begin(), once.end());
  return chains;
}

TEST(NativeCache, DifferentCallersAtTheSameDepthAreToldApart) {
  std::vector<std::vector<Link>> chains;
  for (int number = 0; number < 256; ++number) {
    chains.emplace_back();
    for (int digit = 0; digit < 4; ++digit)
      chains.back().push_back({static_cast<Shape>(number >> 2 * digit & 3)});
  }
  EXPECT_EQ(CountHits(Twice(chains)), 256);
}

// Moving the frames between two allocas leaves the innermost frame where it was, and can leave the
// old return addresses untouched inside the allocated memory.
TEST(NativeCache, StaleReturnAddressesUnderAllocaDoNotMatch) {
  using enum Shape;
  for (const Shape inner : {kAllocaA, kRealigned}) {
    for (const Shape below : {kPlainA, kSavesAll}) {
      std::vector<std::vector<Link>> chains;
      for (uint8_t units = 96; units > 0; units -= 8) {
        const Shape between = units % 16 == 0 ? kPlainA : kPlainB;
        chains.push_back(
            {{kAllocaB, units}, {between}, {inner, static_cast<uint8_t>(96 - units)}, {below}});
      }
      EXPECT_EQ(CountHits(Twice(chains)), 12);
    }
  }
}

TEST(NativeCache, RecursionIsToldApartAtEveryDepth) {
  std::vector<std::vector<Link>> chains;
  chains.reserve(120);
  for (size_t depth = 0; depth < 120; ++depth) chains.emplace_back(depth);
  EXPECT_EQ(CountHits(Twice(chains)), 120);
}

TEST(NativeCache, AHandlersStackIsTheSameWhateverItInterrupted) {
  using enum Shape;
  EXPECT_EQ(CountHits({{{kPlainA}, {kSignal}, {kPlainB}}, {{kPlainC}, {kSignal}, {kPlainB}}}), 1);
}

TEST(NativeCache, RandomStacksNeverMatchWronglyAsTheCacheFillsAndEmpties) {
  std::mt19937 random(1);
  std::vector<std::vector<Link>> chains(8000);
  for (std::vector<Link>& links : chains) {
    links.resize(1 + random() % 4);
    for (Link& link : links)
      link = {static_cast<Shape>(random() % 9), static_cast<uint8_t>(random() % 3 * 4)};
  }
  EXPECT_GT(CountHits(chains), 1000);
}

// As in a coroutine's first frame: what lies where its caller's registers would be is never used.
[[gnu::noinline]] void CallBelowJunk(const OtherNccl& other, uintptr_t frame_pointer,
                                     uintptr_t return_address) {
  auto* record = static_cast<volatile uintptr_t*>(__builtin_frame_address(0));
  const uintptr_t real[] = {record[0], record[1]};
  record[0] = frame_pointer;
  record[1] = return_address;
  other.Broadcast();
  record[0] = real[0];
  record[1] = real[1];
}

TEST(Stacks, AJunkReturnAddressEndsTheStack) {
  const OtherNccl other;
  for (const uintptr_t junk : {0x1UL, 0xdeadbeefUL, 0xabababababababab, ~0UL}) {
    CallBelowJunk(other, junk, junk);
    const Recording recording;
    EXPECT_THAT(recording.NativeFramesOf(recording.DataCalls().back().stack), SizeIs(2));
  }
}

// Above a greenlet's first frame lie stale words of other greenlets, which often point into code.
TEST(Stacks, StaleWordsAboveACoroutineHarmNothing) {
  constexpr int kCalls = 5000;
  const OtherNccl other;
  std::mt19937_64 random(1);
  const auto here = reinterpret_cast<uintptr_t>(&random);
  const uintptr_t code[] = {reinterpret_cast<uintptr_t>(&CallThrough),
                            reinterpret_cast<uintptr_t>(&CountHits),
                            reinterpret_cast<uintptr_t>(&sigaction)};
  for (int i = 0; i < kCalls; ++i) {
    const uintptr_t frame_pointers[] = {0, random(), here + random() % 100'000 * 8, here - 4096};
    CallBelowJunk(other, frame_pointers[random() % 4], code[i % 3] - 8192 + random() % 16384);
  }
  EXPECT_EQ(Recording().SequenceOf(1).accepted, kCalls);
}

// A coroutine's stack, directly below other memory. Its frames are made up, with real addresses.
class StackBelowABuffer : public testing::Test {
 protected:
  static constexpr size_t kWords = 64 * 1024;

  StackBelowABuffer() {
    CallThrough({{Shape::kLarge}, {Shape::kPlainA}}, CompareWithCache);
    code_ = {trial.stack.frames[0].return_address, trial.stack.frames[1].return_address};
  }

  void FreeBuffer() { mprotect(buffer_, kWords * sizeof(uintptr_t), PROT_NONE); }

  FrameState FrameAt(size_t words_below_buffer) const {
    return {code_[0], reinterpret_cast<uintptr_t>(buffer_ - words_below_buffer), 0};
  }

  std::vector<uintptr_t> code_;
  uintptr_t* stack_ =
      static_cast<uintptr_t*>(mmap(nullptr, 2 * kWords * sizeof(uintptr_t), PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  uintptr_t* buffer_ = stack_ + kWords;
};

TEST_F(StackBelowABuffer, IsRecognisedAfterTheBufferIsFreed) {
  std::fill_n(buffer_, kWords, 0xabababababababab);
  CompareWithCache(FrameAt(0));
  FreeBuffer();
  CompareWithCache(FrameAt(0));
  EXPECT_EQ(std::pair(trial.hits, trial.wrong), std::pair(1, 0));
}

TEST_F(StackBelowABuffer, HasNoFrameThatReachesIntoIt) {
  FreeBuffer();
  for (const uintptr_t address : code_) {
    std::fill_n(stack_, kWords, address);
    for (size_t words = 2; words < 64; words += 2) {
      trial = {};
      CompareWithCache(FrameAt(words));
      EXPECT_LE(trial.stack.frames[trial.stack.size - 1].stack_pointer, FrameAt(0).stack_pointer);
    }
    EXPECT_GT(trial.stack.size, 2);
  }
}

TEST(Stacks, TheSegmentHoldsWhatBacktraceSees) {
  static const OtherNccl other;
  static std::vector<void*> expected;
  for (const Shape shape : {Shape::kPlainA, Shape::kAllocaA, Shape::kRealigned, Shape::kPlainA,
                            Shape::kAllocaA, Shape::kRealigned}) {
    CallThrough({{shape, 3}, {Shape::kSavesAll}}, [](const FrameState&) {
      expected.resize(200);
      expected.resize(backtrace(expected.data(), 200));
      other.broadcast(nullptr, nullptr, 1, ncclInt8, 0, other.comm, nullptr);
    });
    const Recording recording;
    const auto frames = recording.NativeFramesOf(recording.DataCalls().back().stack);
    std::vector<uint64_t> offsets = Column(frames, &NativeFrame::offset);
    offsets.erase(offsets.begin());
    ASSERT_GT(offsets.size(), 8);
    ASSERT_GT(expected.size(), offsets.size());
    for (size_t i = 0; i < offsets.size(); ++i) {
      void* address = expected[expected.size() - offsets.size() + i];
      Dl_info symbol;
      void* module = nullptr;
      dladdr1(address, &symbol, &module, RTLD_DL_LINKMAP);
      EXPECT_EQ(offsets[i],
                reinterpret_cast<uintptr_t>(address) - static_cast<link_map*>(module)->l_addr);
    }
    const Module& program = recording.Array<Module>(SectionKind::kModules)[frames[0].module];
    EXPECT_STREQ(recording.Array<char>(SectionKind::kStrings) + program.path,
                 recording.process().program);
    EXPECT_NE(program.build_id_size, 0);
  }
}

}  // namespace
}  // namespace ncclspy::test
