// A rank stops taking part: it hangs, leaves or dies, or its GPU or its transport does.
#include <csignal>

#include <thread>

#include "tests/scenarios/scenario.h"

namespace ncclspy::scenarios {

// The argument says how the culprit stops, before collective 21.
SCENARIO(RankStops) {
  ncclComm_t world = JoinWorld();
  Train(world, 10);
  if (IsCulprit()) {
    if (Argument() == "exit") return;
    if (Argument() == "fail") std::exit(1);
    if (Argument() == "kill") raise(SIGKILL);
    if (Argument() == "destroy") SIM_CHECK(ncclCommDestroy(world));
    if (Argument() == "abort") SIM_CHECK(ncclCommAbort(world));
    Hang();
  }
  AllReduce(world, 256);  // @awaited
  SyncWithWatchdog(world);
}

// Sixteen ranks: 2 tensor x 2 expert x 2 data x 2 pipeline. Ranks with STUCK set hang in the fifth
// step's data loading. Hosts wait for each call, so the others stop in many different places.
SCENARIO(FourKindsOfParallelism) {
  ncclComm_t world = JoinWorld();
  ncclComm_t tensor = Split(world, Rank() & ~1);
  ncclComm_t expert = Split(world, Rank() & ~2);
  ncclComm_t data = Split(world, Rank() & ~4);
  ncclComm_t pipeline = Split(world, Rank() & ~8);
  const bool first_stage = Rank() < 8;
  for (int step = 1; step <= 8; ++step) {
    if (step == 5 && std::getenv("STUCK") != nullptr) Hang();
    if (!first_stage) Recv(pipeline, kLarge, 0);
    Sync();
    AllReduce(tensor, 512);  // @tensor
    Sync();
    ConnectAll(expert);
    if (first_stage) Send(pipeline, kLarge, 1);
    Sync();
    Train(data);
    Barrier(world);
  }
}

// Hosts queue a whole step before they wait, so the calls that block are not their latest.
SCENARIO(ChainBehindQueuedCalls) {
  ncclComm_t world = JoinWorld();
  ncclComm_t tensor = Split(world, Rank() / 2);
  ncclComm_t data = Split(world, Rank() % 2);
  for (int step = 1; step <= 8; ++step) {
    if (step == 5 && IsCulprit()) Hang();
    AllReduce(tensor, 512);
    AllReduce(data, 1024);
    Sync();
  }
}

// Every rank issues collective 21. Run it so that the transport fails there.
SCENARIO(OneElementAllReduce) {
  ncclComm_t world = JoinWorld();
  Train(world, 10);
  AllReduce(world, 1);  // @one-element
  Argument() == "watchdog" ? SyncWithWatchdog(world) : Sync();
  Hang();
}

// Run it so that a collective stalls on one rank. The others get past it, and wait in the next.
SCENARIO(TrainingUnderWatchdog) {
  ncclComm_t world = JoinWorld();
  for (int step = 0; step < 30; ++step) {
    AllReduce(world, 256);
    SyncWithWatchdog(world);
  }
}

// The argument says why the polls that the job does make say nothing of its all-reduces.
SCENARIO(PollsThatVouchForNothing) {
  ncclComm_t world = JoinWorld();
  ncclComm_t other = JoinWorld("other");
  cudaStream_t stream = NewStream();
  const auto poll = [](ncclComm_t comm) {
    for (int i = 0; i < 3; ++i) SIM_CHECK(sim::AwaitReady(comm));
  };
  if (Argument() == "caller") poll(world);
  if (Argument() != "caller") std::thread(poll, Argument() == "graph" ? world : other).join();
  cudaGraphExec_t graph = Argument() == "graph" ? CaptureStep(world, stream) : nullptr;
  for (int step = 0; step < 30; ++step) {
    if (graph != nullptr) SIM_CHECK(cudaGraphLaunch(graph, stream));
    if (graph == nullptr) AllReduce(world, 256);
    Sync();
  }
}

SCENARIO(KernelNeverEnds) {
  ncclComm_t world = JoinWorld();
  Train(world, 10);
  if (IsCulprit()) SIM_CHECK(cudaLaunchHostFunc(nullptr, [](void*) { Hang(); }, nullptr));
  AllReduce(world, 256);  // @behind-kernel
  SyncWithWatchdog(world);
}

}  // namespace ncclspy::scenarios
