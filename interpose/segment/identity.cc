#include "interpose/segment/identity.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "interpose/base/clock.h"
#include "interpose/base/open_file.h"
#include "interpose/segment/environment.h"
#include "interpose/segment/oom_counter.h"

namespace ncclspy::preload {
namespace {

uint64_t StartTicks() {
  char status[1024];
  ReadSmallFile("/proc/self/stat", status);
  // Field 2, the program's name in brackets, may itself hold spaces and brackets.
  const char* at = std::strrchr(status, ')');
  for (int field = 2; field < 22 && at != nullptr; ++field) at = std::strchr(at + 1, ' ');
  return at != nullptr ? std::strtoull(at, nullptr, 10) : 0;
}

const char* LaunchRank() {
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK",
                           "MV2_COMM_WORLD_RANK", "SLURM_PROCID"}) {
    if (const char* rank = getenv(name)) return rank;
  }
  return nullptr;
}

}  // namespace

segment::Process IdentifyProcess() {
  segment::Process process = {};
  process.started = process.heartbeat = ReadClock(CLOCK_MONOTONIC);
  process.unix_offset = static_cast<int64_t>(ReadClock(CLOCK_REALTIME) - process.started);
  process.start_ticks = StartTicks();
  struct stat pid_namespace;
  if (stat("/proc/self/ns/pid", &pid_namespace) == 0) process.pid_namespace = pid_namespace.st_ino;
  process.launch_key = LaunchKey();
  if (const char* rank = LaunchRank()) {
    process.has_launch_rank = 1;
    process.launch_rank = static_cast<int32_t>(std::strtol(rank, nullptr, 10));
  }
  process.pid = getpid();
  process.parent_pid = getppid();
  process.uid = geteuid();
  ReadSmallFile("/proc/sys/kernel/random/boot_id", process.boot_id);
  process.boot_id[std::strcspn(process.boot_id, "\n")] = '\0';
  gethostname(process.host, sizeof(process.host) - 1);
  if (readlink("/proc/self/exe", process.program, sizeof(process.program) - 1) < 0) {
    process.program[0] = '\0';
  }
  FindOomCounter(process);
  return process;
}

}  // namespace ncclspy::preload
