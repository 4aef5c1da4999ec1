// One communicator's calls into the profiler plugin. Without a plugin they do nothing.
#pragma once

#include <nccl.h>

#include <cstdint>
#include <memory>

#include "tools/sim/nccl/plugin.h"

namespace ncclspy::sim {

// What an API call leaves for the events that follow it.
struct ApiCall {
  int mask = 0;
  void* event = nullptr;
};

class Profiler {
 public:
  void Init(std::shared_ptr<const Plugin> plugin, uint64_t hash, const char* name, int hosts,
            int ranks, int rank);
  void Finalize();

  bool loaded() const { return plugin_ != nullptr; }
  void* context() const { return context_; }
  // The process's one mask, as it is now.
  static int Mask();

  // Null if `mask` or the plugin's version leaves the event out, or if the plugin declines it.
  void* Start(int mask, const abi::Descriptor& event) const { return Start(context_, mask, event); }
  void* Start(void* context, int mask, abi::Descriptor event) const;
  void Record(void* handle, abi::EventState state, uint64_t argument = 0) const;
  void Stop(void* handle) const;

 private:
  std::shared_ptr<const Plugin> plugin_;
  void* context_ = nullptr;
};

const char* DatatypeName(ncclDataType_t type);

}  // namespace ncclspy::sim
