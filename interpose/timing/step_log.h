#pragma once

#include <cstdint>

#include "interpose/segment/slots.h"
#include "interpose/segment_format.h"

namespace ncclspy::preload {

// The latest steps one by one, and all of them in windows that widen as the run grows.
class StepLog {
 public:
  void Init(Table<segment::StepTimes> latest, Table<segment::StepTimes> windows);

  void Add(const segment::StepTimes& step);
  void Clear();

 private:
  bool ShareWindow(const segment::StepTimes& a, const segment::StepTimes& b) const {
    return a.first >> width_bits_ == b.first >> width_bits_;
  }
  void Widen();

  Table<segment::StepTimes> latest_;
  Table<segment::StepTimes> windows_;
  uint64_t added_;
  uint32_t used_windows_;
  uint32_t width_bits_;
};

}  // namespace ncclspy::preload
