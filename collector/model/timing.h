#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "collector/model/call.h"
#include "collector/model/time.h"

// Where a process's time went, by its own clock. A launch is a lone call, a group or a graph, and
// has the work before it and the wait after it. A host waits while it is blocked in CUDA, NCCL or
// Gloo, and a GPU while it runs one of NCCL's kernels. All other time is work.
namespace ncclspy {

enum class TimedBy : uint8_t { kHost, kGpu };

// What a step is. A turn is one of the busiest call site.
enum class CountedBy : uint8_t { kTurns, kBackwardPasses, kOptimizerSteps };

// The totals of one step, or of several in a row.
struct StepTimes {
  uint64_t first = 0;  // Its number, from 1.
  uint64_t steps = 1;
  Nanos work = 0;
  Nanos wait = 0;
  Nanos longest_work = 0;     // Before any one launch of a step.
  Nanos host_bound_work = 0;  // Work during which the host held its GPU up.
  uint64_t elements = 0;      // A measure of the data that was moved.
  bool has_waited = false;    // The host synchronised with its GPU, or waited in Gloo.

  Nanos duration() const { return work + wait; }
};

struct LaunchTotals {
  uint64_t launches = 0;
  Nanos work = 0;
  Nanos wait = 0;
};

inline constexpr int kStepsPerSiteWindow = 4;

// The launches from one stack that came right after a launch from another.
struct SiteTimes {
  uint32_t stack = kNoStack;  // Both into Process::stacks.
  uint32_t previous_stack = kNoStack;
  uint16_t membership = kNoMembership;
  Op op = Op::kUnknown;
  uint64_t count = 0;               // Of the latest.
  bool begins_step = false;         // Or a backward pass.
  bool follows_collective = false;  // On the same communicator.
  LaunchTotals run;
  // Of each of the latest windows of kStepsPerSiteWindow steps. Empty if it missed one of them.
  std::vector<LaunchTotals> recent;
};

struct Times {
  CountedBy counted_by = CountedBy::kTurns;
  std::vector<StepTimes> latest;   // Ascending, as is the next.
  std::vector<StepTimes> windows;  // All steps since they came to be counted in this way.
  std::vector<SiteTimes> sites;
};

struct Timing {
  Times host;
  Times gpu;  // Empty without GPU progress or transport counters.
  bool lacks_steps = false;
  bool lacks_sites = false;
  bool lacks_threads = false;
  bool sees_gpu_waits = false;  // Not so with a statically linked CUDA runtime.

  const Times& by(TimedBy timed_by) const { return timed_by == TimedBy::kGpu ? gpu : host; }
};

// The share of its latest steps that the process spent waiting, by its GPU's times if it has any.
// Empty if no wait could be seen.
std::optional<double> RecentWaitShare(const Timing& timing);

}  // namespace ncclspy
