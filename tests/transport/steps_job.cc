// One rank of a job that repeats a pattern of NCCL calls.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <map>
#include <string>

#include "tools/sim/program.h"

namespace {

namespace sim = ncclspy::sim;

constexpr char kUsage[] = R"(usage: steps_job PATTERN [OPTION=NUMBER...]
PATTERN: all-reduce, all-gather, reduce-scatter, broadcast, reduce, ring, all-to-all, pipeline,
         two-comms (all-reduce in the ranks of equal parity, then in all)
  --rounds=5       They count from 1.
  --count=65536    Floats in a call; for each peer, where a call has a part for each.
  --ahead=1        Rounds to queue between waits for the stream.
  --graph=0        1 captures a round and replays it.
  --pause-ms=0     Sleep before each round.
One rank can differ in one round:
  --odd-rank=R --odd-round=N
  --odd-sleep-ms=MS   It sleeps first; for ever if MS is -1.
  --odd-skip=1        It leaves the round out.
  --odd-count=COUNT   It uses this count.
  --odd-exit=STATUS   It ends, without closing anything.
)";

[[noreturn]] void Usage() {
  std::fputs(kUsage, stderr);
  std::exit(2);
}

std::map<std::string, long> ParseOptions(int argc, char** argv) {
  std::map<std::string, long> options = {
      {"--rounds", 5},   {"--count", 65536},  {"--ahead", 1},     {"--graph", 0},
      {"--pause-ms", 0}, {"--odd-rank", -1},  {"--odd-round", 1}, {"--odd-sleep-ms", 0},
      {"--odd-skip", 0}, {"--odd-count", -1}, {"--odd-exit", -1}};
  for (int i = 2; i < argc; ++i) {
    const std::string argument = argv[i];
    const size_t equals = argument.find('=');
    const auto option = options.find(argument.substr(0, equals));
    if (equals == std::string::npos || option == options.end()) Usage();
    char* end = nullptr;
    option->second = std::strtol(argv[i] + equals + 1, &end, 10);
    if (*end != '\0' || end == argv[i] + equals + 1) Usage();
  }
  if (options["--ahead"] < 1 || options["--count"] < 0) Usage();
  return options;
}

struct Job {
  const int rank = sim::Rank();
  const int size = sim::WorldSize();
  ncclComm_t world = nullptr;
  ncclComm_t half = nullptr;
  cudaStream_t stream = nullptr;
  float* input = nullptr;
  float* output = nullptr;

  void AllReduce(size_t count) const {
    SIM_CHECK(ncclAllReduce(input, output, count, ncclFloat32, ncclSum, world, stream));
  }
  void AllGather(size_t count) const {
    SIM_CHECK(ncclAllGather(input, output, count, ncclFloat32, world, stream));
  }
  void ReduceScatter(size_t count) const {
    SIM_CHECK(ncclReduceScatter(input, output, count, ncclFloat32, ncclSum, world, stream));
  }
  void Broadcast(size_t count) const {
    SIM_CHECK(ncclBroadcast(input, output, count, ncclFloat32, 0, world, stream));
  }
  void Reduce(size_t count) const {
    SIM_CHECK(ncclReduce(input, output, count, ncclFloat32, ncclSum, 0, world, stream));
  }
  void Ring(size_t count) const {
    SIM_CHECK(ncclGroupStart());
    SIM_CHECK(ncclSend(input, count, ncclFloat32, (rank + 1) % size, world, stream));
    SIM_CHECK(ncclRecv(output, count, ncclFloat32, (rank + size - 1) % size, world, stream));
    SIM_CHECK(ncclGroupEnd());
  }
  void AllToAll(size_t count) const {
    SIM_CHECK(ncclGroupStart());
    for (int peer = 0; peer < size; ++peer) {
      SIM_CHECK(ncclSend(input + peer * count, count, ncclFloat32, peer, world, stream));
      SIM_CHECK(ncclRecv(output + peer * count, count, ncclFloat32, peer, world, stream));
    }
    SIM_CHECK(ncclGroupEnd());
  }
  // Forward through the ranks, and back.
  void Pipeline(size_t count) const {
    if (rank > 0) SIM_CHECK(ncclRecv(output, count, ncclFloat32, rank - 1, world, stream));
    if (rank + 1 < size) {
      SIM_CHECK(ncclSend(input, count, ncclFloat32, rank + 1, world, stream));
      SIM_CHECK(ncclRecv(output, count, ncclFloat32, rank + 1, world, stream));
    }
    if (rank > 0) SIM_CHECK(ncclSend(input, count, ncclFloat32, rank - 1, world, stream));
  }
  void TwoComms(size_t count) const {
    SIM_CHECK(ncclAllReduce(input, output, count, ncclFloat32, ncclSum, half, stream));
    AllReduce(count);
  }
};

using Pattern = void (Job::*)(size_t) const;

Pattern FindPattern(const std::string& name) {
  const std::map<std::string, Pattern> patterns = {{"all-reduce", &Job::AllReduce},
                                                   {"all-gather", &Job::AllGather},
                                                   {"reduce-scatter", &Job::ReduceScatter},
                                                   {"broadcast", &Job::Broadcast},
                                                   {"reduce", &Job::Reduce},
                                                   {"ring", &Job::Ring},
                                                   {"all-to-all", &Job::AllToAll},
                                                   {"pipeline", &Job::Pipeline},
                                                   {"two-comms", &Job::TwoComms}};
  if (!patterns.contains(name)) Usage();
  return patterns.at(name);
}

cudaGraphExec_t Capture(const Job& job, Pattern pattern, size_t count) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  SIM_CHECK(cudaStreamBeginCapture(job.stream, cudaStreamCaptureModeGlobal));
  std::invoke(pattern, job, count);
  SIM_CHECK(cudaStreamEndCapture(job.stream, &graph));
  SIM_CHECK(cudaGraphInstantiateWithFlags(&replay, graph, 0));
  SIM_CHECK(cudaGraphDestroy(graph));
  return replay;
}

void SleepMs(long milliseconds) {
  if (milliseconds < 0) {
    for (;;) pause();
  }
  const timespec time = {milliseconds / 1000, milliseconds % 1000 * 1'000'000};
  if (milliseconds > 0) nanosleep(&time, nullptr);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) Usage();
  const Pattern pattern = FindPattern(argv[1]);
  const std::map<std::string, long> options = ParseOptions(argc, argv);
  const long count = options.at("--count");
  std::setvbuf(stdout, nullptr, _IOLBF, 0);

  Job job;
  job.world = sim::JoinWorld();
  if (pattern == &Job::TwoComms) {
    SIM_CHECK(ncclCommSplit(job.world, job.rank % 2, job.rank, &job.half, nullptr));
  }
  SIM_CHECK(cudaStreamCreateWithFlags(&job.stream, cudaStreamNonBlocking));
  const bool has_parts =
      pattern == &Job::AllGather || pattern == &Job::ReduceScatter || pattern == &Job::AllToAll;
  const size_t bytes =
      std::max({count, options.at("--odd-count"), 1L}) * sizeof(float) * (has_parts ? job.size : 1);
  SIM_CHECK(cudaMalloc(reinterpret_cast<void**>(&job.input), bytes));
  SIM_CHECK(cudaMalloc(reinterpret_cast<void**>(&job.output), bytes));
  cudaGraphExec_t replay = options.at("--graph") != 0 ? Capture(job, pattern, count) : nullptr;

  for (long round = 1; round <= options.at("--rounds"); ++round) {
    const bool odd = job.rank == options.at("--odd-rank") && round == options.at("--odd-round");
    SleepMs(options.at("--pause-ms"));
    if (odd) SleepMs(options.at("--odd-sleep-ms"));
    if (odd && options.at("--odd-exit") >= 0) _exit(static_cast<int>(options.at("--odd-exit")));
    if (odd && options.at("--odd-count") >= 0) {
      std::invoke(pattern, job, options.at("--odd-count"));
    } else if (!odd || options.at("--odd-skip") == 0) {
      if (replay != nullptr) SIM_CHECK(cudaGraphLaunch(replay, job.stream));
      if (replay == nullptr) std::invoke(pattern, job, count);
    }
    std::printf("rank %d issued round %ld\n", job.rank, round);
    if (round % options.at("--ahead") == 0) SIM_CHECK(cudaStreamSynchronize(job.stream));
  }
  SIM_CHECK(cudaStreamSynchronize(job.stream));
  std::printf("rank %d finished\n", job.rank);

  if (replay != nullptr) SIM_CHECK(cudaGraphExecDestroy(replay));
  SIM_CHECK(ncclCommDestroy(job.half));
  SIM_CHECK(ncclCommDestroy(job.world));
}
