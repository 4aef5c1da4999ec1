// A rank that all-reduces in a loop, and obeys the word that a test leaves for it in the file
// NCCLSPY_SIM_DIR/order.RANK. It prints "rank R: WORD" when it starts to obey, and "rank R: back"
// after. Orders that wait end when the test leaves the next order, such as "go".
#include <sys/epoll.h>
#include <sys/prctl.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "tools/sim/program.h"

namespace {

using ncclspy::sim::NumberFromEnvironment;

int FromAnyLauncher(const char* torch, const char* mpi, const char* slurm, int otherwise) {
  return NumberFromEnvironment(torch,
                               NumberFromEnvironment(mpi, NumberFromEnvironment(slurm, otherwise)));
}

const int kRank = FromAnyLauncher("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID", 0);
const int kRanks = FromAnyLauncher("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS", 1);

const std::string& OrderPath() {
  static const std::string path =
      std::string(std::getenv("NCCLSPY_SIM_DIR")) + "/order." + std::to_string(kRank);
  return path;
}

void Tell(const std::string& word) {
  std::printf("rank %d: %s\n", kRank, word.c_str());
  std::fflush(stdout);
}

bool HasOrder() { return access(OrderPath().c_str(), F_OK) == 0; }

[[gnu::noinline]] void SleepUntilOrdered() {
  while (!HasOrder()) usleep(50'000);  // marker: sleeping
}

[[gnu::noinline]] void SpinUntilOrdered() {
  while (!HasOrder()) {
    for (volatile int turn = 0; turn < 1'000'000;) turn = turn + 1;
  }
}

// Careless code like this is why a waiting thread must never be interrupted.
[[gnu::noinline]] void PollUntilOrdered() {
  const int poller = epoll_create1(0);
  for (epoll_event event{}; !HasOrder();) {
    if (epoll_wait(poller, &event, 1, 500) < 0) std::abort();
  }
}

[[gnu::noinline]] void WorkAsLoader() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (;;) pause();
}

void StartLoaders(int loaders) {
  for (int loader = 0; loader < loaders; ++loader) {
    if (fork() == 0) WorkAsLoader();
  }
}

// More children and threads than ncclspy looks at.
void StartCrowd() {
  StartLoaders(40);
  for (int thread = 0; thread < 300; ++thread) std::thread(pause).detach();
}

// What all ranks must do together travels in the all-reduce.
struct Votes {
  float stop = 0;
  float rest = 0;
};

// Returns how many elements to reduce in this step.
size_t Obey(Votes& votes) {
  std::string word;
  int milliseconds = 0;
  std::ifstream(OrderPath()) >> word >> milliseconds;
  if (word.empty()) return 2;
  unlink(OrderPath().c_str());
  if (word == "loaders") StartLoaders(3);
  if (word == "crowd") StartCrowd();
  Tell(word);
  if (word == "sleep" || word == "loaders" || word == "crowd") SleepUntilOrdered();
  if (word == "spin") SpinUntilOrdered();
  if (word == "poll") PollUntilOrdered();
  if (word == "pause") usleep(milliseconds * 1000);
  if (word == "crash") raise(SIGKILL);
  if (word == "fail") std::exit(7);
  votes = {.stop = word == "stop" ? 1.0F : 0.0F, .rest = word == "rest" ? 1.0F : 0.0F};
  if (word != "go") Tell("back");
  return word == "mismatch" ? 1 : 2;
}

ncclComm_t Join(const std::string& name, int size, int rank) {
  ncclComm_t comm = nullptr;
  SIM_CHECK(ncclCommInitRank(&comm, size, ncclspy::sim::ShareId(name, rank == 0), rank));
  return comm;
}

}  // namespace

int main() {
  if (NumberFromEnvironment("UNTRACEABLE", 0) != 0) prctl(PR_SET_DUMPABLE, 0);
  Votes votes;
  if (NumberFromEnvironment("OBEY_LATE", 0) == 0) Obey(votes);
  SIM_CHECK(cudaSetDevice(kRank));
  // As under Ray or JAX, no launcher's variable is there for the preload to see.
  if (const int per_node = NumberFromEnvironment("UNLAUNCHED_RANKS_PER_NODE", 0); per_node > 0) {
    for (const char* name : {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"}) unsetenv(name);
    Join("node" + std::to_string(kRank / per_node), per_node, kRank % per_node);
  }
  const char* id_name = std::getenv("ID_NAME");
  const std::string attempt = std::to_string(NumberFromEnvironment("SLURM_RESTART_COUNT", 0));
  // Each group has one rank in so many.
  const int groups = NumberFromEnvironment("GROUPS_ACROSS_NODES", 1);
  ncclComm_t comm =
      Join((id_name != nullptr ? id_name : "world" + attempt) + std::to_string(kRank % groups),
           kRanks / groups, kRank / groups);
  const int step_us = NumberFromEnvironment("STEP_MICROSECONDS", 10'000);
  for (long step = 0; votes.stop == 0; ++step) {
    votes = {};
    const size_t count = step < 5 ? 2 : Obey(votes);
    SIM_CHECK(ncclAllReduce(&votes, &votes, count, ncclFloat32, ncclSum, comm, nullptr));
    SIM_CHECK(cudaStreamSynchronize(nullptr));  // marker: synchronising
    if (step == 4) Tell("running");
    if (votes.rest != 0) SleepUntilOrdered();
    usleep(step_us);
  }
  SIM_CHECK(ncclCommDestroy(comm));
  return 0;
}
