#include "interpose/timing/timekeeper.h"

#include <algorithm>

namespace ncclspy::preload {
namespace {

constexpr uint32_t kMostLatestSteps = 256;
constexpr uint32_t kMostWindows = 64;
// A GPU that reaches a launch within this was waiting for its host.
constexpr uint64_t kPromptStart = 1'000'000;

Table<segment::StepTimes> PartOf(Table<segment::StepTimes> table, uint32_t parts, uint32_t part,
                                 uint32_t most) {
  const uint32_t capacity = std::min(table.capacity / parts, most);
  return {table.records + size_t{part} * capacity, capacity};
}

}  // namespace

void Timekeeper::Init(const StepTimer::Tables& tables, Table<segment::SiteTimes> gpu_sites,
                      segment::Process* process) {
  times_gpu_ = gpu_sites.capacity != 0;
  process_ = process;
  const uint32_t parts = times_gpu_ ? 2 : 1;
  for (uint32_t part = 0; part < parts; ++part) {
    (part == 0 ? host_ : gpu_)
        .Init(static_cast<segment::TimedBy>(part),
              {PartOf(tables.steps, parts, part, kMostLatestSteps),
               PartOf(tables.windows, parts, part, kMostWindows),
               part == 0 ? tables.sites : gpu_sites},
              &process->losses[segment::kSiteTimesDropped]);
  }
}

void Timekeeper::Note(const TimingEvent& event) {
  using enum TimingEvent::Kind;
  host_.AdvanceTo(event.time);
  if (event.kind == kGpuWait || event.kind == kGlooWait || event.kind == kOtherWait)
    host_.NoteWait(event.value);
  host_.Note(event);
  if (event.kind == kEventsLost) AtomicAdd(process_->losses[segment::kTimingEventsDropped], 1);
  if (event.kind == kGpuWait && process_->sees_gpu_waits == 0) Store(process_->sees_gpu_waits, 1);
  if (!times_gpu_) return;
  // A GPU whose host waits for a peer in Gloo runs no NCCL kernel, yet it is not at work.
  if (event.kind == kGlooWait) gpu_.NoteWait(event.value);
  Queue(event);
}

void Timekeeper::Queue(const TimingEvent& event) {
  if (enqueued_ - dequeued_ == kMostQueued) {
    // Only a launch's place matters, so the rest can go ahead of the GPU.
    if (oldest_queued().is_launch()) oldest_queued().kind = TimingEvent::kEventsLost;
    gpu_.Note(oldest_queued());
    ++dequeued_;
  }
  queued_[enqueued_++ % kMostQueued] = event;
}

void Timekeeper::Sample(uint64_t now, GpuPosition gpu) {
  if (!gpu.is_communicating) gpu_.AdvanceTo(now);
  for (; dequeued_ != enqueued_; ++dequeued_) {
    const TimingEvent& event = oldest_queued();
    if (event.runs_on_gpu()) {
      if (event.time > gpu.reached) break;
      last_start_ = now;
      is_in_graph_ = event.kind == TimingEvent::kGraphLaunch;
      if (event.time + kPromptStart >= last_sample_) gpu_.NoteHeldUpByHost();
    }
    gpu_.Note(event);
  }
  gpu_.AdvanceTo(now);
  // A graph's markers enclose its computation too.
  if (gpu.is_communicating && !is_in_graph_) gpu_.NoteWait(now - last_sample_);
  last_sample_ = now;
}

bool Timekeeper::WantsFineSamples() const {
  constexpr uint64_t kStepsOfStartUp = 4;
  constexpr uint64_t kLongestFineStretch = 1'000'000'000;
  return gpu_.step() > kStepsOfStartUp && last_sample_ - last_start_ < kLongestFineStretch;
}

}  // namespace ncclspy::preload
