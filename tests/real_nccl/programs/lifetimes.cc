// Ranks that make, misuse and end communicators. The argument names the scenario, in which rank 1
// is the odd one out.
#include <csignal>
#include <map>
#include <vector>

#include "tests/real_nccl/stand_ins/settings.h"
#include "tests/real_nccl/stand_ins/start.h"
#include "tools/sim/program.h"

namespace {

namespace sim = ncclspy::sim;
using ncclspy::rig::Die;

constexpr int kOddRank = 1;
const int rank = sim::Rank();
std::vector<float> data(1024);

void Hang() {
  std::printf("rank %d hangs\n", rank);
  for (;;) pause();
}

// The test makes the file when it has seen what it needs.
void AwaitFile(const char* name) {
  std::printf("rank %d awaits %s\n", rank, name);
  while (access(name, F_OK) != 0) usleep(5000);
}

void StartSum(ncclComm_t comm) {
  data.assign(data.size(), static_cast<float>(rank));
  SIM_CHECK(
      ncclAllReduce(data.data(), data.data(), data.size(), ncclFloat, ncclSum, comm, nullptr));
}

void SumRanks(ncclComm_t comm) {
  StartSum(comm);
  SIM_CHECK(cudaStreamSynchronize(nullptr));
  std::printf("rank %d sum %g\n", rank, data.back());
}

void NeverJoin() {
  SumRanks(sim::JoinWorld());
  if (rank == kOddRank) Hang();
  sim::JoinWorld("second");
}

void Split() {
  ncclComm_t world = sim::JoinWorld();
  ncclComm_t half = nullptr;
  SIM_CHECK(ncclCommSplit(world, rank % 2, -rank, &half, nullptr));
  SumRanks(half);
  SumRanks(half);
  SumRanks(world);
  SIM_CHECK(ncclCommDestroy(half));
  SIM_CHECK(ncclCommDestroy(world));
}

void Abort() {
  ncclComm_t comm = sim::JoinWorld();
  SumRanks(comm);
  if (rank != kOddRank) StartSum(comm);
  AwaitFile("abort");
  SIM_CHECK(ncclCommAbort(comm));
  SIM_CHECK(cudaStreamSynchronize(nullptr));
}

void OutlivePeer() {
  ncclComm_t comm = sim::JoinWorld();
  SumRanks(comm);
  if (rank == kOddRank) {
    AwaitFile("die");
    std::raise(SIGKILL);
  }
  StartSum(comm);
  std::printf("rank %d polls\n", rank);
  ncclResult_t state = ncclSuccess;
  for (; state == ncclSuccess; usleep(5000)) SIM_CHECK(ncclCommGetAsyncError(comm, &state));
  std::printf("rank %d error %d: %s\n", rank, state, ncclGetLastError(comm));
  Hang();
}

void PassBadArgument() {
  ncclComm_t comm = sim::JoinWorld();
  SumRanks(comm);
  if (rank != kOddRank) return SumRanks(comm);
  const ncclResult_t result =
      ncclBroadcast(data.data(), data.data(), 1, ncclFloat, 9, comm, nullptr);
  std::printf("rank %d error %d: %s\n", rank, result, ncclGetLastError(comm));
  Hang();
}

}  // namespace

int main(int count, char** arguments) {
  ncclspy::rig::Start();
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::map<std::string_view, void (*)()> scenarios = {
      {"never-join", NeverJoin},
      {"split", Split},
      {"abort", Abort},
      {"outlive-peer", OutlivePeer},
      {"bad-argument", PassBadArgument},
  };
  const auto scenario = scenarios.find(count == 2 ? arguments[1] : "");
  if (scenario == scenarios.end()) Die("the argument must name a scenario");
  scenario->second();
}
