#pragma once

#include <cstdint>

namespace ncclspy {

// Extends a hash. Unlike abseil's it is the same in every run, and so are the verdicts.
constexpr uint64_t Mix(uint64_t hash, uint64_t value) {
  const uint64_t product = (hash * 31 + value + 1) * 0x9e3779b97f4a7c15;
  return product ^ (product >> 29);
}

}  // namespace ncclspy
