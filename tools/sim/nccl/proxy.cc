#include "tools/sim/nccl/proxy.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace ncclspy::sim {

void Proxy::Append(const ProxyOp& op) {
  RunningOp running{op};
  const int peer = op.is_send ? op.route.to : op.route.from;
  running.event = profiler_.Start(op.context, op.mask,
                                  {.type = abi::kProxyOp,
                                   .parent = op.parent,
                                   .rank = running.rank(),
                                   .proxy_op = {op.pid, static_cast<uint8_t>(op.route.channel),
                                                peer, op.steps, op.chunk_bytes, op.is_send}});
  std::deque<OpBatch>& queue =
      queues_[{running.rank(), op.is_send, op.route.channel, op.route.for_transfers ? -1 : peer}];
  if (queue.empty() || queue.back()[0].work != op.work) queue.emplace_back();
  OpBatch& batch = queue.back();
  for (int i = 0; i < std::ssize(batch); ++i) {
    if (batch[i].route.from == op.route.from && batch[i].route.to == op.route.to) running.after = i;
  }
  batch.push_back(running);
}

bool Proxy::Progress() {
  bool moved = false;
  for (auto& [name, queue] : queues_) {
    OpBatch& batch = queue.front();
    moved |= ProgressBatch(batch);
    if (std::ranges::any_of(batch, [](auto& op) { return op.done < op.steps; })) continue;
    // The next transfers' slots would otherwise be offered to a GPU that seems to ignore them.
    if (batch.front().route.for_transfers &&
        std::ranges::any_of(batch, [this](auto& op) { return AwaitsData(op); }))
      continue;
    for (const RunningOp& op : batch) profiler_.Stop(op.event);
    queue.pop_front();
  }
  std::erase_if(queues_, [](const auto& entry) { return entry.second.empty(); });
  if (moved) last_move_ = Bells::Clock::now();
  return moved;
}

void Proxy::WatchSenders() {
  if (fabric_.network_error() != ncclSuccess) return;
  const auto now = Bells::Clock::now();
  const bool due = now >= next_probe_;
  if (due) next_probe_ = now + kProbeInterval;
  for (const auto& [name, queue] : queues_) {
    for (const RunningOp& op : queue.front()) {
      const int sender = op.route.from;
      if (op.is_send || op.arrived == op.posted || !fabric_.IsOverNetwork(sender)) continue;
      bells_.WakeAt(next_probe_);
      if (due && fabric_.HasClosed(sender) &&
          fabric_.wire(op.route).arrived <= op.base + op.arrived) {
        fabric_.ReportClosed(sender);
      }
    }
  }
}

bool Proxy::AwaitsData(const RunningOp& op) const {
  return fabric_.member(op.rank()).steps.data_moved < op.work;
}

bool Proxy::ProgressBatch(OpBatch& batch) {
  // A batch shares 16 slots. NCCL's batches hold at most 8 transfers, so each gets at least 2.
  const int share = std::max(2, 16 / static_cast<int>(batch.size()));
  bool moved = false;
  for (RunningOp& op : batch) {
    if (op.after >= 0 && batch[op.after].done < batch[op.after].steps) continue;
    Wire& wire = fabric_.wire(op.route);
    if (!std::exchange(op.active, true)) {
      op.base = op.is_send ? wire.offered : wire.posted;
      profiler_.Record(op.event, abi::kOpActive);
    }
    const int window = std::min(op.window, share);
    moved |= op.is_send ? ProgressSend(op, wire, window) : ProgressReceive(op, wire, window);
  }
  return moved;
}

bool Proxy::ProgressSend(RunningOp& op, Wire& wire, int window) {
  if (op.posted < std::min(op.steps, op.done + window)) {
    StartStep(op, op.posted);
    ++wire.offered;
    bells_.Ring(op.rank());
    RecordStep(op, op.posted++, abi::kSendOffered);
    return true;
  }
  if (AcceptSend(op, wire) || CarrySend(op, wire)) return true;
  // A collective whose data still waits for a peer must look held back by the network. Otherwise
  // its kernel would seem to wait for nothing.
  const bool held = !op.route.for_transfers && op.done + 1 == op.steps && AwaitsData(op);
  if (op.done == op.arrived || held) return false;
  StopStep(op, op.done++);
  ++wire.completed;
  bells_.Ring(op.rank());
  return true;
}

bool Proxy::AcceptSend(RunningOp& op, Wire& wire) {
  const uint64_t position = op.base + op.accepted;
  if (op.accepted == op.posted || wire.filled <= position) return false;
  RecordStep(op, op.accepted, abi::kSendReady);
  const LinkMode mode = op.ModeAt(op.accepted);
  const int64_t unbuffered = static_cast<int64_t>(position) - GetKnobs().steps.network_buffer;
  const bool swallowed = mode == LinkMode::kLose || mode == LinkMode::kBlock;
  if (mode == LinkMode::kRefuse || (!swallowed && !bells_.HasRoom(wire, wire.posted, unbuffered))) {
    RetryLater();
    return false;
  }
  op.last_bytes = op.step_bytes;
  RecordStep(op, op.accepted++, abi::kSendAccepted);
  return true;
}

// The network's part.
bool Proxy::CarrySend(RunningOp& op, Wire& wire) {
  const LinkMode mode = op.ModeAt(op.arrived);
  if (op.arrived == op.accepted || mode == LinkMode::kBlock) return false;
  if (mode == LinkMode::kSlow) {
    const auto now = Bells::Clock::now();
    if (!op.arrival) op.arrival = now + std::chrono::milliseconds(op.fault.delay_ms);
    if (now < *op.arrival) {
      bells_.WakeAt(*op.arrival);
      return false;
    }
    op.arrival.reset();
  }
  ++op.arrived;
  if (mode != LinkMode::kLose) {
    ++wire.arrived;
    bells_.Ring(op.route.to);
  }
  return true;
}

bool Proxy::ProgressReceive(RunningOp& op, Wire& wire, int window) {
  if (op.posted < std::min(op.steps, op.done + window)) {
    StartStep(op, op.posted);
    // The network refuses each op's first try, so that every plugin meets a repeated start.
    if (!std::exchange(op.was_refused, true)) return true;
    if (op.ModeAt(op.posted) != LinkMode::kRefuseReceive) {
      RecordStep(op, op.posted++, abi::kReceivePosted);
      ++wire.posted;
      bells_.RingWaiter(wire);
      return true;
    }
    RetryLater();
  }
  if (op.arrived < op.posted && wire.arrived > op.base + op.arrived) {
    op.last_bytes = op.step_bytes;
    RecordStep(op, op.arrived, abi::kReceiveArrived);
    RecordStep(op, op.arrived++, abi::kReceiveDelivered);
    ++wire.delivered;
    return true;
  }
  if (op.done == op.arrived || wire.consumed <= op.base + op.done) return false;
  StopStep(op, op.done++);
  return true;
}

// NCCL spins. Ever rarer tries show a plugin the same repeats, and leave the CPU to other ranks.
void Proxy::RetryLater() {
  using std::chrono::milliseconds;
  const auto now = Bells::Clock::now();
  bells_.WakeAt(now + std::clamp<Bells::Clock::duration>(now - last_move_, milliseconds(20),
                                                         milliseconds(1000)));
}

void Proxy::StartStep(RunningOp& op, int step) const {
  op.step_events[step % kSlots] = profiler_.Start(
      op.context, op.mask,
      {.type = abi::kProxyStep, .parent = op.event, .rank = op.rank(), .step = step});
}

void Proxy::RecordStep(const RunningOp& op, int step, abi::EventState state) const {
  if (op.event != nullptr) profiler_.Record(op.step_events[step % kSlots], state, op.last_bytes);
}

void Proxy::StopStep(const RunningOp& op, int step) const {
  profiler_.Stop(op.step_events[step % kSlots]);
}

}  // namespace ncclspy::sim
