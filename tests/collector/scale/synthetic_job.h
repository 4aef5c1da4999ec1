#pragma once

#include <algorithm>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "collector/model/process.h"

namespace ncclspy::testing {

// A job with tensor, pipeline and data parallelism, as its segments would show it a minute after
// its last call.
class SyntheticJob {
 public:
  static constexpr int kStages = 4;

  enum class Fault : uint8_t {
    kMissing,      // One rank stops in the middle of the last step, and the others wait at its end.
    kMismatch,     // One rank has another count in the all-reduce of all ranks that ends that step.
    kStall,        // That all-reduce matches, and never finishes.
    kOldMismatch,  // As kMismatch, but 20 steps earlier. It completed, and the job has exited.
    kNone,         // The job has exited.
  };

  // `ranks` is a multiple of tensor_size * kStages. A step has layers * 4 + 10 calls.
  SyntheticJob(int ranks, int tensor_size, int layers, size_t kept_calls, int stack_depth,
               Fault fault = Fault::kMissing)
      : ranks_(ranks),
        tensor_size_(tensor_size),
        layers_(layers),
        kept_calls_(kept_calls),
        fault_(fault) {
    for (int site = 0; site < layers * 4 + 10; ++site)
      stacks_.push_back(MakeStack(site, stack_depth));
  }

  int culprit() const { return ranks_ * 5 / 8 + 1; }

  Process MakeProcess(int rank) const {
    const std::string host = "node" + std::to_string(rank / 8);
    Process process = {
        .host = host,
        .pid = 1000 + rank % 8,
        .start_ticks = 1,
        .program = "/usr/bin/python3",
        .launch = {.job_id = "81234", .master = "node0:29500", .torch = {rank, ranks_}},
        .nccl_version = 22803,
        .settings = {{"NCCL_DEBUG", "WARN"},
                     {"NCCL_IB_HCA", "mlx5"},
                     {"NCCL_SOCKET_IFNAME", "eth0"}},
        .clock = host,
        .unix_offset = 1'700'000'000 * kSecond,
        .started = kSecond,
        .memberships = Memberships(rank),
        .stacks = stacks_};
    const std::vector<Call> step = Step(process);
    for (const Call& call : step) AddToHistory(call, process);

    const size_t skipped_steps = 1000;
    const size_t steps = kept_calls_ / (layers_ * 4 + 8) + 2;  // The end stages make fewer calls.
    for (const Call& call : step) SequenceOf(call, process).issued += skipped_steps;
    const auto has = [&](Fault fault) { return rank == culprit() && fault_ == fault; };
    const size_t total = steps * step.size() - (has(Fault::kMissing) ? step.size() / 2 : 0);
    std::minstd_rand jitter(rank + 1);
    for (size_t i = 0; i < total; ++i) {
      Call call = step[i % step.size()];
      Sequence& sequence = SequenceOf(call, process);
      call.index = sequence.EditHistories().arguments.exact_through =
          sequence.EditHistories().sites.exact_through = ++sequence.issued;
      const Nanos step_start = static_cast<Nanos>(skipped_steps + i / step.size()) * kSecond;
      call.entered = step_start + static_cast<Nanos>(i % step.size() * 5 * kMillisecond +
                                                     jitter() % kMillisecond);
      call.duration_us = 8 + jitter() % 30;
      if ((has(Fault::kMismatch) && i + 1 == total) ||
          (has(Fault::kOldMismatch) && i + 1 + 20 * step.size() == total))
        ChangeCount(call, sequence.EditHistories().arguments, fault_ == Fault::kOldMismatch);
      if (total - i <= kept_calls_) process.calls.Edit().push_back(call);
    }
    for (const Call& call : step) {
      process.memberships[call.membership].site_counts.Edit().push_back(
          {call.stack, skipped_steps + steps});
    }
    process.sampled = process.last_alive = static_cast<Nanos>(skipped_steps + steps + 60) * kSecond;
    AddSteps(step, skipped_steps + steps, jitter, process);
    if (fault_ == Fault::kOldMismatch || fault_ == Fault::kNone) {
      process.liveness = Liveness::kExited;
      process.exit_status = 0;
      process.last_alive = process.calls.back().entered + kSecond;
    } else if (!has(Fault::kMissing)) {
      process.memberships[kWorld].polls_began = process.calls.back().entered;
      process.memberships[kWorld].last_poll = process.sampled;
    }
    return process;
  }

 private:
  enum Group : uint16_t { kWorld, kTensor, kPipeline, kData };

  static StackRef MakeStack(int site, int depth) {
    Stack stack = {.site = static_cast<uint64_t>(site) + 1};
    for (int i = 0; i < depth; ++i) {
      const std::string number = std::to_string(i);
      stack.python.push_back(
          {"forward_" + number,
           "/opt/venv/lib/python3.12/site-packages/torch/nn/module_" + number + ".py", 100 + i});
      stack.native.push_back(
          {.function = "c10d::ProcessGroupNCCL::call_" + number + "(std::vector<at::Tensor>&)",
           .module = "/opt/venv/lib/libtorch_cuda.so",
           .offset = 4096u * i});
    }
    stack.python[depth / 4] = {"step", "/job/train.py", 200 + site};
    return std::make_shared<const Stack>(stack);
  }

  std::vector<Membership> Memberships(int rank) const {
    const int per_stage = ranks_ / kStages;
    const auto member = [&](const std::string& name, int which, int size, int place) {
      return Membership{.id = name + std::to_string(which),
                        .name = name,
                        .size = size,
                        .rank = place,
                        .gpu = {rank % 8, "GPU-" + std::to_string(rank)},
                        .created = kSecond};
    };
    return {member("world", 0, ranks_, rank),
            member("tensor", rank / tensor_size_, tensor_size_, rank % tensor_size_),
            member("pipeline", rank % per_stage, kStages, rank / per_stage),
            member("data", rank / per_stage * tensor_size_ + rank % tensor_size_,
                   per_stage / tensor_size_, rank % per_stage / tensor_size_)};
  }

  std::vector<Call> Step(Process& process) const {
    std::vector<Call> step;
    uint32_t site = 0;
    const auto add = [&](Group group, Op op, uint64_t count, int peer = -1) {
      const bool has_partner = peer >= 0 && peer < kStages;
      if (!IsSendOrRecv(op) || has_partner) {
        step.push_back({.count = count,
                        .stack = site,
                        .peer = peer,
                        .membership = group,
                        .op = op,
                        .dtype = DataType::kBfloat16,
                        .reduction = HasReduction(op) ? Reduction::kSum : Reduction::kUnknown,
                        .thread = 1,
                        .stream = static_cast<uint8_t>(group + 1)});
      }
      ++site;
    };
    Membership& pipeline = process.memberships[kPipeline];
    for (const int direction : {1, -1}) {
      const int neighbour = pipeline.rank - direction;
      if (neighbour >= 0 && neighbour < kStages) pipeline.peers.push_back({neighbour});
      add(kPipeline, Op::kRecv, 1 << 22, neighbour);
      for (int layer = 0; layer < layers_; ++layer) {
        add(kTensor, Op::kAllGather, 1 << 20);
        add(kTensor, Op::kReduceScatter, 1 << 20);
      }
      add(kPipeline, Op::kSend, 1 << 22, pipeline.rank + direction);
    }
    for (int bucket = 0; bucket < 5; ++bucket) add(kData, Op::kAllReduce, 25'000'000 + bucket);
    add(kWorld, Op::kAllReduce, 1);
    return step;
  }

  static Sequence& SequenceOf(const Call& call, Process& process) {
    Membership& membership = process.memberships[call.membership];
    if (IsCollective(call.op)) return membership.collectives;
    PeerTraffic& traffic = *std::ranges::find(membership.peers, call.peer, &PeerTraffic::peer);
    return call.op == Op::kSend ? traffic.sends : traffic.receives;
  }

  static void ChangeCount(Call& call, History& arguments, bool goes_on) {
    Call next = call;
    ++next.index;
    next.entered += kSecond;
    ++call.count;
    arguments.departures.push_back({call});
    if (goes_on) arguments.departures.push_back({next});
  }

  // As many totals and backward passes as a segment keeps.
  static void AddSteps(const std::vector<Call>& step, uint64_t steps, std::minstd_rand& jitter,
                       Process& process) {
    const auto about = [&](Nanos time) {
      return time + static_cast<Nanos>(jitter()) % (time / 50);
    };
    const auto totals = [&](uint64_t first, int count) {
      return StepTimes{first,
                       static_cast<uint64_t>(count),
                       about(count * 800 * kMillisecond),
                       about(count * 200 * kMillisecond),
                       about(100 * kMillisecond),
                       0,
                       1U << 30,
                       true};
    };
    Times& times = process.timing.Edit().host;
    times.counted_by = CountedBy::kOptimizerSteps;
    for (uint64_t number = steps - 128; number < steps; ++number) {
      times.latest.push_back(totals(number, 1));
      const Nanos began = static_cast<Nanos>(number) * kSecond + about(110 * kMillisecond);
      process.training.Edit().passes.push_back({static_cast<uint32_t>(number),
                                                static_cast<uint32_t>(number - 1), began,
                                                began + about(500 * kMillisecond)});
    }
    for (uint64_t first = 1; first + 16 < steps; first += 16)
      times.windows.push_back(totals(first, 16));
    uint32_t previous = step.back().stack;
    for (const Call& call : step) {
      const auto launches = [&](int count) {
        return LaunchTotals{static_cast<uint64_t>(count), about(count * 16 * kMillisecond),
                            about(count * 4 * kMillisecond)};
      };
      times.sites.push_back({call.stack,
                             std::exchange(previous, call.stack),
                             call.membership,
                             call.op,
                             call.count,
                             &call == step.data(),
                             false,
                             launches(static_cast<int>(steps)),
                             {launches(kStepsPerSiteWindow), launches(kStepsPerSiteWindow),
                              launches(kStepsPerSiteWindow)}});
    }
  }

  // Every call of the first step is a departure, and the last of them starts the repetition.
  static void AddToHistory(Call call, Process& process) {
    Sequence& sequence = SequenceOf(call, process);
    call.index = sequence.EditHistories().sites.departures.size() + 1;
    call.entered = 2 * kSecond + call.stack;
    sequence.EditHistories().arguments.departures.push_back(
        {call, static_cast<uint32_t>(call.index)});
    sequence.EditHistories().sites.departures.push_back({call, static_cast<uint32_t>(call.index)});
  }

  int ranks_;
  int tensor_size_;
  int layers_;
  size_t kept_calls_;
  Fault fault_;
  std::vector<StackRef> stacks_;
};

}  // namespace ncclspy::testing
