#include "tools/sim/nccl/plugin.h"

#include <dlfcn.h>
#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <string>

#include "tools/sim/gpu/knobs.h"

namespace ncclspy::sim {
namespace {

using Library = std::shared_ptr<void>;

int NewestInterface() {
  constexpr int kFirstReleases[] = {22300, 22400, 22600, 22700, 22800, 22900, 23200};
  return static_cast<int>(std::ranges::count_if(
      kFirstReleases, [](int release) { return release <= GetKnobs().nccl_version; }));
}

Library OpenFile(const std::string& name) {
  const bool in_program = strncasecmp(name.c_str(), "STATIC_PLUGIN", name.size()) == 0;
  void* handle = dlopen(in_program ? nullptr : name.c_str(), RTLD_NOW | RTLD_LOCAL);
  return handle == nullptr ? nullptr : Library(handle, dlclose);
}

Library OpenByNameOrSuffix(const std::string& stem, const std::string& name) {
  if (name.empty()) return OpenFile(stem + ".so");
  if (Library library = OpenFile(name)) return library;
  const bool names_a_file =
      name.find('/') != std::string::npos || (name.starts_with("lib") && name.ends_with(".so"));
  return names_a_file ? nullptr : OpenFile(stem + "-" + name + ".so");
}

void* FindVersion(const Library& library, const char* stem, int version) {
  return dlsym(library.get(), (stem + std::to_string(version)).c_str());
}

bool IsNone(const std::string& name) { return strcasecmp(name.c_str(), "none") == 0; }

// NCCL keeps a network plugin's library only if it holds a network.
Library OpenNetworkPlugin() {
  const std::string names(Variable("NCCL_NET_PLUGIN"));
  if (IsNone(names) || (names.empty() && std::getenv("NCCL_NET_PLUGIN") != nullptr)) return nullptr;
  for (const std::string_view name : Split(names, ',')) {
    Library library = OpenByNameOrSuffix("libnccl-net", std::string(name));
    for (int version = 12; library && version >= 6; --version) {
      if (FindVersion(library, "ncclNetPlugin_v", version) != nullptr) return library;
    }
  }
  return nullptr;
}

std::shared_ptr<const Plugin> SearchForPlugin() {
  const std::string name(Variable("NCCL_PROFILER_PLUGIN"));
  // Before 2.28, "none" is a suffix like any other.
  if (NewestInterface() == 0 || (IsNone(name) && GetKnobs().nccl_version >= 22800)) return nullptr;
  const Library network = OpenNetworkPlugin();  // NCCL has it open by now.
  Library library = OpenByNameOrSuffix("libnccl-profiler", name);
  if (!library) library = network;
  for (int version = NewestInterface(); library && version >= 1; --version) {
    const auto* table = static_cast<abi::Table*>(FindVersion(library, "ncclProfiler_v", version));
    if (table == nullptr) continue;
    return version < 4 ? nullptr : std::make_shared<Plugin>(Plugin{library, version, table});
  }
  return nullptr;
}

}  // namespace

std::shared_ptr<const Plugin> LoadPlugin() {
  struct Search {
    std::mutex mutex;
    std::weak_ptr<const Plugin> found;
    bool failed = false;
  };
  static auto* const search = new Search;
  const std::lock_guard lock(search->mutex);
  std::shared_ptr<const Plugin> plugin = search->found.lock();
  if (plugin || search->failed) return plugin;
  search->found = plugin = SearchForPlugin();
  search->failed = !plugin;
  return plugin;
}

}  // namespace ncclspy::sim
