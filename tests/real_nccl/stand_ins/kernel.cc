#include "tests/real_nccl/stand_ins/kernel.h"

#include <nccl.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "tests/real_nccl/stand_ins/fault.h"
#include "tests/real_nccl/stand_ins/idling.h"
#include "tests/real_nccl/stand_ins/plan.h"
#include "tests/real_nccl/stand_ins/settings.h"

namespace ncclspy::rig {
namespace {

int library_version = 0;
uint32_t all_reduce_function = 0;
std::atomic<uint64_t> kernels_begun = 0;

[[noreturn]] void StopForever() {
  for (;;) pause();
}

class Kernel {
 public:
  Kernel(const KernelArguments& arguments, uint64_t round)
      : plan_(PlanKernel(arguments, all_reduce_function)), round_(round) {}

  void Run() {
    if (round_ == GetFault().round && GetFault().kind != FaultKind::kNone) PrepareFault();
    for (;;) {
      const uint64_t steps_before = steps_taken_;
      for (ChannelPlan& channel : plan_.channels) StartStage(channel);
      for (ChannelPlan& channel : plan_.channels) Advance(channel);
      if (std::ranges::all_of(plan_.channels, [](auto& c) { return c.stages.empty(); })) return;
      if (steps_taken_ == steps_before) Idle();
    }
  }

 private:
  bool IsAborted() const { return std::atomic_ref(*plan_.communicator->aborted) != 0; }

  void PrepareFault() {
    uint64_t steps = 0;
    for (const ChannelPlan& channel : plan_.channels) {
      for (const Stage& stage : channel.stages) {
        for (const Lane& lane : stage.lanes) {
          steps += lane.size();
          if (GetFault().HitsSends() && !lane.empty()) AwaitEarlierSends(lane.front().to);
        }
      }
    }
    fault_step_ = std::min(GetFault().step, steps - 1);
  }

  // A kernel ends before its last slices have left, and the fault must not hit an earlier round.
  void AwaitEarlierSends(const Connection* to) const {
    while (to != nullptr && HasUnsentData(*to) && !IsAborted()) Idle();
  }

  void Record(WorkRecords* all_records, const ChannelPlan& channel) const {
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    uint64_t work = plan_.communicator->channels[channel.channel].finished_works;
    for (const bool is_profiled : channel.stages.front().work_is_profiled) {
      auto& record = all_records[channel.channel].records[++work % kWorkRecords];
      if (!is_profiled) continue;
      record.nanoseconds = std::chrono::nanoseconds(now).count();
      std::atomic_ref(record.work) = work;
    }
  }

  void StartStage(ChannelPlan& channel) const {
    if (channel.stages.empty() || channel.stages.front().has_started) return;
    channel.stages.front().has_started = true;
    Record(plan_.communicator->started, channel);
  }

  void Advance(ChannelPlan& channel) {
    if (channel.stages.empty()) return;
    Stage& stage = channel.stages.front();
    for (Lane& lane : stage.lanes) {
      if (lane.empty() || !IsReady(lane.front())) continue;
      ApplyFault();
      Take(lane.front());
      lane.pop_front();
      ++steps_taken_;
      NoteProgress();
    }
    const bool is_aborted = IsAborted();
    if (!is_aborted && !std::ranges::all_of(stage.lanes, &Lane::empty)) return;
    Record(plan_.communicator->completed, channel);
    plan_.communicator->channels[channel.channel].finished_works += stage.work_is_profiled.size();
    channel.stages.erase(channel.stages.begin(),
                         is_aborted ? channel.stages.end() : channel.stages.begin() + 1);
  }

  void ApplyFault() const {
    const Fault& fault = GetFault();
    if (steps_taken_ == fault_step_) ArmFault();
    if (!IsFaultArmed() || fault.HitsSends()) return;
    AnnounceFault();
    if (fault.kind == FaultKind::kFrozenKernel) StopForever();
    std::this_thread::sleep_for(std::chrono::microseconds(fault.step_microseconds));
  }

  Plan plan_;
  uint64_t round_;
  uint64_t steps_taken_ = 0;
  uint64_t fault_step_ = UINT64_MAX;
};

}  // namespace

void PrepareKernels(const Library& library) {
  pncclGetVersion(&library_version);
  if (library_version != kPlayedVersion) return;
  // The table has a row for each collective, reduction, type, algorithm and protocol.
  constexpr int kRingSimpleFloatSumRow = 147;
  const auto* functions = reinterpret_cast<const int*>(library.Find("ncclDevFuncRowToId").address);
  all_reduce_function = functions[kRingSimpleFloatSumRow];
}

void RunKernel(const KernelArguments& arguments) {
  const uint64_t round = kernels_begun++;
  if (library_version != kPlayedVersion) {
    std::printf("rig: kernels of NCCL %d never start\n", library_version);
    std::fflush(stdout);
    StopForever();
  }
  if (GetFault().kind == FaultKind::kUnstartedKernel && round == GetFault().round) {
    AnnounceFault();
    StopForever();
  }
  NoteProgress();
  Kernel(arguments, round).Run();
}

}  // namespace ncclspy::rig
