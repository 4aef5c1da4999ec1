#include "tools/sim/nccl/planner.h"

#include <unistd.h>

#include <algorithm>

#include "tools/sim/nccl/arithmetic.h"

namespace ncclspy::sim {
namespace {

Task MakeTask(Schedule schedule, const ApiCall& call) {
  // Calls that disagree take different steps, and so could not complete.
  if (GetKnobs().mismatch_completes) schedule.strands.clear();
  return {std::move(schedule), call.mask};
}

bool NeedsProxy(const Topology& topology, const Task& task) {
  const auto remote = [&](int peer) { return topology.IsRemote(peer); };
  return (task.mask & abi::kKernelChannel) != 0 ||
         std::ranges::any_of(task.schedule.strands, [&](const Strand& strand) {
           return std::ranges::any_of(strand.sources, remote) ||
                  std::ranges::any_of(strand.targets, remote);
         });
}

// By the time of the launch, NCCL counts the calls that only move data in bytes.
std::pair<size_t, ncclDataType_t> ReportedSize(const Collective& call) {
  if (call.kind == CollectiveKind::kBroadcast || call.kind == CollectiveKind::kAllGather) {
    return {call.count * SizeOf(call.type), ncclInt8};
  }
  return {call.count, call.type};
}

}  // namespace

void Planner::Plan(PlannedKernel& kernel, const Work& post) {
  std::vector<Task> tasks;
  tasks.reserve(kernel.collectives.size() + kernel.transfers.size());
  for (const Collective& call : kernel.collectives) {
    tasks.push_back(MakeTask(ScheduleCollective(topology_, call), call.api));
  }
  for (const Transfer& transfer : kernel.transfers) {
    tasks.push_back(MakeTask(ScheduleTransfer(topology_, transfer), transfer.api));
  }
  // A graph calls back into NCCL only if the proxy has something to do.
  const bool silent = kernel.captured && std::ranges::none_of(tasks, [&](const Task& task) {
                        return NeedsProxy(topology_, task);
                      });
  int group_mask = 0;
  for (Task& task : tasks) {
    if (silent) task.mask = 0;
    if (group_mask == 0) group_mask = task.mask;
  }

  void* group = profiler_.Start(group_mask, {.type = abi::kGroup});
  auto task = tasks.begin();
  for (const Collective& call : kernel.collectives) {
    const OperationIndex index{false, ++collectives_};
    task->event = StartEvent(call, *task, group, kernel.captured);
    AddWork(kernel, index).tasks.push_back(*task);
    AddOps(kernel, works_, *task++, index);
  }
  if (!kernel.transfers.empty()) AddWork(kernel, {true, ++transfer_groups_});
  for (const Transfer& transfer : kernel.transfers) {
    task->event = StartEvent(transfer, *task, group);
    kernel.works.back().tasks.push_back(*task);
    AddOps(kernel, works_, *task++, {true, ++transfers_[{transfer.peer, transfer.is_send}]});
  }
  post();
  for (const Task& launched : tasks) profiler_.Stop(launched.event);
  profiler_.Stop(group);
}

KernelWork& Planner::AddWork(PlannedKernel& kernel, OperationIndex index) {
  const StepKnobs& knobs = GetKnobs().steps;
  KernelWork& work = kernel.works.emplace_back();
  work.number = ++works_;
  work.never_starts = faulty_ && knobs.no_start.Hits(index, topology_.rank);
  if (faulty_ && knobs.freeze.Hits(index, topology_.rank)) work.freezes_at = knobs.freeze.step;
  return work;
}

void Planner::AddOps(PlannedKernel& kernel, uint64_t work, const Task& task,
                     OperationIndex index) const {
  for (const Strand& strand : task.schedule.strands) {
    for (const bool is_send : {false, true}) {
      for (const int peer : is_send ? strand.targets : strand.sources) {
        if (!topology_.IsRemote(peer)) continue;
        const Route route{is_send ? topology_.rank : peer, is_send ? peer : topology_.rank,
                          strand.channel, task.schedule.for_transfers};
        kernel.ops.push_back({.route = route,
                              .is_send = is_send,
                              .work = work,
                              .steps = strand.StepsPerConnection(),
                              .window = strand.window,
                              .chunk_bytes = strand.chunk_bytes,
                              .step_bytes = strand.step_bytes,
                              .fault = EffectOn(route, index),
                              .mask = task.mask,
                              .pid = getpid(),
                              .context = profiler_.context(),
                              .parent = task.event});
      }
    }
  }
}

LinkEffect Planner::EffectOn(const Route& route, OperationIndex index) const {
  const auto covers = [&](const LinkEnd& end, int rank) {
    if (!end.rank) return true;
    if (!end.whole_host || *end.rank >= std::ssize(topology_.host_of)) return *end.rank == rank;
    return topology_.host_of[*end.rank] == topology_.host_of[rank];
  };
  for (const LinkFault& fault : GetKnobs().steps.links) {
    if (faulty_ && fault.index.of_transfers == index.of_transfers &&
        fault.index.number <= index.number && covers(fault.from, route.from) &&
        covers(fault.to, route.to)) {
      LinkEffect effect = fault.effect;
      if (fault.index.number < index.number) effect.step = 0;
      return effect;
    }
  }
  return {};
}

void* Planner::StartEvent(const Collective& call, const Task& task, void* group, bool captured) {
  constexpr uint8_t kWarps = 17;
  uint64_t& sequence = sequences_[call.kind];
  const auto [count, type] = ReportedSize(call);
  const abi::Descriptor event{
      .type = abi::kColl,
      .parent = call.api.event,
      .rank = topology_.rank,
      .coll = {sequence, FunctionName(call.kind), call.input, call.output, count, call.root,
               DatatypeName(type), static_cast<uint8_t>(task.schedule.channels.size()), kWarps,
               task.schedule.is_tree ? "TREE" : "RING", "SIMPLE", group}};
  if (!captured || (task.mask & abi::kKernelChannel) != 0) ++sequence;
  return profiler_.Start(task.mask, event);
}

void* Planner::StartEvent(const Transfer& transfer, const Task& task, void* group) const {
  return profiler_.Start(
      task.mask,
      {.type = abi::kP2p,
       .parent = transfer.api.event,
       .rank = topology_.rank,
       .p2p = {transfer.is_send ? "Send" : "Recv", transfer.buffer, DatatypeName(transfer.type),
               transfer.bytes / SizeOf(transfer.type), transfer.peer,
               static_cast<uint8_t>(task.schedule.channels.size()), group}});
}

}  // namespace ncclspy::sim
