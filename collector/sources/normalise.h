#pragma once

#include <span>
#include <stdexcept>
#include <vector>

#include "collector/model/event.h"
#include "collector/model/process.h"

namespace ncclspy {

// Sixty times the largest jobs. Larger ranks and sizes count as not known.
inline constexpr int kMostRanks = 1 << 20;

// Thrown inside a reader, which turns it into a gap. Its text is a clause such as "it is cut
// short".
class BadInput : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The gap for an input that could not be read.
std::string SkippedInput(const std::string& name, const std::string& reason);

// Makes what came from a file keep the model's promises: values out of range become "not known".
void Normalise(Process& process);
void Normalise(Event& event);

// What a process's detail may refer to.
struct Bounds {
  size_t stacks = 0;
  std::vector<int> sizes;  // Of its memberships.
};
Bounds BoundsOf(const Process& process);

// The same for detail that was still packed when its process was normalised.
void Normalise(const Bounds& bounds, std::span<Call> calls);
void Normalise(const Bounds& bounds, uint64_t issued, Histories& histories);
void Normalise(const Bounds& bounds, Timing& timing);
void Normalise(Training& training);

}  // namespace ncclspy
