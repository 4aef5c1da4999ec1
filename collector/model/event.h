#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "collector/model/stack.h"
#include "collector/model/time.h"

namespace ncclspy {

enum class Severity : uint8_t { kError, kWarning, kInfo };
const char* Name(Severity severity);

// The part that a message can play in a failure.
enum class Role : uint8_t {
  kNote,         // Harmless, or background.
  kProgress,     // The job got somewhere: it initialised, or it finished.
  kConsequence,  // A timeout, an abort, a launcher stopping the survivors.
  kException,    // Raised in a rank, which may have carried on.
  kDeath,        // A rank failed or was killed.
  kInit,         // Rendezvous or communicator creation failed.
  kEnvironment,  // A resource, network or configuration error.
};

// Something that a log or the operating system reported.
struct Event {
  std::string code;  // In the catalogue.
  Role role = Role::kNote;
  Severity severity = Severity::kInfo;
  std::string text;        // The message, without prefixes.
  std::vector<int> ranks;  // The global ranks that reported it, first reporter first.
  std::string host;
  int pid = 0;
  Nanos unix_time = 0;
  std::string file;  // With `line`, its first appearance.
  uint64_t line = 0;
  uint64_t repeats = 1;
  StackRef traceback;  // May be null.

  // It concerns the job of the process with this key. 0 stands for the newest job.
  uint64_t job_of_process = 0;
  // A whole log tells of every attempt of its job. `ncclspy run` reads only one attempt's part.
  bool covers_earlier_attempts = true;
};

}  // namespace ncclspy
