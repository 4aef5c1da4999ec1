#include "interpose/timing/step_log.h"

namespace ncclspy::preload {
namespace {

segment::StepTimes Joined(segment::StepTimes earlier, const segment::StepTimes& later) {
  earlier.has_waited |= later.has_waited;
  earlier.steps += later.steps;
  earlier.work += later.work;
  earlier.wait += later.wait;
  earlier.longest_work += later.longest_work;
  earlier.host_bound_work += later.host_bound_work;
  earlier.elements += later.elements;
  return earlier;
}

}  // namespace

void StepLog::Init(Table<segment::StepTimes> latest, Table<segment::StepTimes> windows) {
  latest_ = latest;
  windows_ = windows;
}

void StepLog::Add(const segment::StepTimes& step) {
  Publish(latest_.records[added_++ % latest_.capacity], step);
  const auto joins_last = [&] {
    return used_windows_ != 0 && ShareWindow(windows_.records[used_windows_ - 1], step);
  };
  while (used_windows_ == windows_.capacity && !joins_last()) Widen();
  if (joins_last()) {
    segment::StepTimes& last = windows_.records[used_windows_ - 1];
    Publish(last, Joined(last, step));
  } else {
    Publish(windows_.records[used_windows_++], step);
  }
}

void StepLog::Widen() {
  ++width_bits_;
  uint32_t kept = 0;
  for (uint32_t i = 0; i < used_windows_; ++i) {
    segment::StepTimes window = windows_.records[i];
    Retire(windows_.records[i]);
    if (kept != 0 && ShareWindow(windows_.records[kept - 1], window))
      window = Joined(windows_.records[--kept], window);
    Publish(windows_.records[kept++], window);
  }
  used_windows_ = kept;
}

void StepLog::Clear() {
  for (uint32_t i = 0; i < latest_.capacity && i < added_; ++i) Retire(latest_.records[i]);
  for (uint32_t i = 0; i < used_windows_; ++i) Retire(windows_.records[i]);
  added_ = used_windows_ = width_bits_ = 0;
}

}  // namespace ncclspy::preload
