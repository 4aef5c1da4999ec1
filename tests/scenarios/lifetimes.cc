// Ranks that wait to create, shrink or destroy a communicator, and jobs that outlive a rank.
#include <csignal>

#include "tests/scenarios/scenario.h"

namespace ncclspy::scenarios {

namespace {

ncclComm_t JoinGroup(const std::string& name, int rank, int size, bool has_id) {
  const ncclUniqueId id = sim::ShareId(name, has_id);
  ncclComm_t comm = nullptr;
  SIM_CHECK(ncclCommInitRank(&comm, size, id, rank));
  return comm;
}

ncclComm_t Shrink(ncclComm_t parent, int excluded) {
  ncclComm_t child = nullptr;
  SIM_CHECK(ncclCommShrink(parent, &excluded, 1, &child, nullptr, NCCL_SHRINK_ABORT));
  return child;
}

}  // namespace

SCENARIO(NeverDestroys) {
  ncclComm_t world = JoinWorld();
  Train(world, 3);
  if (IsCulprit()) Hang();
  Finish(world);
}

// The last rank is to leave. The argument says what the culprit does instead of shrinking.
SCENARIO(FaultyShrink) {
  ncclComm_t world = JoinWorld();
  Train(world, 3);
  const int last = WorldSize() - 1;
  if (Rank() == last || (IsCulprit() && Argument() == "absent")) Hang();
  Train(Shrink(world, IsCulprit() ? 0 : last));
}

// The last rank dies, and the rest go on as the argument says. Later the culprit stops.
SCENARIO(OutlivesARank) {
  ncclComm_t world = JoinWorld();
  Train(world, 3);
  const int last = WorldSize() - 1;
  if (Rank() == last) raise(SIGKILL);
  Gate("recover");
  ncclComm_t rest = Argument() == "shrink" ? Shrink(world, last) : nullptr;
  SIM_CHECK(ncclCommAbort(world));
  if (rest == nullptr) rest = JoinGroup("rest", Rank(), last, Rank() == 0);
  Train(rest, 5);
  if (IsCulprit()) Hang();
  Train(rest);
  Finish(rest);
}

// Each rank first creates its link to the next one, which is busy with its own.
SCENARIO(RingOfPairs) {
  Train(JoinWorld());
  JoinGroup("link" + std::to_string(Rank()), 0, 2, true);
}

// Rank 0 waits for rank 2, which has made another pair first. Rank 3 has no part in either.
SCENARIO(PairsAndABystander) {
  Train(JoinWorld());
  if (Rank() == 1 || Rank() == 2) JoinGroup("first", Rank() - 1, 2, Rank() == 1);
  if (Rank() == 0) JoinGroup("second", 0, 2, true);
  Hang();
}

// Rank 3 dies. Ranks 0 and 2 then make a pair as planned, while rank 1 does what the argument says.
SCENARIO(PlannedPairAfterADeath) {
  ncclComm_t world = JoinWorld();
  Train(world, 3);
  if (Rank() == 0 || Rank() == 3) Train(JoinGroup("old", Rank() == 0 ? 0 : 1, 2, Rank() == 0));
  if (Rank() == 3) raise(SIGKILL);
  Gate("recover");
  if (Argument() == "leaves") SIM_CHECK(ncclCommAbort(world));
  if (Rank() == 1) {
    if (Argument() == "waits") Train(world);
    return;
  }
  ncclComm_t pair = JoinGroup("new", Rank() / 2, 2, Rank() == 0);
  Train(pair, 3);
  if (Argument() == "waits") Hang();
  Finish(pair);
}

// The culprit alone takes the last rank for dead.
SCENARIO(LoneShrink) {
  ncclComm_t world = JoinWorld();
  Train(world, 5);
  if (IsCulprit()) Shrink(world, WorldSize() - 1);
  Train(world);
}

}  // namespace ncclspy::scenarios
