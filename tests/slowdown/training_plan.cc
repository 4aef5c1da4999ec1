#include "tests/slowdown/training_plan.h"

#include <algorithm>
#include <deque>
#include <map>

#include "tests/bench/accuracy/random.h"

namespace ncclspy::testing {
namespace {

using enum TrainingPlan::Line;
using Members = std::vector<int>;

class Trainer {
 public:
  explicit Trainer(const TrainingPlan& plan)
      : plan_(plan),
        job_(plan.ranks(), plan.ranks_per_host),
        gpu_(plan.ranks()),
        host_(plan.ranks()) {
    for (int rank = 0; rank < plan.ranks(); ++rank) {
      const int per_replica = plan.tensor * plan.stages;
      if (plan.tensor > 1)
        job_.Group(TensorGroup(rank), Every(rank - rank % plan.tensor, 1, plan.tensor));
      if (plan.replicas > 1)
        job_.Group(DataGroup(rank), Every(rank % per_replica, per_replica, plan.replicas));
    }
  }

  TrainedJob Run() && {
    for (step_ = 1; step_ <= plan_.steps; ++step_) {
      for (int replica = 0; replica < plan_.replicas; ++replica) RunPipeline(replica);
      for (int rank = 0; plan_.replicas > 1 && rank < plan_.tensor * plan_.stages; ++rank)
        Collective(DataGroup(rank), kGradients);
      if (plan_.stages > 1) Collective("world", kLoss);
      for (int rank = 0; rank < plan_.ranks(); ++rank) {
        Synchronize(rank);
        if (plan_.has_optimizer) job_.StepOptimizer(rank, host_[rank]);
      }
      if (IsDue(plan_.evaluate_every)) Evaluate();
      if (IsDue(plan_.checkpoint_every)) SaveCheckpoint();
    }
    return {std::move(job_), std::ranges::max(gpu_)};
  }

 private:
  static Members Every(int first, int stride, int count) {
    Members members(count);
    for (int i = 0; i < count; ++i) members[i] = first + i * stride;
    return members;
  }
  std::string TensorGroup(int rank) const { return "tp" + std::to_string(rank / plan_.tensor); }
  std::string DataGroup(int rank) const {
    return "dp" + std::to_string(rank % (plan_.tensor * plan_.stages));
  }
  bool IsDue(int every) const { return every != 0 && step_ % every == 0; }
  double StepWork() const { return plan_.work * plan_.microbatches; }

  void Synchronize(int rank) {
    job_.Synchronize(rank, host_[rank], gpu_[rank]);
    host_[rank] = gpu_[rank];
  }

  void Launch(int rank, TimedJob::Launch launch) {
    constexpr double kOneCall = 1e-5;
    launch.started = gpu_[rank] += kOneCall;
    launch.issued = host_[rank] = plan_.host_runs_ahead ? host_[rank] + kOneCall : gpu_[rank];
    job_.Add(rank, launch);
    gpu_[rank] = std::max(gpu_[rank], launch.ended);
    if (!plan_.host_runs_ahead) Synchronize(rank);
  }

  void Collective(const std::string& group, int line, Op op = Op::kAllReduce) {
    double ended = 0;
    for (const int rank : job_.MembersOf(group)) ended = std::max(ended, gpu_[rank]);
    ended += plan_.transfer * plan_.transfer_factor(group, step_);
    for (const int rank : job_.MembersOf(group))
      Launch(rank, {.line = line, .op = op, .group = group, .ended = ended});
  }

  // One stage's forward or backward pass of a microbatch. False if its input has not been sent.
  bool TryPass(int first, bool is_forward) {
    const int onward = is_forward ? plan_.tensor : -plan_.tensor;
    const int stage = plan_.StageOf(first);
    const bool receives = stage != (is_forward ? 0 : plan_.stages - 1);
    const bool sends = stage != (is_forward ? plan_.stages - 1 : 0);
    if (receives && sent_[{first - onward, first}].empty()) return false;
    for (int rank = first; rank < first + plan_.tensor; ++rank) {
      if (receives) {
        std::deque<double>& sent = sent_[{rank - onward, rank}];
        Launch(rank, {.line = is_forward ? kReceiveForward : kReceiveBackward,
                      .op = Op::kRecv,
                      .peer = rank - onward,
                      .ended = std::max(gpu_[rank], sent.front()) + plan_.transfer});
        sent.pop_front();
      }
      gpu_[rank] += plan_.work * (is_forward ? 1 : 2) / 3 * plan_.work_factor(rank, step_);
    }
    if (plan_.tensor > 1) Collective(TensorGroup(first), is_forward ? kForward : kBackward);
    for (int rank = first; sends && rank < first + plan_.tensor; ++rank) {
      sent_[{rank, rank + onward}].push_back(gpu_[rank]);
      Launch(rank, {.line = is_forward ? kSendForward : kSendBackward,
                    .op = Op::kSend,
                    .peer = rank + onward,
                    .ended = gpu_[rank] + plan_.transfer});
    }
    return true;
  }

  void RunPipeline(int replica) {
    std::vector<int> forwards(plan_.stages);
    std::vector<int> backwards(plan_.stages);
    while (backwards[0] < plan_.microbatches) {
      for (int stage = 0; stage < plan_.stages; ++stage) {
        const bool is_forward = forwards[stage] < plan_.microbatches &&
                                forwards[stage] - backwards[stage] < plan_.stages - stage;
        if (backwards[stage] < plan_.microbatches &&
            TryPass((replica * plan_.stages + stage) * plan_.tensor, is_forward))
          ++(is_forward ? forwards : backwards)[stage];
      }
    }
  }

  void Evaluate() {
    for (int rank = 0; rank < plan_.ranks(); ++rank) gpu_[rank] += StepWork() * (rank == 0 ? 3 : 2);
    Collective("world", kEvaluation, Op::kAllGather);
  }

  void SaveCheckpoint() {
    for (int call = 0; call < std::max(plan_.checkpoint_calls, 1); ++call) {
      Synchronize(0);
      host_[0] = gpu_[0] += 5 * StepWork() / std::max(plan_.checkpoint_calls, 1);
      if (plan_.checkpoint_calls != 0) Collective("world", kCheckpoint, Op::kAllGather);
    }
  }

  const TrainingPlan& plan_;
  TimedJob job_;
  std::vector<double> gpu_;  // How far each rank's has come.
  std::vector<double> host_;
  std::map<std::pair<int, int>, std::deque<double>> sent_;
  int step_ = 0;
};

// From -1 to 1.
double Spread(accuracy::Random& random) {
  return static_cast<double>(random.Between(-1000, 1000)) / 1000;
}

}  // namespace

TrainedJob Train(const TrainingPlan& plan) { return Trainer(plan).Run(); }

TrainingPlan OrdinaryPlan(uint64_t seed) {
  accuracy::Random random(seed);
  TrainingPlan plan = {.tensor = random.OneOf({1, 1, 2}), .stages = random.OneOf({1, 1, 2, 4})};
  plan.replicas = plan.stages > 1 ? random.OneOf({1, 2, 4}) : random.OneOf({2, 3, 4, 8, 32});
  plan.ranks_per_host = random.OneOf({2, 4, 8});
  plan.microbatches =
      plan.stages > 1 ? plan.stages * random.OneOf({1, 2, 4}) : random.OneOf({1, 2});
  plan.steps = static_cast<int>(random.Between(30, 120));
  plan.work = random.OneOf({0.05, 0.1, 0.3}) / plan.microbatches;
  plan.transfer = plan.work * random.OneOf({0.002, 0.01, 0.03});
  plan.has_optimizer = random.Percent(75);
  plan.host_runs_ahead = random.Percent(30);
  plan.checkpoint_every = random.OneOf({0, 8, 20, 50});
  plan.checkpoint_calls = random.OneOf({0, 1, 10});
  plan.evaluate_every = random.OneOf({0, 0, 4, 25});
  const int warm_up = static_cast<int>(random.Between(0, 10));
  plan.work_factor = [seed, warm_up](int rank, int step) {
    accuracy::Random of_rank(seed * 1000 + rank);
    accuracy::Random of_step((seed * 1000 + rank) * 1000 + step);
    const double lasting = 1 + 0.015 * Spread(of_rank);
    const double compiling = step <= warm_up ? 3 + Spread(of_rank) : 1;
    const double hiccup = of_step.Between(0, 499) == 0 ? 2 : 1;
    // The sum of three has a standard deviation of 1.
    const double jitter = 1 + 0.02 * (Spread(of_step) + Spread(of_step) + Spread(of_step));
    return lasting * compiling * hiccup * jitter;
  };
  plan.transfer_factor = [seed](const std::string& group, int step) {
    accuracy::Random of_step((seed * 1000 + group.back()) * 1000 + step);
    return 1 + 0.3 * Spread(of_step);
  };
  return plan;
}

}  // namespace ncclspy::testing
