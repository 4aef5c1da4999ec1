// The hooks for PyTorch's Gloo and store, on libraries/small_torch.cc. tests/torch has real ones.
#include <dlfcn.h>
#include <pthread.h>

#include <set>
#include <stdexcept>
#include <thread>

#include "tests/interpose/libraries/small_torch.h"
#include "tests/interpose/recording.h"

namespace ncclspy::test {
namespace {

using c10d::ProcessGroupGloo;
using std::chrono::milliseconds;

// The constructors bind to the preload, which finds the library that is loaded privately here.
struct SmallTorch {
  explicit SmallTorch(const char* path = SMALL_TORCH)
      : blocks(*static_cast<WhileBlocked*>(
            dlsym(dlopen(path, RTLD_NOW | RTLD_LOCAL), "small_torch_blocks"))),
        store(new c10d::TCPStore("host", {29500})) {}

  ProcessGroupGloo* NewGroup(const std::string& name = "0") const {
    ProcessGroupGloo::Options options = {"/default_pg/" + name + "//cpu//0/"};
    return new ProcessGroupGloo({store}, 1, 3, {&options});
  }

  WhileBlocked& blocks;
  c10d::Store* store;
  int64_t count = 5;
  ProcessGroupGloo::Tensors tensors = {{&count}};
};

void TimeOut() { throw std::runtime_error("timed out"); }

int GlooFlagsOfLastCall() {
  return Recording().Calls().back().flags & (kUnfinished | kFinished | kBroken);
}

std::vector<StoreWait> StoreWaits() {
  return Recording().Slots<StoreWait>(SectionKind::kStoreWaits);
}

// Returns whether every argument and result got through.
bool WorksAsUsual(SmallTorch& torch, ProcessGroupGloo& group) {
  const int64_t one = 1;
  const int64_t two = 2;
  at::Tensor out = {&one};
  at::Tensor in = {&two};
  std::vector<int64_t> out_counts = {3};
  std::vector<int64_t> in_counts = {4};
  c10d::Work* work = group.alltoall_base(out, in, out_counts, in_counts, {5}).target;
  c10d::Work* send = group.send(torch.tensors, 2, 0).target;
  return work->result == 12345 && work->wait({}) && send->wait(milliseconds(7)) &&
         !send->wait(milliseconds(8));
}

TEST(Torch, ALauncherThatUsesTheStoreGetsNoSegment) {
  const SmallTorch torch;
  torch.store->wait("/torchelastic/role_info/0");
  EXPECT_THAT(SegmentPaths(), IsEmpty());
}

TEST(Torch, ArgumentsResultsAndErrnoPassThrough) {
  SmallTorch torch;
  ProcessGroupGloo* group = torch.NewGroup();
  EXPECT_TRUE(WorksAsUsual(torch, *group));
  torch.blocks = [] { errno = errno == EDOM ? ERANGE : 0; };
  errno = EDOM;
  group->recv(torch.tensors, 0, 0).target->wait({});
  EXPECT_EQ(errno, ERANGE);
  EXPECT_THAT(Column(Recording().Calls(), &Call::op),
              ElementsAre(Op::kInit, Op::kAllToAll, Op::kSend, Op::kRecv));
}

TEST(Torch, AGroupIsACommunicatorFromBeforeItsMembersMeetUntilItsEnd) {
  const SmallTorch torch;
  std::vector<CommState> states;
  torch.blocks = [&] { states.push_back(Recording().Communicators().at(0).state); };
  ProcessGroupGloo* group = torch.NewGroup();
  const Communicator made = Recording().Communicators().at(0);
  delete group;
  EXPECT_THAT(states, ElementsAre(CommState::kCreating, CommState::kDestroying));
  EXPECT_EQ(std::tuple(made.state, made.flags, made.rank, made.size),
            std::tuple(CommState::kReady, kGloo, 1, 3));
  EXPECT_EQ(Recording().Communicators().at(0).state, CommState::kDestroyed);
  EXPECT_STREQ(Recording().process().rendezvous.address, "host:29500");
  EXPECT_THAT(StoreWaits(), IsEmpty());
}

TEST(Torch, GroupsDifferByNameByStoreAndWhenMadeAgain) {
  SmallTorch torch;
  for (const char* name : {"0", "1", "0"}) torch.NewGroup(name);
  torch.store = new c10d::TCPStore("host", {29501});
  torch.NewGroup("1");
  const std::vector<uint64_t> keys = Column(Recording().Communicators(), &Communicator::key);
  EXPECT_THAT(std::set(keys.begin(), keys.end()), SizeIs(4));
}

TEST(Torch, ACollectiveIsUnfinishedUntilAnotherThreadEndsIt) {
  SmallTorch torch;
  c10d::Work* work = torch.NewGroup()->broadcast(torch.tensors, {2}).target;
  const Call call = Recording().Calls().back();
  EXPECT_EQ(std::tuple(call.op, call.index, call.count, call.dtype, call.peer, call.flags),
            std::tuple(Op::kBroadcast, 1, 5, ncclFloat32, 2, kUnfinished));
  std::thread([&] { work->wait({}); }).join();
  EXPECT_EQ(GlooFlagsOfLastCall(), kFinished);
}

TEST(Torch, ACollectiveThatIsNotKnownIsCountedAllTheSame) {
  SmallTorch torch;
  ProcessGroupGloo* group = torch.NewGroup();
  group->collective_of_a_later_release();
  group->allreduce(torch.tensors, {});
  EXPECT_THAT(Column(Recording().Calls(), &Call::op),
              ElementsAre(Op::kInit, Op::kOtherCollective, Op::kAllReduce));
  EXPECT_EQ(Recording().Calls().back().index, 2);
}

TEST(Torch, ATransferIsUnfinishedOnlyWhileItIsWaitedFor) {
  SmallTorch torch;
  ProcessGroupGloo* group = torch.NewGroup();
  c10d::Work* work = group->recvAnysource(torch.tensors, 0).target;
  std::vector<int> flags = {GlooFlagsOfLastCall()};
  torch.blocks = [&] { flags.push_back(GlooFlagsOfLastCall()); };
  work->wait({});
  work->wait({});
  EXPECT_THAT(flags, ElementsAre(0, kUnfinished, kFinished));
  EXPECT_EQ(Recording().Communicators().at(0).flags, kGloo | kAnySource);
}

TEST(Torch, ExceptionsPassThroughAndCloseTheRecord) {
  SmallTorch torch;
  ProcessGroupGloo* group = torch.NewGroup();
  ProcessGroupGloo::Tensors none;
  EXPECT_THROW(group->allreduce(none, {}), std::invalid_argument);
  EXPECT_THROW(group->send(torch.tensors, 0, -1), std::invalid_argument);
  EXPECT_EQ(Recording().SequenceOf(1, Direction::kSend, 0).issued, 0);

  torch.blocks = TimeOut;
  EXPECT_THROW(group->allreduce(torch.tensors, {}).target->wait({}), std::runtime_error);
  EXPECT_EQ(GlooFlagsOfLastCall(), kBroken);
  EXPECT_EQ(Recording().Calls().back().index, 1);
  EXPECT_THROW(group->recv(torch.tensors, 0, 0).target->wait({}), std::runtime_error);
  EXPECT_EQ(GlooFlagsOfLastCall(), kBroken);
  EXPECT_THROW(torch.NewGroup("1"), std::runtime_error);
  EXPECT_EQ(Recording().Communicators().at(1).state, CommState::kFailed);
  EXPECT_THROW(torch.store->wait("/key"), std::runtime_error);
  EXPECT_EQ(StoreWaits().at(0).state, CallState::kFailed);

  torch.blocks = [] {};
  EXPECT_TRUE(WorksAsUsual(torch, *group));
}

TEST(Torch, AThreadThatEndsInAWaitLeavesNoneOnRecord) {
  const SmallTorch torch;
  torch.blocks = [] { pthread_exit(nullptr); };
  std::thread([&] { torch.store->wait("/default_pg/0//cuda//0"); }).join();
  EXPECT_THAT(StoreWaits(), IsEmpty());
}

TEST(Torch, AWaitThatIsRetriedKeepsItsStartAndAHelperThreadsIsLeftOut) {
  const SmallTorch torch;
  torch.NewGroup();
  std::vector<StoreWait> seen;
  torch.blocks = [&] {
    for (const StoreWait& wait : StoreWaits()) seen.push_back(wait);
    TimeOut();
  };
  std::thread([&] { EXPECT_THROW(torch.store->wait("/orders"), std::runtime_error); }).join();
  for (const char* key : {"/a", "/a", "/b"})
    EXPECT_THROW(torch.store->wait(key), std::runtime_error);
  ASSERT_THAT(seen, SizeIs(3));
  EXPECT_STREQ(seen[1].key, "/a");
  EXPECT_EQ(seen[1].state, CallState::kInCall);
  EXPECT_EQ(seen[1].entered, seen[0].entered);
  EXPECT_GT(seen[2].entered, seen[1].entered);
}

TEST(Torch, MoreWorksThanCanBeFollowedAreALossAndNeverLookUnfinished) {
  SmallTorch torch;
  ProcessGroupGloo* group = torch.NewGroup();
  std::vector<c10d::Work*> works(10'000);
  for (c10d::Work*& work : works) work = group->allreduce(torch.tensors, {}).target;
  for (c10d::Work* work : works) work->wait({});
  EXPECT_GT(Recording().process().losses[kGlooWorksDropped], 0);
  for (const Call& call : Recording().Calls()) ASSERT_EQ(call.flags & kUnfinished, 0);
}

TEST(Torch, AGroupOnAStoreBeyondTheLimitIsALoss) {
  SmallTorch torch;
  for (int i = 1; i < 1024; ++i) torch.store = new c10d::TCPStore("host", {29501});
  torch.NewGroup();
  EXPECT_EQ(Recording().process().losses[kStoresDropped], 0);
  torch.store = new c10d::TCPStore("host", {29502});
  EXPECT_TRUE(WorksAsUsual(torch, *torch.NewGroup()));
  EXPECT_EQ(Recording().process().losses[kStoresDropped], 1);
}

TEST(Torch, AForkedChildLeavesItsParentsGroupsAlone) {
  SmallTorch torch;
  ProcessGroupGloo* group = torch.NewGroup();
  c10d::Work* work = group->allreduce(torch.tensors, {}).target;
  EXPECT_EQ(StatusOfChild([&] {
              work->wait({});
              delete group;
            }),
            0);
  EXPECT_EQ(GlooFlagsOfLastCall(), kUnfinished);
}

TEST(Torch, AnUnknownReleasePassesThroughAndIsALoss) {
  SmallTorch torch(RENAMED_TORCH);
  EXPECT_TRUE(WorksAsUsual(torch, *torch.NewGroup()));
  EXPECT_THAT(Recording().Calls(), IsEmpty());
  EXPECT_GT(Recording().process().losses[kTorchUnknown], 0);
}

TEST(Torch, ABuildThatCallsItselfDirectlyIsALoss) {
  SmallTorch torch(SYMBOLIC_TORCH);
  EXPECT_TRUE(WorksAsUsual(torch, *torch.NewGroup()));
  EXPECT_GT(Recording().process().losses[kTorchUnknown], 0);
}

TEST(Torch, TheSwitchTurnsItOffAndALaterSegmentSaysSo) {
  setenv("NCCLSPY_TORCH", "0", 1);
  SmallTorch torch;
  EXPECT_TRUE(WorksAsUsual(torch, *torch.NewGroup()));
  torch.store->wait("/default_pg/0//cuda//0");
  EXPECT_THAT(SegmentPaths(), IsEmpty());
  Solo();
  EXPECT_EQ(Recording().process().losses[kGlooTurnedOff], 1);
}

TEST(Torch, AProbeFindsNoFunctionThatPyTorchLacks) {
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "_ZN4c10d16ProcessGroupGlooD1Ev"), nullptr);
}

TEST(Torch, SettingsThatAreSetAfterTheRendezvousAreKept) {
  SmallTorch().NewGroup();
  setenv("NCCL_ALGO", "Tree", 1);
  Solo();
  EXPECT_THAT(Recording().Environment(), testing::Contains("NCCL_ALGO=Tree"));
}

}  // namespace
}  // namespace ncclspy::test
