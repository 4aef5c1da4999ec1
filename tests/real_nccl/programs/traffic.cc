// A rank that repeats one operation and checks every result. docs/real-nccl.md has its settings.
#include <algorithm>
#include <chrono>
#include <random>
#include <thread>
#include <vector>

#include "tests/real_nccl/stand_ins/settings.h"
#include "tests/real_nccl/stand_ins/start.h"
#include "tools/sim/program.h"

// The preload does not hook the aliases, so with them NCCL is as unseen as if linked statically.
#define NCCL_CALL(name, ...) SIM_CHECK(uses_aliases ? p##name(__VA_ARGS__) : name(__VA_ARGS__))

namespace {

namespace sim = ncclspy::sim;
using ncclspy::rig::Die;
using ncclspy::rig::NumberSetting;
using Clock = std::chrono::steady_clock;

const int rank = sim::Rank();
const int ranks = sim::WorldSize();
const bool uses_aliases = NumberSetting("RIG_ALIASES", 0) != 0;

bool IsExchange() {
  const std::string_view name = ncclspy::rig::TextSetting("RIG_OPERATION");
  if (name.empty() || name == "all-reduce") return false;
  if (name != "exchange") Die("RIG_OPERATION must be all-reduce or exchange");
  return true;
}

// Small whole numbers add exactly in any order. The prime period shows up a misplaced slice.
float Pattern(size_t index) { return static_cast<float>(index % 1021 + 1); }

ncclComm_t Join() {
  ncclUniqueId id{};
  if (rank == 0) {
    NCCL_CALL(ncclGetUniqueId, &id);
    sim::PublishId("world", id);
  }
  id = sim::AwaitId("world");
  ncclComm_t comm = nullptr;
  NCCL_CALL(ncclCommInitRank, &comm, ranks, id, rank);
  return comm;
}

void Exchange(const float* input, float* output, size_t count, ncclComm_t comm,
              cudaStream_t stream) {
  NCCL_CALL(ncclGroupStart);
  NCCL_CALL(ncclSend, input, count, ncclFloat32, (rank + 1) % ranks, comm, stream);
  NCCL_CALL(ncclRecv, output, count, ncclFloat32, (rank + ranks - 1) % ranks, comm, stream);
  NCCL_CALL(ncclGroupEnd);
}

void CheckAndClear(std::vector<float>& output, int factor) {
  for (size_t i = 0; i < output.size(); ++i) {
    if (output[i] != Pattern(i) * factor) Die("wrong value at element " + std::to_string(i));
    output[i] = 0;
  }
}

}  // namespace

int main() {
  ncclspy::rig::Start();
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const bool is_exchange = IsExchange();
  const size_t count = NumberSetting("RIG_BYTES", 4 << 20) / sizeof(float);
  const uint64_t rounds = NumberSetting("RIG_ROUNDS", 10);
  const uint64_t ahead = std::max<uint64_t>(NumberSetting("RIG_AHEAD", 1), 1);
  const bool checks = NumberSetting("RIG_CHECK", 1) != 0;
  std::mt19937_64 random(NumberSetting("RIG_SEED", 0) * ranks + rank);
  std::uniform_int_distribution<uint64_t> pause(0, NumberSetting("RIG_PAUSE_MICROSECONDS", 0));

  std::vector<float> input(count);
  for (size_t i = 0; i < count; ++i) input[i] = Pattern(i) * (rank + 1);
  std::vector<std::vector<float>> outputs(ahead, std::vector<float>(count));
  const int factor = is_exchange ? (rank + ranks - 1) % ranks + 1 : ranks * (ranks + 1) / 2;

  cudaStream_t stream = nullptr;
  SIM_CHECK(cudaSetDevice(0));
  SIM_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  ncclComm_t comm = Join();
  std::printf("rank %d joined\n", rank);

  Clock::duration busy{};
  uint64_t timed_rounds = 0;
  for (uint64_t round = 0; round < rounds;) {
    const uint64_t calls = std::min(ahead, rounds - round);
    const Clock::time_point began = Clock::now();
    for (uint64_t call = 0; call < calls; ++call) {
      float* output = outputs[call].data();
      if (is_exchange) {
        Exchange(input.data(), output, count, comm, stream);
      } else {
        NCCL_CALL(ncclAllReduce, input.data(), output, count, ncclFloat32, ncclSum, comm, stream);
      }
    }
    SIM_CHECK(cudaStreamSynchronize(stream));
    if (round > 0) {  // The first calls connect and touch new memory.
      busy += Clock::now() - began;
      timed_rounds += calls;
    }
    for (uint64_t call = 0; checks && call < calls; ++call) CheckAndClear(outputs[call], factor);
    round += calls;
    std::printf("rank %d finished %lu rounds\n", rank, round);
    std::this_thread::sleep_for(std::chrono::microseconds(pause(random)));
  }
  if (timed_rounds > 0) {
    const double microseconds = std::chrono::duration<double, std::micro>(busy).count();
    std::printf("rank %d throughput %.3f MB/s, %.1f us a round\n", rank,
                static_cast<double>(timed_rounds * count * sizeof(float)) / microseconds,
                microseconds / static_cast<double>(timed_rounds));
  }
  NCCL_CALL(ncclCommDestroy, comm);
}
