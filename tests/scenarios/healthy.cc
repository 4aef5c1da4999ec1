// Correct jobs that look odd.
#include "tests/scenarios/scenario.h"

namespace ncclspy::scenarios {

// Runs until the test opens the gate "stop", which all ranks then agree on.
SCENARIO(SteadyTraining) {
  ncclComm_t world = JoinWorld();
  for (bool stop = false; !stop; usleep(2000)) {
    Train(world);
    stop = AnySays(world, IsOpen("stop"));
  }
  Finish(world);
}

// 41 collectives: NCCL turns Bcast into Broadcast, and drops a count of zero.
SCENARIO(CountedCalls) {
  ncclComm_t world = JoinWorld();
  Train(world, 20);
  SIM_CHECK(ncclBcast(buffer, 8, ncclFloat32, 0, world, nullptr));
  if (Rank() == 0) AllReduce(world, 0);
  Finish(world);
}

SCENARIO(DifferentLines) {
  ncclComm_t world = JoinWorld();
  for (int step = 0; step < 30; ++step) {
    // Each rank takes the special path in turn.
    const bool special = step / 5 % WorldSize() == Rank();
    if (special) AllReduce(world, 1);
    if (!special) AllReduce(world, 1);
    Barrier(world);
  }
  Finish(world);
}

// Rank 0 prepares data before the others, and later saves a checkpoint while they wait.
SCENARIO(RankZeroFirst) {
  ncclComm_t world = JoinWorld();
  for (const char* work : {"download", "checkpoint"}) {
    if (Rank() != 0) Barrier(world);
    if (Rank() == 0) Gate(work);
    if (Rank() == 0) Barrier(world);
    Barrier(world);
    Train(world, 5);
  }
  Finish(world);
}

// Each stage has its own mix of calls, on its own data-parallel communicator.
SCENARIO(PipelineStages) {
  ncclComm_t world = JoinWorld();
  const int stage = Rank() / 2;
  ncclComm_t data = Split(world, stage);
  for (int step = 0; step < 10; ++step) {
    if (stage > 0) Recv(world, 4096, Rank() - 2);
    for (int layer = 0; layer < stage; ++layer) AllGather(data, 32);
    if (stage < 2) Send(world, 4096, Rank() + 2);
    if (stage < 2) Recv(world, 2048, Rank() + 2);
    if (stage > 0) Send(world, 2048, Rank() - 2);
    AllReduce(data, 100 * (stage + 1));
    Sync();
  }
  Finish(data);
  Finish(world);
}

// Some pairs exchange nothing, with or without a call.
SCENARIO(UnevenAllToAll) {
  ncclComm_t world = JoinWorld();
  ConnectAll(world);
  for (int step = 0; step < 30; ++step) {
    const auto tokens = [&](int from, int to) { return Noise(step * 256 + from * 16 + to) % 5; };
    SIM_CHECK(ncclGroupStart());
    for (int peer = 0; peer < WorldSize(); ++peer) {
      if (const size_t count = tokens(Rank(), peer)) Send(world, 64 * (count - 1), peer);
      if (const size_t count = tokens(peer, Rank())) Recv(world, 64 * (count - 1), peer);
    }
    SIM_CHECK(ncclGroupEnd());
  }
  Finish(world);
}

// The handle of a custom reduction differs from rank to rank.
SCENARIO(CustomReduction) {
  ncclComm_t world = JoinWorld();
  float scale = 0.25F;
  ncclRedOp_t op = ncclSum;
  for (int i = 0; i <= Rank(); ++i) {
    SIM_CHECK(ncclRedOpCreatePreMulSum(&op, &scale, ncclFloat32, ncclScalarHostImmediate, world));
  }
  for (int step = 0; step < 5; ++step) {
    SIM_CHECK(ncclAllReduce(buffer, buffer, 64, ncclFloat32, op, world, nullptr));
  }
  Finish(world);
}

SCENARIO(EqualBytesOtherType) {
  ncclComm_t world = JoinWorld();
  const auto type = Rank() == 1 ? ncclUint8 : ncclFloat32;
  for (int step = 0; step < 5; ++step) {
    SIM_CHECK(ncclAllGather(buffer + kLarge, buffer, Rank() == 1 ? 64 : 16, type, world, nullptr));
  }
  Finish(world);
}

// Rank 0 queues thousands of calls at once. The others keep at it slowly until "hurry" opens.
SCENARIO(HostRunsAhead) {
  ncclComm_t world = JoinWorld();
  for (int step = 0; step < 5000; ++step) {
    AllReduce(world, 16);
    if (Rank() != 0 && !IsOpen("hurry")) usleep(20'000);
  }
  if (Rank() == 0) Gate("hurry");
  Finish(world);
}

SCENARIO(AllPause) {
  ncclComm_t world = JoinWorld();
  for (int step = 0; step < 10; ++step) {
    AllReduce(world, 256);
    SyncWithWatchdog(world);
  }
  Gate("resume");
  Train(world);
  Finish(world);
}

// The culprit keeps a CPU busy until the test opens the gate "computed".
SCENARIO(RankComputes) {
  ncclComm_t world = JoinWorld();
  Train(world, 5);
  while (IsCulprit() && !IsOpen("computed")) continue;
  Train(world);
  Finish(world);
}

SCENARIO(Straggler) {
  ncclComm_t world = JoinWorld();
  for (int step = 0; step < 40; ++step) {
    if (IsCulprit()) usleep(60'000);
    SIM_CHECK(ncclAllReduce(buffer, buffer, 256, ncclFloat32, ncclSum, world, nullptr));  // @late
    Sync();
  }
  Finish(world);
}

}  // namespace ncclspy::scenarios
