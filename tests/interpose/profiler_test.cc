// The preload's profiler table, driven directly for what no job brings about at will.
#include <dlfcn.h>

#include <algorithm>
#include <thread>

#include "interpose/record/profiler_abi.h"
#include "tests/interpose/recording.h"

namespace ncclspy::test {
namespace {

class Profiler : public testing::Test {
 protected:
  void SetUp() override {
    setenv("NCCLSPY_TRANSPORT", "1", 1);
    setenv("NCCLSPY_SEGMENT_SIZE", "256K", 1);
  }

  void* Init(uint64_t hash, int rank = 0) {
    if (table_ == nullptr) {
      table_ = static_cast<preload::ProfilerFunctions*>(
          dlsym(dlopen("libnccl-profiler.so", RTLD_NOW), "ncclProfiler_v5"));
    }
    void* context = nullptr;
    using Function = int (*)(void**, uint64_t, int*, const char*, int, int, int, void*);
    EXPECT_EQ(reinterpret_cast<Function>(table_->init)(&context, hash, &mask_, "", 2, 1000, rank,
                                                       nullptr),
              0);
    return context;
  }

  template <typename Fields>
  void* Start(void* context, uint64_t type, void* parent, Fields fields, int rank = 0) {
    struct {
      preload::EventHead head;
      Fields fields;
    } descriptor = {{type, parent, rank}, fields};
    void* handle = nullptr;
    table_->start(context, &handle, &descriptor.head);
    return handle;
  }

  void* StartRing(void* context) {
    return Start(context, preload::kCollectiveEvent, nullptr,
                 preload::CollectiveFields{.algorithm = "RING"});
  }

  void Send(void* context, void* task, int peer, int steps, int rank = 0) {
    void* op = Start(context, preload::kProxyOpEvent, task,
                     preload::ProxyOpFields{.peer = peer, .is_send = 1}, rank);
    for (int i = 0; i < steps && op != nullptr; ++i) {
      void* step = Start(context, preload::kProxyStepEvent, op, i, rank);
      for (const int state : {8, 20, 20, 20, 9}) table_->record(step, state, nullptr);
      reinterpret_cast<int (*)(void*)>(table_->stop)(step);
    }
  }

  static std::vector<segment::Link> Sends() {
    std::vector<segment::Link> links = Recording().Slots<segment::Link>(SectionKind::kLinks);
    std::erase_if(links, [](const segment::Link& link) { return link.role != LinkRole::kSend; });
    return links;
  }

  preload::ProfilerFunctions* table_ = nullptr;
  int mask_ = 0;
};

TEST_F(Profiler, IsNotOfferedUnlessAskedFor) {
  unsetenv("NCCLSPY_TRANSPORT");
  EXPECT_EQ(dlopen("libnccl-profiler.so", RTLD_NOW), nullptr);
  EXPECT_THAT(dlerror(), HasSubstr("libnccl-profiler.so"));
  Solo();
  EXPECT_EQ(Recording().section(SectionKind::kLinks).capacity, 0);
}

TEST_F(Profiler, ARefusedSendCountsOnceAndTheHeartbeatDatesIt) {
  void* context = Init(1);
  Send(context, StartRing(context), 7, 3);
  EXPECT_THAT(Sends().at(0).counts, ElementsAre(3, 3, 3, 3));
  WaitUntil([] { return Sends().at(0).checked == CheckSum(Sends().at(0)); });
  EXPECT_GT(Sends().at(0).moved, Recording().process().started);
}

TEST_F(Profiler, AnotherProcessesPointersAreNeverFollowed) {
  void* context = Init(1);
  for (const uintptr_t foreign : {uintptr_t{8}, uintptr_t{0x7f0000001000}, UINTPTR_MAX}) {
    Send(reinterpret_cast<void*>(foreign), reinterpret_cast<void*>(foreign), 7, 1, 5);
    Send(context, reinterpret_cast<void*>(foreign), 7, 1, 5);
  }
  EXPECT_THAT(Sends(), IsEmpty());
  // The same communicator's context in the process of rank 5.
  Send(static_cast<char*>(context) + 5, StartRing(context), 7, 1, 5);
  EXPECT_THAT(Column(Sends(), &segment::Link::rank), ElementsAre(5));
}

TEST_F(Profiler, FreedCommunicatorsMakeWayAndKeepTheirCountsUntilThen) {
  for (uint64_t hash = 1; hash <= 300; ++hash) {
    void* context = Init(hash);
    for (int peer = 1; peer <= 20; ++peer) Send(context, StartRing(context), peer, 1);
    table_->finalize(context);
  }
  const std::vector<segment::Link> links = Sends();
  EXPECT_EQ(std::ranges::count(links, 300, &segment::Link::transport), 20);
  EXPECT_EQ(std::ranges::count(links, 299, &segment::Link::transport), 20);
  for (const segment::Link& link : links) EXPECT_THAT(link.counts, ElementsAre(1, 1, 1, 1));
  EXPECT_EQ(Recording().process().losses[kLinksDropped], 0);
}

TEST_F(Profiler, ALinkThatFoundNoRoomNeverStartsCountingLate) {
  void* filler = Init(1);
  void* context = Init(2);
  void* task = StartRing(context);
  EXPECT_THAT(WarningsOf([&] {
                for (int peer = 1; peer < 200; ++peer) Send(filler, StartRing(filler), peer, 1);
              }),
              ElementsAre(HasSubstr("NCCLSPY_SEGMENT_SIZE")));
  Send(context, task, 7, 1);
  table_->finalize(filler);
  Send(context, task, 7, 1);
  EXPECT_EQ(std::ranges::count(Sends(), 2, &segment::Link::transport), 0);
}

TEST_F(Profiler, ProxyThreadsCountSideBySideWhileOthersAreRecycled) {
  void* context = Init(1);
  std::thread proxy([&] {
    for (int i = 0; i < 20000; ++i) Send(context, StartRing(context), 1 + i % 4, 1);
  });
  for (uint64_t hash = 2; hash < 200; ++hash) {
    void* other = Init(hash);
    for (int peer = 1; peer <= 10; ++peer) Send(other, StartRing(other), peer, 1);
    table_->finalize(other);
  }
  proxy.join();
  std::vector<segment::Link> links = Sends();
  std::erase_if(links, [](const segment::Link& link) { return link.transport != 1; });
  ASSERT_THAT(links, SizeIs(4));
  for (const segment::Link& link : links) EXPECT_EQ(link.counts[3], 5000);
}

TEST_F(Profiler, AMaskThatWasTurnedDownFromOutsideStaysSoAndEndsTheCounting) {
  void* context = Init(1);
  mask_ = preload::kCollectiveEvent;
  StartRing(context);
  EXPECT_EQ(mask_, preload::kCollectiveEvent);
  EXPECT_EQ(Recording().process().profiling, Profiling::kMaskChanged);
}

TEST_F(Profiler, ARevocationEndsOnlyItsOwnCommunicatorsCounts) {
  ncclComm_t first = Solo();
  ncclComm_t second = nullptr;
  ASSERT_EQ(ncclCommSplit(first, 0, 0, &second, nullptr), ncclSuccess);
  ncclCommRevoke(second, 0);  // As an abort does, but NCCL does not free it.
  auto transports = Recording().Slots<Transport>(SectionKind::kTransports);
  ASSERT_THAT(Column(transports, &Transport::unhooked_communicator), ElementsAre(0, 0));
  EXPECT_EQ(transports[0].ended, 0);
  EXPECT_NE(transports[1].ended, 0);
}

}  // namespace
}  // namespace ncclspy::test
