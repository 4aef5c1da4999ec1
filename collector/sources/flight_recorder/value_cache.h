#pragma once

#include <array>

#include "collector/sources/flight_recorder/document.h"

namespace ncclspy::flight_recorder {

// Keeps what was worked out from recent values of one document. A pickle stores a key or a name
// once, so every entry has the same value for it, and its text need not be read again.
template <typename Result>
class ValueCache {
 public:
  template <typename Compute>
  Result Get(Value value, const Compute& compute) {
    Slot& slot = slots_[value.payload() % slots_.size()];
    if (slot.value != value) slot = {value, compute()};
    return slot.result;
  }

 private:
  struct Slot {
    Value value = Value(Value::Kind::kAbsent, 1);  // No document holds this one.
    Result result = {};
  };
  std::array<Slot, 256> slots_;
};

}  // namespace ncclspy::flight_recorder
