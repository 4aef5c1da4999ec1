// The launch of a kernel: its calls become tasks and proxy ops, and the profiler hears of them.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "tools/sim/nccl/step_kernel.h"

namespace ncclspy::sim {

struct PlannedKernel {
  std::vector<Collective> collectives;
  std::vector<Transfer> transfers;
  bool captured = false;

  // Filled in by the planner.
  std::vector<KernelWork> works;
  std::vector<ProxyOp> ops;
};

class Planner {
 public:
  Planner(const Topology& topology, const Profiler& profiler, bool faulty)
      : topology_(topology), profiler_(profiler), faulty_(faulty) {}

  // Calls `post` once the plan is complete, while the events of its tasks are still open.
  void Plan(PlannedKernel& kernel, const Work& post);

 private:
  KernelWork& AddWork(PlannedKernel& kernel, OperationIndex index);
  void AddOps(PlannedKernel& kernel, uint64_t work, const Task& task, OperationIndex index) const;
  LinkEffect EffectOn(const Route& route, OperationIndex index) const;
  void* StartEvent(const Collective& call, const Task& task, void* group, bool captured);
  void* StartEvent(const Transfer& transfer, const Task& task, void* group) const;

  const Topology& topology_;
  const Profiler& profiler_;
  const bool faulty_;
  uint64_t works_ = 0;
  uint64_t collectives_ = 0;
  uint64_t transfer_groups_ = 0;
  std::map<std::pair<int, bool>, uint64_t> transfers_;  // By peer and direction.
  std::map<CollectiveKind, uint64_t> sequences_;
};

}  // namespace ncclspy::sim
