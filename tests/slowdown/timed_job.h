#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "collector/model/evidence.h"
#include "interpose/timing/events.h"

namespace ncclspy::testing {

// Takes what each rank did and when, in seconds, and records it as the preload would: the host by
// its events, and the GPU by a sample each millisecond. Every host has another clock.
class TimedJob {
 public:
  struct Launch {
    int line = 0;  // Of train.py.
    Op op = Op::kAllReduce;
    std::string group = "world";
    int peer = -1;  // A global rank.
    uint64_t count = 1;
    double issued = 0;   // By the host.
    double started = 0;  // On the GPU.
    double ended = 0;
  };

  explicit TimedJob(int ranks, int ranks_per_host = 8);

  void Group(const std::string& id, const std::vector<int>& members);
  const std::vector<int>& MembersOf(const std::string& group) const { return groups_.at(group); }

  // Launches at one instant are one group.
  void Add(int rank, const Launch& launch);
  void Synchronize(int rank, double from, double to);
  void StepOptimizer(int rank, double time);

  Evidence Record(bool with_gpu_times) const;

  // A call from these lines comes from within that file of a framework.
  std::map<int, std::string> frameworks;

 private:
  struct Rank {
    std::vector<preload::TimingEvent> events;
    std::vector<std::pair<uint64_t, uint64_t>> kernels;  // The start and end of each launch.
    std::vector<uint64_t> issued;
    uint64_t optimizer_steps = 0;
  };

  uint64_t OnClockOf(int rank, double seconds) const;
  Timing Time(const Rank& rank, bool with_gpu_times, Process& process) const;

  int ranks_per_host_;
  std::vector<Rank> ranks_;
  std::vector<Process> processes_;
  std::map<std::string, std::vector<int>> groups_;
};

}  // namespace ncclspy::testing
