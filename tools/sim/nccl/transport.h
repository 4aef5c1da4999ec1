// A rank's progress thread, which plays both its proxy and its kernels' steps, and the way that
// launches and streams hand it their work.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "tools/sim/nccl/planner.h"
#include "tools/sim/nccl/proxy.h"

namespace ncclspy::sim {

class Transport {
 public:
  // One run of a kernel.
  struct Launch : PlannedKernel {
    bool reached = false;  // By its stream.
    bool planned = false;
  };

  Transport(Fabric& fabric, std::shared_ptr<const Plugin> plugin, uint64_t hash, const char* name,
            bool faulty);
  ~Transport() { Close(); }

  const Profiler& profiler() const { return profiler_; }

  // Fixes the order of kernels. It calls no plugin, since the caller holds the streams' lock.
  std::shared_ptr<Launch> Issue(const std::vector<Collective>& collectives,
                                const std::vector<Transfer>& transfers, bool captured);
  // Plans the kernels issued so far, up to one that a graph has not reached yet.
  void PlanIssued();
  // On the stream: runs the kernel's piece of work number `index`, and `move_data` beside it.
  // False if interrupted.
  bool Run(Launch& launch, size_t index, const std::function<bool()>& move_data);

  // Ends the progress thread for good.
  void Interrupt();
  // Waits until the proxy has finished this rank's ops.
  void Drain();
  // Interrupts, and finalizes the plugin.
  void Close();

 private:
  void Post(Launch& launch);
  void RunThread();
  void ExchangeOps();
  bool OwnOpsAreFinished() const;

  Fabric& fabric_;
  const Topology topology_;
  Profiler profiler_;

  std::mutex planning_mutex_;  // Taken before `mutex_`.
  Planner planner_;

  // The progress thread's own.
  Bells bells_{fabric_};
  Proxy proxy_{fabric_, profiler_, bells_};
  StepKernel kernel_{fabric_, topology_, profiler_, bells_};
  std::deque<ProxyOp> to_give_;
  std::map<const Wire*, uint64_t> steps_given_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Launch>> issued_;
  std::vector<ProxyOp> new_ops_;
  std::optional<KernelWork> new_work_;
  uint64_t finished_work_ = 0;
  bool drained_ = true;
  bool interrupted_ = false;
  bool thread_runs_ = true;
};

}  // namespace ncclspy::sim
