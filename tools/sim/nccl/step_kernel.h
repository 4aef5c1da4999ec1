// The GPU's side of the step protocol.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "tools/sim/gpu/worker.h"
#include "tools/sim/nccl/bells.h"
#include "tools/sim/nccl/profiler.h"
#include "tools/sim/nccl/schedule.h"

namespace ncclspy::sim {

// One call, as launched.
struct Task {
  Schedule schedule;
  int mask = 0;
  void* event = nullptr;
};

// What a kernel does at one time: a collective, or all of a group's transfers.
struct KernelWork {
  uint64_t number = 0;
  std::vector<Task> tasks;
  bool never_starts = false;
  std::optional<int> freezes_at;  // The move that its strands do not make.
};

class StepKernel {
 public:
  StepKernel(const Fabric& fabric, const Topology& topology, const Profiler& profiler, Bells& bells)
      : fabric_(fabric), topology_(topology), profiler_(profiler), bells_(bells) {}

  void Begin(const KernelWork& work);
  // True if anything moved.
  bool Progress();
  bool finished() const { return blocks_.empty(); }
  void AwaitEvents() { reporter_->Tail().Wait(); }

 private:
  struct RunningStrand {
    Strand strand;
    bool for_transfers;
    int limit;  // Below its number of moves if it freezes.
    std::shared_ptr<const RunningStrand> after;
    int moves = 0;

    bool finished() const { return moves == strand.Moves(); }
  };

  // One task's part of one channel.
  struct Block {
    std::vector<std::shared_ptr<RunningStrand>> strands;
    std::shared_ptr<void*> event;  // Null if the mask leaves it out.
  };

  bool Move(RunningStrand& running);
  void ReportStart(const Task& task, int channel, Block& block);
  void ReportEnd(const Block& block);
  void Report(Work report);

  const Fabric& fabric_;
  const Topology& topology_;
  const Profiler& profiler_;
  Bells& bells_;
  const std::shared_ptr<Worker> reporter_ = std::make_shared<Worker>();
  uint64_t number_ = 0;
  std::vector<Block> blocks_;
};

}  // namespace ncclspy::sim
