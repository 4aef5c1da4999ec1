#include "tools/sim/nccl/transport.h"

#include <algorithm>
#include <utility>

namespace ncclspy::sim {

Transport::Transport(Fabric& fabric, std::shared_ptr<const Plugin> plugin, uint64_t hash,
                     const char* name, bool faulty)
    : fabric_(fabric), topology_(fabric), planner_(topology_, profiler_, faulty) {
  profiler_.Init(std::move(plugin), hash, name, topology_.hosts, fabric.size(), fabric.rank());
  StartThread([this] { RunThread(); });
}

std::shared_ptr<Transport::Launch> Transport::Issue(const std::vector<Collective>& collectives,
                                                    const std::vector<Transfer>& transfers,
                                                    bool captured) {
  const std::lock_guard lock(mutex_);
  return issued_.emplace_back(std::make_shared<Launch>(Launch{{collectives, transfers, captured}}));
}

void Transport::PlanIssued() {
  const std::lock_guard planning(planning_mutex_);
  for (;;) {
    std::unique_lock lock(mutex_);
    if (interrupted_ || issued_.empty() || (issued_[0]->captured && !issued_[0]->reached)) return;
    const std::shared_ptr<Launch> launch = std::move(issued_[0]);
    issued_.pop_front();
    lock.unlock();
    planner_.Plan(*launch, [&] { Post(*launch); });
  }
}

void Transport::Post(Launch& launch) {
  const std::lock_guard lock(mutex_);
  launch.planned = true;
  changed_.notify_all();
  if (launch.ops.empty()) return;
  new_ops_.insert(new_ops_.end(), launch.ops.begin(), launch.ops.end());
  drained_ = false;
  Bells::RingNow(fabric_, fabric_.rank());
}

bool Transport::Run(Launch& launch, size_t index, const std::function<bool()>& move_data) {
  std::unique_lock lock(mutex_);
  if (launch.captured && !std::exchange(launch.reached, true)) {
    lock.unlock();
    PlanIssued();  // This thread stands for CUDA's callback thread.
    lock.lock();
  }
  changed_.wait(lock, [&] { return launch.planned || interrupted_; });
  if (interrupted_) return false;
  const KernelWork& work = launch.works[index];
  if (!work.never_starts) new_work_ = work;
  lock.unlock();
  if (work.never_starts) return fabric_.Hang();

  // The data does not wait for the steps, so that a stuck rank holds up only those that need its
  // steps.
  Bells::RingNow(fabric_, fabric_.rank());
  if (!GetKnobs().steps.without_data && !move_data()) return false;
  fabric_.self().steps.data_moved = work.number;
  Bells::RingNow(fabric_, fabric_.rank());
  if (topology_.send_proxy != fabric_.rank()) Bells::RingNow(fabric_, topology_.send_proxy);
  lock.lock();
  changed_.wait(lock, [&] { return finished_work_ == work.number || interrupted_; });
  return !interrupted_;
}

void Transport::RunThread() {
  uint64_t work_begun = 0;
  for (;;) {
    bells_.Listen();
    std::unique_lock lock(mutex_);
    if (interrupted_) {
      thread_runs_ = false;
      changed_.notify_all();
      return;
    }
    const std::vector<ProxyOp> ops = std::exchange(new_ops_, {});
    const std::optional<KernelWork> work = std::exchange(new_work_, {});
    lock.unlock();

    for (const ProxyOp& op : ops) {
      if (op.is_send && topology_.send_proxy != fabric_.rank()) {
        to_give_.push_back(op);
        steps_given_[&fabric_.wire(op.route)] += op.steps;
      } else {
        proxy_.Append(op);
      }
    }
    ExchangeOps();
    if (work) {
      work_begun = work->number;
      kernel_.Begin(*work);
    }
    for (bool moved = true; moved;) {
      moved = kernel_.Progress();
      moved |= proxy_.Progress();
    }
    proxy_.WatchSenders();

    lock.lock();
    const uint64_t finished = kernel_.finished() ? work_begun : finished_work_;
    const bool drained = new_ops_.empty() && OwnOpsAreFinished();
    if (finished != finished_work_ || drained != drained_) changed_.notify_all();
    finished_work_ = finished;
    drained_ = drained;
    lock.unlock();
    bells_.Sleep();
  }
}

// PXN: gives this rank's sends to another process's proxy, and takes those of a third.
void Transport::ExchangeOps() {
  StepMember& self = fabric_.self().steps;
  while (!to_give_.empty() && self.ops_given - self.ops_taken < StepMember::kOutboxSize) {
    self.outbox[self.ops_given % StepMember::kOutboxSize] = to_give_.front();
    to_give_.pop_front();
    ++self.ops_given;
    bells_.Ring(topology_.send_proxy);
  }
  if (topology_.client == kNobody) return;
  StepMember& client = fabric_.member(topology_.client).steps;
  for (; client.ops_taken < client.ops_given; ++client.ops_taken) {
    proxy_.Append(client.outbox[client.ops_taken % StepMember::kOutboxSize]);
    bells_.Ring(topology_.client);
  }
}

bool Transport::OwnOpsAreFinished() const {
  return proxy_.idle() && std::ranges::all_of(steps_given_, [](const auto& given) {
           return given.first->completed == given.second;
         });
}

void Transport::Interrupt() {
  const std::lock_guard lock(mutex_);
  interrupted_ = true;
  changed_.notify_all();
  Bells::RingNow(fabric_, fabric_.rank());
}

void Transport::Drain() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return drained_ || interrupted_; });
}

void Transport::Close() {
  Interrupt();
  const std::lock_guard planning(planning_mutex_);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !thread_runs_; });
  lock.unlock();
  kernel_.AwaitEvents();
  profiler_.Finalize();
}

}  // namespace ncclspy::sim
