// The host's side of the step protocol: it moves steps between a kernel and the network.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "tools/sim/nccl/bells.h"
#include "tools/sim/nccl/profiler.h"

namespace ncclspy::sim {

class Proxy {
 public:
  Proxy(Fabric& fabric, const Profiler& profiler, Bells& bells)
      : fabric_(fabric), profiler_(profiler), bells_(bells) {}

  // Its event starts now, though it may have to wait for earlier ones.
  void Append(const ProxyOp& op);
  // True if anything moved.
  bool Progress();
  // Call before sleeping. Fails the network if a posted receive has lost its sender.
  void WatchSenders();
  bool idle() const { return queues_.empty(); }

 private:
  struct RunningOp : ProxyOp {
    int after = -1;  // The op of its batch that comes first on its connection.
    bool active = false;
    uint64_t base = 0;  // The connection's steps before this op.
    int posted = 0;
    int accepted = 0;
    int arrived = 0;
    int done = 0;
    bool was_refused = false;
    uint64_t last_bytes = 0;
    std::optional<Bells::Clock::time_point> arrival;  // Of the next step on a slow link.
    void* event = nullptr;
    std::array<void*, kSlots> step_events{};

    int rank() const { return is_send ? route.from : route.to; }
    LinkMode ModeAt(int step) const { return step >= fault.step ? fault.mode : LinkMode::kHealthy; }
  };
  // One piece of work's ops in one queue. They become active together, and stop together.
  using OpBatch = std::vector<RunningOp>;
  // Rank, direction, channel and peer. A channel's transfers share a queue, whatever their peers.
  using QueueName = std::tuple<int, bool, int, int>;

  bool AwaitsData(const RunningOp& op) const;
  bool ProgressBatch(OpBatch& batch);
  bool ProgressSend(RunningOp& op, Wire& wire, int window);
  bool AcceptSend(RunningOp& op, Wire& wire);
  bool CarrySend(RunningOp& op, Wire& wire);
  bool ProgressReceive(RunningOp& op, Wire& wire, int window);
  void RetryLater();

  void StartStep(RunningOp& op, int step) const;
  void RecordStep(const RunningOp& op, int step, abi::EventState state) const;
  void StopStep(const RunningOp& op, int step) const;

  Fabric& fabric_;
  const Profiler& profiler_;
  Bells& bells_;
  std::map<QueueName, std::deque<OpBatch>> queues_;
  Bells::Clock::time_point last_move_;
  Bells::Clock::time_point next_probe_;
};

}  // namespace ncclspy::sim
