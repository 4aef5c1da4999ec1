// A rank that all-reduces for ever. Arguments: `segfault`, `out_of_memory` or anything else, the
// rank to which that happens, the step, and its cgroup's file for pids. After that step each rank
// makes a file with its pid.
#include <sys/mman.h>

#include <cstring>
#include <fstream>

#include "tools/sim/program.h"

namespace {

char* MapBytes(size_t size, int protection) {
  return static_cast<char*>(mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

// Stops well above its cgroup's limit, so that it cannot take the machine's memory by mistake.
void UseUpMemory() {
  constexpr size_t kMostBytes = size_t{1} << 30;
  std::memset(MapBytes(kMostBytes, PROT_READ | PROT_WRITE), 1, kMostBytes);
  std::exit(3);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5 || !(std::ofstream(argv[4]) << getpid() << '\n' << std::flush)) return 2;
  const std::string fate = std::stoi(argv[2]) == ncclspy::sim::Rank() ? argv[1] : "";
  const int fatal_step = std::stoi(argv[3]);
  ncclComm_t comm = ncclspy::sim::JoinWorld();
  float value = 0;
  for (int step = 0;; ++step) {
    SIM_CHECK(ncclAllReduce(&value, &value, 1, ncclFloat32, ncclSum, comm, nullptr));
    SIM_CHECK(cudaDeviceSynchronize());
    usleep(2000);
    if (step != fatal_step) continue;
    std::ofstream(ncclspy::sim::IdPath(std::to_string(getpid()) + ".running")).put('\n');
    if (fate == "segfault") *static_cast<volatile char*>(MapBytes(1, PROT_NONE)) = 1;
    if (fate == "out_of_memory") UseUpMemory();
  }
}
