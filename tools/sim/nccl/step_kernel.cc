#include "tools/sim/nccl/step_kernel.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <tuple>
#include <utility>

namespace ncclspy::sim {
namespace {

uint64_t GpuClock() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

void StepKernel::Begin(const KernelWork& work) {
  number_ = work.number;
  // Transfers on one connection go in order.
  std::map<std::tuple<int, std::vector<int>, std::vector<int>>, std::shared_ptr<RunningStrand>>
      last;
  for (const Task& task : work.tasks) {
    for (const int channel : task.schedule.channels) {
      Block& block = blocks_.emplace_back();
      for (const Strand& strand : task.schedule.strands) {
        if (strand.channel != channel) continue;
        const int limit =
            work.freezes_at ? std::min(*work.freezes_at, strand.Moves() - 1) : strand.Moves();
        auto& latest = last[{channel, strand.sources, strand.targets}];
        latest = std::make_shared<RunningStrand>(
            RunningStrand{strand, task.schedule.for_transfers, limit, latest});
        block.strands.push_back(latest);
      }
      if ((task.mask & abi::kKernelChannel) != 0) ReportStart(task, channel, block);
    }
  }
}

bool StepKernel::Progress() {
  bool moved = false;
  for (const Block& block : blocks_) {
    for (const auto& strand : block.strands) {
      while (Move(*strand)) moved = true;
    }
  }
  if (fabric_.self().steps.data_moved < number_) return moved;
  std::erase_if(blocks_, [this](const Block& block) {
    const bool ended = std::ranges::all_of(block.strands, &RunningStrand::finished);
    if (ended) ReportEnd(block);
    return ended;
  });
  return moved;
}

bool StepKernel::Move(RunningStrand& running) {
  if (running.after && running.after->finished()) running.after = nullptr;
  if (running.after || running.moves == running.limit) return false;
  const Strand& strand = running.strand;
  const auto wire = [&](int from, int to) -> Wire& {
    return fabric_.wire({from, to, strand.channel, running.for_transfers});
  };
  const auto has_input = [&](int source) {
    const Wire& in = wire(source, topology_.rank);
    return (topology_.IsRemote(source) ? in.delivered : in.filled) > in.consumed;
  };
  const auto has_slot = [&](int target) {
    Wire& out = wire(topology_.rank, target);
    const int64_t oldest = static_cast<int64_t>(out.filled) - strand.window;
    if (!topology_.IsRemote(target)) return bells_.HasRoom(out, out.consumed, oldest);
    // Transfers share their slots, so they must wait to be offered one.
    if (running.for_transfers) return out.offered > out.filled;
    return static_cast<int64_t>(out.completed) > oldest;
  };

  const bool receives = strand.Receives(running.moves);
  const bool sends = strand.Sends(running.moves);
  if (receives && !std::ranges::all_of(strand.sources, has_input)) return false;
  if (sends && !std::ranges::all_of(strand.targets, has_slot)) return false;
  for (size_t i = 0; receives && i < strand.sources.size(); ++i) {
    Wire& in = wire(strand.sources[i], topology_.rank);
    ++in.consumed;
    if (!topology_.IsRemote(strand.sources[i])) bells_.RingWaiter(in);
  }
  for (size_t i = 0; sends && i < strand.targets.size(); ++i) {
    const int target = strand.targets[i];
    ++wire(topology_.rank, target).filled;
    bells_.Ring(topology_.IsRemote(target) ? topology_.send_proxy : target);
  }
  ++running.moves;
  return true;
}

void StepKernel::ReportStart(const Task& task, int channel, Block& block) {
  block.event = std::make_shared<void*>();
  const abi::Descriptor start{.type = abi::kKernelChannel,
                              .parent = task.event,
                              .kernel_channel = {static_cast<uint8_t>(channel), GpuClock()}};
  Report([this, start, mask = task.mask, event = block.event] {
    *event = profiler_.Start(mask, start);
  });
}

void StepKernel::ReportEnd(const Block& block) {
  if (!block.event) return;
  Report([this, event = block.event, time = GpuClock()] {
    profiler_.Record(*event, abi::kKernelEnded, time);
    profiler_.Stop(*event);
  });
}

// From 2.32 a thread of its own watches the kernels.
void StepKernel::Report(Work report) {
  if (GetKnobs().nccl_version >= 23200) {
    reporter_->Push(std::move(report));
  } else {
    report();
  }
}

}  // namespace ncclspy::sim
