#include "interpose/segment/oom_counter.h"

#include <cstdio>
#include <cstring>
#include <initializer_list>

#include "interpose/base/open_file.h"
#include "interpose/base/text.h"

namespace ncclspy::preload {
namespace {

bool ReadOomKills(const char* path, uint64_t* kills) {
  constexpr char kLabel[] = "\noom_kill ";
  char text[256];
  ReadSmallFile(path, text);
  const char* label = std::strstr(text, kLabel);
  if (label != nullptr) *kills = LeadingNumber(label + sizeof(kLabel) - 1);
  return label != nullptr;
}

// `marker` is what precedes the cgroup's path in /proc/self/cgroup. A container may see its own
// cgroup at the mount, whatever that path is.
bool TryHierarchy(const char* cgroups, const char* marker, const char* mount, const char* file,
                  segment::Process& process) {
  const char* path = std::strstr(cgroups, marker);
  if (path == nullptr) return false;
  path = std::strchr(path, '/');
  for (const size_t length : {std::strcspn(path, "\n"), size_t{0}}) {
    std::snprintf(process.oom_counter, sizeof(process.oom_counter), "%s%.*s/%s", mount,
                  static_cast<int>(length), path, file);
    if (ReadOomKills(process.oom_counter, &process.oom_kills)) return true;
  }
  return false;
}

}  // namespace

void FindOomCounter(segment::Process& process) {
  char cgroups[4096];
  ReadSmallFile("/proc/self/cgroup", cgroups);
  if (!TryHierarchy(cgroups, ":memory:/", "/sys/fs/cgroup/memory", "memory.oom_control", process) &&
      !TryHierarchy(cgroups, "0::/", "/sys/fs/cgroup", "memory.events", process))
    process.oom_counter[0] = '\0';
}

bool OomKillsHaveRisen(const segment::Process& process) {
  uint64_t kills = 0;
  return std::memchr(process.oom_counter, '\0', sizeof(process.oom_counter)) != nullptr &&
         ReadOomKills(process.oom_counter, &kills) && kills > process.oom_kills;
}

}  // namespace ncclspy::preload
