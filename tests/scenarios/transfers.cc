// Faults among sends and receives that no single pair of ranks can settle.
#include <utility>

#include "tests/scenarios/scenario.h"

namespace ncclspy::scenarios {

namespace {

// Sends each member `tokens(from, to)` floats, and receives as many from each.
void Exchange(ncclComm_t comm, auto tokens) {
  SIM_CHECK(ncclGroupStart());
  for (int peer = 0; peer < WorldSize(); ++peer) {
    Send(comm, tokens(Rank(), peer), peer);
    Recv(comm, tokens(peer, Rank()), peer);
  }
  SIM_CHECK(ncclGroupEnd());
}

}  // namespace

// Sizes come from the data. In step 25 the culprit's are each one too large.
SCENARIO(RoutedTokens) {
  ncclComm_t world = JoinWorld();
  const int steps = sim::NumberFromEnvironment("STEPS", 30);
  const int faulty_step = sim::NumberFromEnvironment("FAULTY_STEP", 25);
  for (int step = 1; step <= steps; ++step) {
    Exchange(world, [&](int from, int to) {
      const bool is_wrong = IsCulprit() && step == faulty_step && from != to &&
                            (Argument() != "one-peer" || (from == Rank() && to == 0));
      return 1 + Noise(step * 4096 + from * 64 + to) % 2 + is_wrong;
    });
    Sync();
  }
  Finish(world);
}

// Even ranks call ncclAlltoAll, and odd ones write it out. The culprit stops before step 10.
SCENARIO(AllToAllInTwoForms) {
  ncclComm_t world = JoinWorld();
  for (int step = 1; step <= 12; ++step) {
    if (IsCulprit() && step == 10) Hang();
    if (Rank() % 2 == 0) {
      SIM_CHECK(ncclAlltoAll(buffer + kHuge, buffer, kLarge, ncclFloat32, world, nullptr));
    } else {
      Exchange(world, [](int, int) { return kLarge; });
    }
    Barrier(world);
  }
  Finish(world);
}

// In turn 9 of a ring, the culprit sends to or receives from the rank opposite it.
SCENARIO(RingWithWrongPeer) {
  ncclComm_t world = JoinWorld();
  const auto peer = [](int distance) { return (Rank() + WorldSize() + distance) % WorldSize(); };
  for (int turn = 1; turn <= 12; ++turn) {
    const auto wrong = [&](const char* what) {
      return IsCulprit() && turn == 9 && Argument() == what;
    };
    SIM_CHECK(ncclGroupStart());
    Send(world, kLarge, peer(wrong("send") ? 2 : 1));
    Recv(world, kLarge, peer(wrong("receive") ? 2 : -1));
    SIM_CHECK(ncclGroupEnd());
    Sync();
  }
}

// Rank 0 sends three tensors of one size per step, and in step 9 leaves the second out.
SCENARIO(SkippedSend) {
  ncclComm_t world = JoinWorld();
  for (int step = 1; step <= 12; ++step) {
    if (Rank() == 0) {
      Send(world, kLarge, 1);
      if (step != 9) Send(world, kLarge, 1);
      Send(world, kLarge, 1);
    } else {
      Recv(world, kLarge, 0);
      Recv(world, kLarge, 0);  // @second-tensor
      Recv(world, kLarge, 0);
    }
    Sync();
  }
  Hang();
}

// Rank 0 gathers from and scatters to every rank, and then all pause.
SCENARIO(GatherAndScatter) {
  ncclComm_t world = JoinWorld();
  for (const auto& [at_root, elsewhere] : {std::pair(&Recv, &Send), std::pair(&Send, &Recv)}) {
    SIM_CHECK(ncclGroupStart());
    for (int peer = 1; Rank() == 0 && peer < WorldSize(); ++peer) at_root(world, 4, peer);
    if (Rank() != 0) elsewhere(world, 4, 0);
    SIM_CHECK(ncclGroupEnd());
  }
  Train(world, 3);
  Hang();
}

// Ranks take turns to write out a gather to rank 0 and a scatter from it.
SCENARIO(RootedCallsInTwoForms) {
  ncclComm_t world = JoinWorld();
  for (int step = 0; step < 2 * WorldSize(); ++step) {
    if (step % WorldSize() != Rank()) {
      SIM_CHECK(ncclGather(buffer + kHuge, buffer, 64, ncclFloat32, 0, world, nullptr));
      SIM_CHECK(ncclScatter(buffer + kHuge, buffer, 32, ncclFloat32, 0, world, nullptr));
    } else {
      SIM_CHECK(ncclGroupStart());
      Send(world, 64, 0);
      for (int peer = 0; Rank() == 0 && peer < WorldSize(); ++peer) Recv(world, 64, peer);
      SIM_CHECK(ncclGroupEnd());
      SIM_CHECK(ncclGroupStart());
      for (int peer = 0; Rank() == 0 && peer < WorldSize(); ++peer) Send(world, 32, peer);
      Recv(world, 32, 0);
      SIM_CHECK(ncclGroupEnd());
    }
    Barrier(world);
  }
  Finish(world);
}

// Rank 0 receives the same size as ever, and in round 10 all workers send more.
SCENARIO(WorkersChangeTogether) {
  ncclComm_t world = JoinWorld();
  for (int round = 1; round <= 10; ++round) {
    SIM_CHECK(ncclGroupStart());
    for (int peer = 1; Rank() == 0 && peer < WorldSize(); ++peer) Recv(world, 64, peer);
    if (Rank() != 0) Send(world, round < 10 ? 64 : 128, 0);
    SIM_CHECK(ncclGroupEnd());
    Sync();
  }
  Finish(world);
}

// The last worker is due to join in round 10, and never does.
SCENARIO(LateNewcomer) {
  ncclComm_t world = JoinWorld();
  const int last = WorldSize() - 1;
  if (Rank() == last) Hang();
  for (int round = 1; round <= 10; ++round) {
    for (int peer = round < 10 ? last - 1 : last; Rank() == 0 && peer > 0; --peer)
      Recv(world, kLarge, peer);
    if (Rank() != 0) Send(world, kLarge, 0);
    Sync();
  }
}

}  // namespace ncclspy::scenarios
