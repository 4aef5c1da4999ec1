// The profiler's events on the calling thread: one for a group, and one for each call in it.
#pragma once

#include <cstddef>
#include <utility>

#include "tools/sim/nccl/profiler.h"

namespace ncclspy::sim {

struct CallArguments {
  abi::EventType type;  // kCollApi or kP2pApi.
  const char* function;
  size_t count;
  ncclDataType_t datatype;
  int root;
  cudaStream_t stream;
};

class ApiEvents {
 public:
  // The group's event starts with its first call, and belongs to that call's communicator.
  ApiCall ReportCall(const Profiler& profiler, int group_depth, const CallArguments& call);
  void ReportGroupClosing() const { first_.Record(group_, abi::kGroupClosing); }
  void ReportGroupEnd() { std::exchange(first_, {}).Stop(group_); }

 private:
  Profiler first_;
  void* group_ = nullptr;
};

bool IsCapturing(cudaStream_t stream);

}  // namespace ncclspy::sim
