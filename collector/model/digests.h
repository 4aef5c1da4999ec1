#pragma once

#include <cstdint>

#include "collector/model/process.h"

// Twins are sequences with equal digests. One of them can stand for all, which spares the analysis
// from unpacking the others' histories.
namespace ncclspy {

// Gives its digests to each sequence that has none yet.
void AddDigests(Process& process);

// Whether the two are known to have had the same arguments in every call, as ranks of one
// collective or as a sender and its receiver.
inline bool HaveSameArguments(const Sequence& a, const Sequence& b) {
  return a.issued == b.issued && a.digests.arguments != 0 &&
         a.digests.arguments == b.digests.arguments;
}

}  // namespace ncclspy
