#include <array>
#include <thread>

#include "tests/interpose/recording.h"

namespace ncclspy::test {
namespace {

constexpr CallState kTaken = CallState::kAccepted;

TEST(Calls, EveryCollectiveIsRecordedOnceWithItsArguments) {
  ncclComm_t comm = Solo();
  float in[16] = {};
  float out[16];
  SIM_CHECK(ncclAllReduce(in, out, 1, ncclFloat32, ncclMax, comm, nullptr));
  SIM_CHECK(ncclBcast(in, 2, ncclInt32, 0, comm, nullptr));
  SIM_CHECK(ncclBroadcast(in, out, 3, ncclInt8, 0, comm, nullptr));
  SIM_CHECK(ncclReduce(in, out, 4, ncclFloat16, ncclProd, 0, comm, nullptr));
  SIM_CHECK(ncclAllGather(in, out, 5, ncclFloat32, comm, nullptr));
  SIM_CHECK(ncclReduceScatter(in, out, 6, ncclFloat32, ncclAvg, comm, nullptr));
  SIM_CHECK(ncclAlltoAll(in, out, 7, ncclFloat32, comm, nullptr));
  SIM_CHECK(ncclGather(in, out, 8, ncclFloat32, 0, comm, nullptr));
  SIM_CHECK(ncclScatter(in, out, 9, ncclFloat32, 0, comm, nullptr));
  SIM_CHECK(ncclReduceConfig(in, out, 10, ncclFloat32, ncclMin, 0, comm, nullptr, nullptr));
  SIM_CHECK(cudaDeviceSynchronize());

  using enum Op;
  using Numbers = std::vector<uint64_t>;
  using Bytes = std::vector<uint8_t>;
  const std::vector<Call> calls = Recording().DataCalls();
  EXPECT_EQ(Column(calls, &Call::op),
            (std::vector{kAllReduce, kBroadcast, kBroadcast, kReduce, kAllGather, kReduceScatter,
                         kAllToAll, kGather, kScatter, kReduce}));
  EXPECT_EQ(Column(calls, &Call::index), (Numbers{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}));
  EXPECT_EQ(Column(calls, &Call::count), Column(calls, &Call::index));
  EXPECT_EQ(Column(calls, &Call::dtype), (Bytes{7, 2, 0, 6, 7, 7, 7, 7, 7, 7}));
  EXPECT_EQ(Column(calls, &Call::reduction), (Bytes{2, 255, 255, 1, 255, 4, 255, 255, 255, 3}));
  EXPECT_EQ(Column(calls, &Call::peer), (std::vector{-1, 0, 0, 0, -1, -1, -1, 0, 0, 0}));
  EXPECT_EQ(Column(calls, &Call::state), std::vector(10, kTaken));
}

TEST(Calls, OneSidedAndManagementCallsTakeNoIndex) {
  ncclComm_t comm = Solo();
  static float buffer[1024];
  ncclWindow_t window = nullptr;
  ncclWaitSignalDesc_t wait = {.opCnt = 2};
  SIM_CHECK(ncclCommWindowRegister(comm, buffer, sizeof(buffer), &window, NCCL_WIN_COLL_SYMMETRIC));
  SIM_CHECK(ncclPutSignal(buffer, 3, ncclFloat32, 0, window, 64, 0, 0, 0, comm, nullptr));
  SIM_CHECK(ncclSignal(0, 0, 0, 0, comm, nullptr));
  SIM_CHECK(ncclWaitSignal(1, &wait, comm, nullptr));
  SIM_CHECK(cudaDeviceSynchronize());
  SIM_CHECK(ncclCommWindowDeregister(comm, window));
  SIM_CHECK(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
  SIM_CHECK(ncclCommResume(comm));
  SIM_CHECK(ncclCommRevoke(comm, 0));
  SIM_CHECK(ncclCommAbort(comm));

  using enum Op;
  const Recording recording;
  EXPECT_EQ(Column(recording.Calls(), &Call::op),
            (std::vector{kInit, kWindowRegister, kPutSignal, kSignal, kWaitSignal,
                         kWindowDeregister, kSuspend, kResume, kRevoke, kAbort}));
  EXPECT_EQ(Column(recording.Calls(), &Call::index), std::vector<uint64_t>(10, 0));
  EXPECT_EQ(recording.Communicators()[0].flags, kRevoked);
}

TEST(Calls, CustomReductionsAreAllEqual) {
  ncclComm_t comm = Solo();
  float value = 2;
  ncclRedOp_t custom;
  SIM_CHECK(ncclRedOpCreatePreMulSum(&custom, &value, ncclFloat32, ncclScalarHostImmediate, comm));
  SIM_CHECK(ncclAllReduce(&value, &value, 1, ncclFloat32, custom, comm, nullptr));
  SIM_CHECK(cudaDeviceSynchronize());
  EXPECT_EQ(value, 4);
  EXPECT_EQ(Recording().DataCalls().at(0).reduction, kCustomReduction);
}

TEST(Calls, ZeroCountRejectedAndNullCallsTakeNoIndex) {
  ncclComm_t comm = Solo();
  float value = 0;
  SIM_CHECK(Sum(comm));
  SIM_CHECK(Sum(comm, 0));
  EXPECT_EQ(ncclBcast(&value, 1, ncclFloat32, 5, comm, nullptr), ncclInvalidArgument);
  EXPECT_EQ(Sum(nullptr), ncclInvalidArgument);
  SIM_CHECK(ncclCommAbort(nullptr));
  SIM_CHECK(Sum(comm));

  const Recording recording;
  const std::vector<Call> calls = recording.DataCalls();
  EXPECT_EQ(Column(calls, &Call::state), (std::vector{kTaken, kTaken, CallState::kFailed, kTaken}));
  EXPECT_EQ(Column(calls, &Call::index), (std::vector<uint64_t>{1, 0, 2, 2}));
  EXPECT_EQ(calls[1].flags, kZeroCount);
  EXPECT_EQ(recording.SequenceOf(1).issued, 2);
  EXPECT_EQ(recording.process().losses[kCallsOnUnknownHandle], 0);
  const auto errors = recording.Slots<Error>(SectionKind::kErrors);
  ASSERT_EQ(errors.size(), 2);
  EXPECT_EQ(errors[0].op, Op::kBroadcast);
  EXPECT_THAT(errors[0].text, HasSubstr("invalid root 5"));
}

TEST(Calls, TheEarliestAndLatestErrorsAreKept) {
  ncclComm_t comm = Solo();
  float value = 0;
  for (int root = 100; root < 200; ++root) ncclBcast(&value, 1, ncclFloat32, root, comm, nullptr);
  std::string texts;
  for (const Error& error : Recording().Slots<Error>(SectionKind::kErrors)) texts += error.text;
  EXPECT_THAT(texts, HasSubstr("root 100"));
  EXPECT_THAT(texts, HasSubstr("root 199"));
  EXPECT_GT(Recording().process().losses[kErrorsDropped], 0);
}

TEST(Groups, IndicesAreProvisionalUntilTheOutermostEnd) {
  ncclComm_t comm = Solo();
  const Recording recording;
  ncclGroupStart();
  ncclGroupStart();
  SIM_CHECK(Sum(comm));
  ncclGroupEnd();
  SIM_CHECK(Sum(comm));
  EXPECT_EQ(Column(recording.DataCalls(), &Call::state), std::vector(2, CallState::kInGroup));
  EXPECT_EQ(recording.SequenceOf(1).issued, 2);
  EXPECT_EQ(recording.SequenceOf(1).accepted, 0);
  SIM_CHECK(ncclGroupEnd());
  SIM_CHECK(Sum(comm));

  const std::vector<Call> calls = recording.DataCalls();
  EXPECT_EQ(Column(calls, &Call::state), std::vector(3, kTaken));
  EXPECT_EQ(Column(calls, &Call::group), (std::vector<uint32_t>{1, 1, 0}));
  EXPECT_EQ(recording.SequenceOf(1).accepted, 3);
}

TEST(Groups, SimulatedAndFailedGroupsGiveTheirIndicesBack) {
  ncclComm_t comm = Solo();
  float value = 0;
  ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
  ncclGroupStart();
  Sum(comm);
  SIM_CHECK(ncclGroupSimulateEnd(&estimate));
  ncclGroupStart();
  Sum(comm);
  ncclBcast(&value, 1, ncclFloat32, 5, comm, nullptr);
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
  EXPECT_NE(ncclGroupEnd(), ncclSuccess);
  SIM_CHECK(Sum(comm, 7));

  using enum CallState;
  const Recording recording;
  EXPECT_EQ(Column(recording.DataCalls(), &Call::state),
            (std::vector{kDiscarded, kFailed, kFailed, kTaken}));
  EXPECT_EQ(recording.DecodeCounts(recording.SequenceOf(1)), std::vector<uint64_t>{7});
  EXPECT_EQ(recording.SequenceOf(1).issued, 1);
}

TEST(Groups, ACallThatBlocksIsVisibleWithItsIndex) {
  std::array<ncclComm_t, 2> comms;
  SIM_CHECK(ncclCommInitAll(comms.data(), 2, nullptr));
  const Recording recording;
  int sent = 5;
  std::thread sender([&] {
    ncclGroupStart();
    ncclSend(&sent, 1, ncclInt32, 1, comms[0], nullptr);
    SIM_CHECK(ncclGroupEnd());
  });
  WaitUntil(
      [&] { return Column(recording.PinnedCalls(), &Call::op) == std::vector{Op::kGroupEnd}; });
  EXPECT_EQ(recording.DataCalls().at(0).index, 1);
  EXPECT_EQ(recording.SequenceOf(1, Direction::kSend, 1).issued, 1);
  EXPECT_EQ(recording.SequenceOf(1, Direction::kSend, 1).accepted, 0);

  int received = 0;
  SIM_CHECK(cudaSetDevice(1));
  SIM_CHECK(ncclRecv(&received, 4, ncclInt8, 0, comms[1], nullptr));
  sender.join();
  SIM_CHECK(cudaDeviceSynchronize());
  EXPECT_EQ(received, 5);
  EXPECT_TRUE(recording.PinnedCalls().empty());
  EXPECT_EQ(recording.SequenceOf(1, Direction::kSend, 1).latest[1].hash[kArguments],
            recording.SequenceOf(2, Direction::kRecv, 0).latest[1].hash[kArguments]);
  EXPECT_NE(recording.DataCalls()[0].thread, recording.DataCalls()[1].thread);
}

TEST(Groups, AnOverlongGroupIsStillCounted) {
  UseFreeCalls();
  ncclComm_t comm = Solo();
  ncclGroupStart();
  for (int i = 0; i < 70'000; ++i) Sum(comm);
  ncclGroupEnd();
  EXPECT_EQ(Recording().SequenceOf(1).accepted, 70'000);
  EXPECT_GT(Recording().process().losses[kGroupsOverflowed], 0);
}

TEST(Calls, BusyTrafficEvictsNeitherQuietCommunicatorsNorCollectives) {
  UseFreeCalls();
  ncclComm_t quiet = Solo();
  ncclComm_t busy = Solo();
  Sum(quiet, 11);
  for (int i = 0; i < 50'000; ++i) Sum(busy);
  for (int i = 0; i < 50'000; ++i) ncclSend(&i, 0, ncclInt32, 0, busy, nullptr);

  const Recording recording;
  const std::vector<Call> calls = recording.DataCalls();
  ASSERT_EQ(calls.size(), 1 + 2048 + 2048);
  EXPECT_EQ(calls[0].count, 11);
  for (size_t i = 0; i < 4096; ++i) ASSERT_EQ(calls[1 + i].index, 50'000 - 2047 + i % 2048);
  uint64_t counted = 0;
  for (const SiteCount& site : recording.Slots<SiteCount>(SectionKind::kSiteCounts)) {
    if (site.communicator == 2) counted += site.calls;
  }
  EXPECT_EQ(counted, 1 + 100'000);
}

// Threads that drive them would slow each other down.
TEST(Calls, SiteCountsOfTwoCommunicatorsShareNoCacheLine) {
  UseFreeCalls();
  for (ncclComm_t comm : {Solo(), Solo()}) {
    Sum(comm);
    Sum(comm);
  }
  const Recording recording;
  const auto* slots = recording.Array<SiteCount>(SectionKind::kSiteCounts);
  std::vector<uint32_t> owners(10);
  for (size_t i = 0; i < owners.size(); ++i) owners[i] = slots[i].communicator;
  // Each has the site that made it, and two more.
  EXPECT_THAT(owners, ElementsAre(1, 1, 2, 2, 1, 0, 2, 0, 0, 0));
}

TEST(Calls, StreamsAreNumbered) {
  ncclComm_t comm = Solo();
  cudaStream_t side;
  SIM_CHECK(cudaStreamCreate(&side));
  for (cudaStream_t stream : {cudaStream_t{}, side, cudaStreamLegacy, cudaStreamPerThread})
    Sum(comm, 1, stream);
  std::thread([&] { Sum(comm, 1, cudaStreamPerThread); }).join();
  EXPECT_EQ(Column(Recording().DataCalls(), &Call::stream), (std::vector<uint16_t>{1, 2, 1, 3, 4}));
}

TEST(Calls, TimesFollowTheMonotonicClock) {
  UseFreeCalls();
  ncclComm_t comm = Solo();
  const Recording recording;
  const Call& latest = recording.Array<Thread>(SectionKind::kThreads)->call;
  const auto now = [] { return std::chrono::steady_clock::now().time_since_epoch().count(); };
  constexpr int64_t kTolerance = 100'000;
  for (const int64_t end = now() + 100'000'000; now() < end;) {
    const int64_t before = now();
    Sum(comm);
    ASSERT_GE(static_cast<int64_t>(latest.entered), before - kTolerance);
    ASSERT_LE(static_cast<int64_t>(latest.returned), now() + kTolerance);
  }
}

}  // namespace
}  // namespace ncclspy::test
