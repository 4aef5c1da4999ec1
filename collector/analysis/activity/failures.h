#pragma once

#include <cstdint>
#include <vector>

#include "collector/model/job.h"

namespace ncclspy {

// How a process came to fail, and when that began.
struct Failure {
  enum Cause : uint8_t {
    kNone,     // It lives, or ended cleanly.
    kOwn,      // An error status, an exception, a signal such as SIGSEGV, or lack of memory.
    kOutside,  // A signal such as SIGKILL, or one that is not known.
    kStopped,  // Its launcher stopped it, along with the other ranks or after one had failed.
  };
  Cause cause = kNone;
  Nanos began = 0;  // Its exception, its signal or else its last sign of life.
  Nanos error = 0;  // How much later it may have been.
  // Its own parent ended it, as a launcher ends a rank, or a program its daemon processes.
  bool by_parent = false;
};

// `exceptions` has each process's current one, or null.
std::vector<Failure> FindFailures(const Job& job,
                                  const std::vector<const PythonException*>& exceptions);

// It was asked to end, by SIGTERM, SIGINT or SIGHUP, as all ranks are when a job is cancelled.
bool WasAskedToEnd(const Process& process);

// It died of a signal that only its own code or memory brings about, and no timeout.
bool DiedOfFault(const Process& process);

}  // namespace ncclspy
