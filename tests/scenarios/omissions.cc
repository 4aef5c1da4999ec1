// A rank leaves something out, or makes a call that never runs.
#include <thread>

#include "tests/scenarios/scenario.h"

namespace ncclspy::scenarios {

// The argument says what the culprit does in step 8.
SCENARIO(CallThatNeverRuns) {
  ncclComm_t world = JoinWorld();
  cudaStream_t stream = NewStream();
  const int steps = sim::NumberFromEnvironment("STEPS", 12);
  for (int step = 1; step <= steps; ++step) {
    const auto does = [&](const char* what) {
      return IsCulprit() && step == 8 && Argument() == what;
    };
    if (does("capture")) {
      CaptureStep(world, stream);
      Hang();
    }
    SIM_CHECK(ncclGroupStart());
    AllReduce(world, 256, stream);
    if (does("open-group")) continue;
    SIM_CHECK(ncclGroupEnd());
    Sync();
  }
  Hang();
}

SCENARIO(SkippedSplit) {
  ncclComm_t world = JoinWorld();
  Train(world, 2);
  if (!IsCulprit()) Train(Split(world, 0));
  Train(world);
}

// The culprit gives up on the communicator and waits for the others to make a new one with it.
SCENARIO(LoneAbort) {
  ncclComm_t world = JoinWorld();
  Train(world, 5);
  if (IsCulprit()) {
    SIM_CHECK(ncclCommAbort(world));
    world = JoinWorld("again");
  }
  Train(world);
}

// A second thread gathers metrics. In step 6 the main thread gets in first, on the culprit alone.
SCENARIO(TwoThreads) {
  ncclComm_t world = JoinWorld();
  for (int step = 1; step <= 6; ++step) {
    for (int turn = 0; turn < 2; ++turn) {
      if (turn == (IsCulprit() && step == 6 ? 1 : 0)) {
        std::thread([&] {
          SIM_CHECK(cudaSetDevice(sim::LocalRank()));
          AllGather(world, 2);
        }).join();
      } else {
        AllReduce(world, 1);
      }
    }
    Sync();
  }
}

// Twelve adapters come before the layers, all of one size. The culprit skips them in step 4.
SCENARIO(SkippedBlock) {
  ncclComm_t world = JoinWorld();
  for (int step = 1; step <= 4; ++step) {
    for (int adapter = 0; adapter < 12 && !(IsCulprit() && step == 4); ++adapter) {
      AllGather(world, 64);  // @adapter
    }
    for (int layer = 0; layer < 5; ++layer) AllGather(world, 64);
    Barrier(world);
  }
}

SCENARIO(ExtraSplit) {
  ncclComm_t world = JoinWorld();
  Train(world, 5);
  if (IsCulprit()) Split(world, 0);
  Train(world);
}

}  // namespace ncclspy::scenarios
