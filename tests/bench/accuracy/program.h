// A generated job: what each rank's host will do, step by step. All ranks here are global.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "collector/model/call.h"
#include "collector/model/time.h"

namespace ncclspy::accuracy {

// The lines of the imagined train.py that call NCCL.
// clang-format off
#define NCCLSPY_ACCURACY_SITES(X) \
  X(CreateGroup) X(ShareWeights) X(BarrierOfLoader) X(BarrierOfOthers) X(ConnectRing) \
  X(GatherShard) X(Attention) X(Mlp) X(ExpertCounts) X(Dispatch) X(Combine) X(GatherShardAgain) \
  X(MlpGradient) X(AttentionGradient) X(ScatterGradient) X(ReceiveForward) X(SendForward) \
  X(ReceiveBackward) X(SendBackward) X(SwapForward) X(SwapBackward) X(Bucket) X(PostStatistics) \
  X(FetchStatistics) X(GradientNorm) X(StepBarrier) X(LogLoss) X(ShareStopFlag) X(Evaluate) \
  X(GatherScores) X(BarrierOfSaver) X(BarrierOfWaiters) X(FinalBarrier) X(Shutdown) X(OnError) \
  X(ReplayGraph)
// clang-format on

enum class Site : uint8_t {
#define X(name) k##name,
  NCCLSPY_ACCURACY_SITES(X)
#undef X
};

inline constexpr const char* kSiteNames[] = {
#define X(name) #name,
    NCCLSPY_ACCURACY_SITES(X)
#undef X
};

struct Operation {
  Op op = Op::kAllReduce;
  uint64_t count = 1;
  DataType dtype = DataType::kFloat32;
  int peer = -1;  // The root or the partner.
  Reduction reduction = Reduction::kSum;

  bool operator==(const Operation&) const = default;
};

enum class Action : uint8_t {
  kCreate,   // Blocks until all members, or for a split all ranks, have entered it.
  kLaunch,   // One NCCL call, or one group of them.
  kSync,     // Waits for the GPU, as .item() does.
  kPause,    // Host work for `delay`.
  kDestroy,  // Blocks until the live members on the same host have entered it.
  kHang,
  kExit,
};

enum class Phase : uint8_t { kSetup, kTraining, kEvaluation, kShutdown };

struct Step {
  Action action = Action::kLaunch;
  Phase phase = Phase::kTraining;
  int iteration = 0;
  int group = 0;  // Into Program::groups.
  Site site = Site::kOnError;
  std::vector<Operation> operations;
  Nanos delay = 0;            // A pause's length, or the GPU's work before a launch.
  bool overlaps = false;      // Later launches on other streams do not wait for it.
  bool joins = false;         // It waits for all earlier launches, overlapping ones too.
  bool never_starts = false;  // A kernel before it never ends.
  bool never_ends = false;    // The transport loses it.
  bool in_graph = false;      // A CUDA graph launches it, so no watchdog knows of it.
  int exit_status = 0;
};

// The members of one communicator.
struct Group {
  std::string name;
  std::vector<int> ranks;
  int split = 0;  // Its ordinal among the splits of group 0, the world; 0 when made from an id.
};

enum class Launcher : uint8_t { kTorchrun, kMpi, kSlurm };

struct Program {
  std::string description;
  std::vector<Group> groups;
  std::vector<std::vector<Step>> scripts;  // Per rank.
  int ranks_per_host = 8;
  Launcher launcher = Launcher::kTorchrun;
  bool stream_per_group = false;
  bool first_collective_blocks = false;  // NCCL_RUNTIME_CONNECT.
  bool mismatches_complete = false;
  bool polls = false;  // A watchdog polls for errors while work is unfinished, as PyTorch's does.
  bool gpu_progress = false;
  int ring_size = 64;                // Recent calls kept per communicator and kind.
  int most_peer_counters = 1 << 20;  // Per process. Further peers and directions go uncounted.
  size_t most_departures = 1 << 20;  // Per history. Beyond them, only hashes are kept.
  bool inspected = false;            // The collector may look at live processes.
  Nanos heartbeat_delay = 0;         // By up to this, a busy host's heartbeats are late.
  const char* real_segment_size = nullptr;  // If set, real segments of this size hold the calls.

  int ranks() const { return static_cast<int>(scripts.size()); }
  int HostOf(int rank) const { return rank / ranks_per_host; }
  int hosts() const { return HostOf(ranks() - 1) + 1; }
};

}  // namespace ncclspy::accuracy
