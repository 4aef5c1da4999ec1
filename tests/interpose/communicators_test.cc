#include <set>
#include <thread>

#include "tests/interpose/other_nccl.h"

namespace ncclspy::test {
namespace {

void OnEachRank(int ranks, const std::function<void(int rank)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      SIM_CHECK(cudaSetDevice(rank));
      body(rank);
    });
  }
}

// For each key, "rank/size@device" of its members.
using Shapes = std::multiset<std::set<std::string>>;
Shapes ShapesOf(Origin origin) {
  std::map<uint64_t, std::set<std::string>> by_key;
  for (const Communicator& one : Recording().Communicators()) {
    if (one.origin != origin) continue;
    by_key[one.key].insert(std::to_string(one.rank) + "/" + std::to_string(one.size) + "@" +
                           std::to_string(one.device));
  }
  Shapes shapes;
  for (const auto& [key, members] : by_key) shapes.insert(members);
  return shapes;
}

ncclUniqueId NewId() {
  ncclUniqueId id = {};
  SIM_CHECK(ncclGetUniqueId(&id));
  return id;
}

TEST(Communicators, MembersAgreeOnTheKeyWhicheverCallMadeIt) {
  ncclUniqueId ids[] = {NewId(), NewId()};
  OnEachRank(2, [&](int rank) {
    ncclComm_t comm;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    SIM_CHECK(rank == 0 ? ncclCommInitRank(&comm, 2, ids[0], rank)
                        : ncclCommInitRankConfig(&comm, 2, ids[0], rank, &config));
    SIM_CHECK(ncclCommInitRankScalable(&comm, 2, 1 - rank, 1, &ids[1], &config));
  });
  EXPECT_EQ(ShapesOf(Origin::kInit), (Shapes{{"0/2@0", "1/2@1"}, {"1/2@0", "0/2@1"}}));
}

TEST(Communicators, InitAllMakesOneForEachGpu) {
  ncclComm_t comms[2];
  const int devices[] = {3, 1};
  SIM_CHECK(ncclCommInitAll(comms, 2, devices));
  SIM_CHECK(ncclCommInitAll(comms, 2, nullptr));
  EXPECT_EQ(ShapesOf(Origin::kInitAll), (Shapes{{"0/2@3", "1/2@1"}, {"0/2@0", "1/2@1"}}));
  const std::vector<Communicator> all = Recording().Communicators();
  char address[16];
  SIM_CHECK(cudaDeviceGetPCIBusId(address, sizeof(address), 3));
  EXPECT_STREQ(all[0].pci_address, address);
  EXPECT_NE(std::memcmp(all[0].gpu_uuid, all[1].gpu_uuid, 16), 0);
  EXPECT_EQ(std::memcmp(all[1].gpu_uuid, all[3].gpu_uuid, 16), 0);
}

TEST(Communicators, ReusedIdsAndHandlesNameNewCommunicators) {
  setenv("NCCL_COMM_ID", "127.0.0.1:1", 1);
  ncclComm_t first = Solo();
  Sum(first, 1);
  SIM_CHECK(ncclCommFinalize(first));
  EXPECT_EQ(Recording().Communicators()[0].state, CommState::kDestroying);
  SIM_CHECK(ncclCommDestroy(first));
  ASSERT_EQ(Solo(), first);
  Sum(first, 2);

  const std::vector<Communicator> all = Recording().Communicators();
  EXPECT_EQ(Column(all, &Communicator::state),
            (std::vector{CommState::kDestroyed, CommState::kReady}));
  EXPECT_EQ(all[0].base_key, all[1].base_key);
  EXPECT_NE(all[0].key, all[1].key);
  EXPECT_EQ(Column(Recording().DataCalls(), &Call::communicator), (std::vector<uint32_t>{1, 2}));
}

TEST(Communicators, AConstantIdDoesNotMixCommunicatorsOfDifferentSizes) {
  setenv("NCCL_COMM_ID", "127.0.0.1:1", 1);
  Solo();
  const ncclUniqueId id = NewId();
  ncclComm_t pair[2];
  OnEachRank(2, [&](int rank) { SIM_CHECK(ncclCommInitRank(&pair[rank], 2, id, rank)); });
  EXPECT_EQ(ShapesOf(Origin::kInit), (Shapes{{"0/1@0"}, {"0/2@0", "1/2@1"}}));
}

TEST(Communicators, RanksThatDisagreeOnTheSizeShareAKeyWhileTheyHang) {
  const ncclUniqueId id = NewId();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comms[2];
  OnEachRank(2,
             [&](int rank) { ncclCommInitRankConfig(&comms[rank], 3 + rank, id, rank, &config); });
  EXPECT_EQ(ShapesOf(Origin::kInit), (Shapes{{"0/3@0", "1/4@1"}}));
  EXPECT_EQ(Column(Recording().Communicators(), &Communicator::state),
            std::vector(2, CommState::kCreating));
  for (ncclComm_t comm : comms) ncclCommAbort(comm);
  EXPECT_EQ(Column(Recording().Communicators(), &Communicator::state),
            std::vector(2, CommState::kAborted));
}

TEST(Communicators, SplitsAreToldApartByOrdinalAndColour) {
  ncclComm_t world[3];
  SIM_CHECK(ncclCommInitAll(world, 3, nullptr));
  OnEachRank(3, [&](int rank) {
    ncclComm_t child;
    SIM_CHECK(
        ncclCommSplit(world[rank], rank == 0 ? NCCL_SPLIT_NOCOLOR : 7, -rank, &child, nullptr));
    ncclGroupStart();
    SIM_CHECK(ncclCommSplit(world[rank], rank == 2 ? 8 : 7, rank, &child, nullptr));
    SIM_CHECK(ncclGroupEnd());
  });
  EXPECT_EQ(ShapesOf(Origin::kSplit), (Shapes{{"1/2@1", "0/2@2"}, {"0/2@0", "1/2@1"}, {"0/1@2"}}));
  EXPECT_EQ(Recording().Communicators()[0].splits, 2);
  EXPECT_EQ(Recording().SequenceOf(1).issued, 0);
}

TEST(Communicators, ShrinkIgnoresTheOrderOfExclusions) {
  ncclComm_t world[4];
  SIM_CHECK(ncclCommInitAll(world, 4, nullptr));
  OnEachRank(2, [&](int rank) {
    int excluded[] = {2 + rank, 3 - rank};
    ncclComm_t child;
    SIM_CHECK(ncclCommShrink(world[rank], excluded, 2, &child, nullptr, NCCL_SHRINK_DEFAULT));
  });
  EXPECT_EQ(ShapesOf(Origin::kShrink), (Shapes{{"0/2@0", "1/2@1"}}));
}

TEST(Communicators, AGrowLinksItsMembersWithItsNewcomers) {
  ncclComm_t world[2];
  SIM_CHECK(ncclCommInitAll(world, 2, nullptr));
  ncclUniqueId id = {};
  SIM_CHECK(ncclCommGetUniqueId(world[0], &id));
  OnEachRank(3, [&](int rank) {
    ncclComm_t grown;
    SIM_CHECK(rank == 2
                  ? ncclCommGrow(nullptr, 3, &id, 2, &grown, nullptr)
                  : ncclCommGrow(world[rank], 3, rank == 0 ? &id : nullptr, -1, &grown, nullptr));
  });
  EXPECT_EQ(ShapesOf(Origin::kGrow), (Shapes{{"0/3@0", "1/3@1"}, {"2/3@2"}}));
  std::map<int, Communicator> by_rank;
  for (const Communicator& one : Recording().Communicators()) by_rank[one.rank] = one;
  EXPECT_EQ(by_rank[0].newcomer_key, by_rank[2].key);
}

TEST(Communicators, HandlesThatArriveLateAreBoundAtFirstUse) {
  setenv("NCCLSPY_SIM_LATE_HANDLE_MS", "20", 1);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t parent;
  ncclCommInitRankConfig(&parent, 1, NewId(), 0, &config);
  SIM_CHECK(sim::AwaitReady(parent));
  std::vector<ncclComm_t> children;
  ncclComm_t variable = nullptr;
  for (int color = 0; color < 3; ++color) {
    ncclCommSplit(parent, color, 0, &variable, &config);
    SIM_CHECK(sim::AwaitReady(parent));
    WaitUntil([&] { return __atomic_load_n(&variable, __ATOMIC_ACQUIRE) != nullptr; });
    children.push_back(variable);
  }
  EXPECT_EQ(Column(Recording().Communicators(), &Communicator::state),
            std::vector(4, CommState::kReady));
  for (const int color : {1, 2, 0}) {
    Sum(children[color]);
    SIM_CHECK(sim::AwaitReady(children[color]));
  }
  EXPECT_EQ(Column(Recording().DataCalls(), &Call::communicator), (std::vector<uint32_t>{3, 4, 2}));
  EXPECT_EQ(Column(Recording().DataCalls(), &Call::index), std::vector<uint64_t>(3, 1));
  EXPECT_EQ(ShapesOf(Origin::kSplit), (Shapes{{"0/1@0"}, {"0/1@0"}, {"0/1@0"}}));
}

TEST(Communicators, LateHandlesThatCannotBeToldApartMakeTheirCountsUnreliable) {
  setenv("NCCLSPY_SIM_LATE_HANDLE_MS", "200", 1);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t parent;
  ncclCommInitRankConfig(&parent, 1, NewId(), 0, &config);
  SIM_CHECK(sim::AwaitReady(parent));
  ncclComm_t variable = nullptr;
  ncclComm_t child = nullptr;
  for (int color = 0; color < 2; ++color) {
    ncclCommSplit(parent, color, 0, &variable, &config);
    SIM_CHECK(sim::AwaitReady(parent));
    WaitUntil([&] { return __atomic_load_n(&variable, __ATOMIC_ACQUIRE) != nullptr; });
    child = __atomic_exchange_n(&variable, nullptr, __ATOMIC_ACQ_REL);
  }
  Sum(child);
  // On a busy machine the handle may arrive in time to be seen, and then the call is counted.
  const bool counted = Recording().DataCalls().size() == 1 && Recording().DataCalls()[0].index == 1;
  EXPECT_NE(counted, (Recording().Communicators().at(2).flags & segment::kCountsUnreliable) != 0);
}

TEST(Communicators, AFailedCreationIsKeptWithItsError) {
  setenv("NCCLSPY_SIM_FAIL", "ncclCommInit", 1);
  ncclComm_t comm;
  EXPECT_EQ(ncclCommInitRank(&comm, 1, NewId(), 0), ncclSystemError);
  EXPECT_EQ(Recording().Communicators().at(0).state, CommState::kFailed);
  EXPECT_EQ(Recording().Slots<Error>(SectionKind::kErrors).at(0).result, ncclSystemError);
}

#if NCCL_VERSION_CODE >= 22700
TEST(Communicators, TheNameIsReadOnlyFromAConfigThatHasOne) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.commName = "tensor parallel";
  ncclComm_t comm;
  SIM_CHECK(ncclCommInitRankConfig(&comm, 1, NewId(), 0, &config));
  config.size = offsetof(ncclConfig_t, commName);
  SIM_CHECK(ncclCommInitRankConfig(&comm, 1, NewId(), 0, &config));
  EXPECT_STREQ(Recording().Communicators().at(0).name, "tensor parallel");
  EXPECT_STREQ(Recording().Communicators().at(1).name, "");
}
#endif

TEST(Polls, AnotherThreadsPollAsksNcclNothing) {
  const OtherNccl other;
  const auto queries = reinterpret_cast<int (*)()>(dlsym(other.handle, "OtherNcclCountQueries"));
  ncclComm_t child = nullptr;
  ASSERT_EQ(LOOK_UP(other.handle, ncclCommSplit)(other.comm, 0, 0, &child, nullptr),
            ncclInProgress);
  const auto poll = [&] {
    ncclResult_t status;
    SIM_CHECK(LOOK_UP(other.handle, ncclCommGetAsyncError)(child, &status));
  };
  std::thread([&] {
    poll();
    other.Broadcast();
    poll();
  }).join();
  EXPECT_EQ(queries(), 0);
  EXPECT_EQ(Recording().Communicators().at(1).state, CommState::kReady);
  poll();
  EXPECT_EQ(queries(), 1);
  EXPECT_EQ(Recording().Communicators().at(1).size, 1);
}

TEST(Polls, OnlyThoseThatShowUnfinishedWorkCount) {
  setenv("NCCLSPY_SIM_ASYNC_ERROR", "1:0", 1);
  ncclComm_t comms[2];
  SIM_CHECK(ncclCommInitAll(comms, 2, nullptr));
  const auto poll = [&] {
    ncclResult_t status;
    SIM_CHECK(ncclCommGetAsyncError(comms[0], &status));
    return Recording().Communicators()[0];
  };
  constexpr useconds_t kSlowly = 650'000;
  EXPECT_EQ(poll().last_poll, 0);
  usleep(kSlowly);
  EXPECT_EQ(poll().last_poll, 0);

  cudaEvent_t done;
  OnEachRank(2, [&](int rank) {
    SIM_CHECK(Sum(comms[rank]));
    if (rank == 0) SIM_CHECK(cudaEventCreate(&done) || cudaEventRecord(done, nullptr));
  });
  usleep(kSlowly);
  EXPECT_EQ(cudaEventQuery(done), cudaErrorNotReady);
  EXPECT_NE(poll().last_poll, 0);
  WaitUntil([&] {
    const Communicator record = poll();
    return record.last_poll > record.polls_began && record.async_error == ncclRemoteError;
  });
  poll();
  EXPECT_EQ(Recording().Slots<Error>(SectionKind::kErrors).size(), 1);
  for (ncclComm_t comm : comms) ncclCommAbort(comm);
}

}  // namespace
}  // namespace ncclspy::test
