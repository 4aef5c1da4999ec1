#include "tools/sim/nccl/profiler.h"

#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <utility>

#include "tools/sim/gpu/knobs.h"
#include "tools/sim/nccl/arithmetic.h"
#include "tools/sim/nccl/log.h"

namespace ncclspy::sim {
namespace {

int event_mask = 0;

void LogForPlugin(int level, unsigned long, const char*, int, const char* format, ...) {
  constexpr int kWarning = 2;
  if (level != kWarning) return;
  char text[512];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  Warn(ncclSuccess, "%s", text);
}

void ConvertToVersion4(abi::Descriptor& event) {
  if (event.type == abi::kColl) event.parent = std::exchange(event.coll.group, nullptr);
  if (event.type == abi::kP2p) {
    event.parent = std::exchange(event.p2p.group, nullptr);
    // Later releases do not copy this field for an old plugin.
    if (GetKnobs().nccl_version >= 22800) event.p2p.channels = 0xa5;
  }
  event.type |= 0xa5a5a5a5a5a5a500;  // Padding, which NCCL does not clear.
}

}  // namespace

void Profiler::Init(std::shared_ptr<const Plugin> plugin, uint64_t hash, const char* name,
                    int hosts, int ranks, int rank) {
  if (!plugin) return;
  const abi::Table& table = *plugin->table;
  const int error =
      plugin->version == 4
          ? table.init_v4(&context_, &event_mask, name, hash, hosts, ranks, rank, LogForPlugin)
          : table.init_v5(&context_, hash, &event_mask, name, hosts, ranks, rank, LogForPlugin);
  if (error == 0) plugin_ = std::move(plugin);
}

void Profiler::Finalize() {
  if (plugin_ && context_ != nullptr) plugin_->table->finalize(context_);
  plugin_ = nullptr;
}

int Profiler::Mask() { return std::atomic_ref(event_mask).load(std::memory_order_relaxed); }

void* Profiler::Start(void* context, int mask, abi::Descriptor event) const {
  const auto type = static_cast<abi::EventType>(event.type);
  if (!plugin_ || (mask & abi::BitsEnabling(type)) == 0) return nullptr;
  if (plugin_->version == 4) {
    if (type >= abi::kGroupApi) return nullptr;
    ConvertToVersion4(event);
  }
  void* handle = nullptr;
  plugin_->table->start(context, &handle, &event);
  return handle;
}

void Profiler::Record(void* handle, abi::EventState state, uint64_t argument) const {
  if (handle == nullptr) return;
  const bool bare = state == abi::kGroupOpened || state == abi::kGroupClosing;
  plugin_->table->record(handle, state, bare ? nullptr : &argument);
}

void Profiler::Stop(void* handle) const {
  if (handle != nullptr) plugin_->table->stop(handle);
}

const char* DatatypeName(ncclDataType_t type) {
  // NCCL's own list lacks ncclUint8.
  constexpr const char* kNames[kTypeCount] = {"ncclInt8",     "Unknown",        "ncclInt32",
                                              "ncclUint32",   "ncclInt64",      "ncclUint64",
                                              "ncclFloat16",  "ncclFloat32",    "ncclFloat64",
                                              "ncclBfloat16", "ncclFloat8e4m3", "ncclFloat8e5m2"};
  return kNames[type];
}

}  // namespace ncclspy::sim
