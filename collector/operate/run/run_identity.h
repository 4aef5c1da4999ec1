#pragma once

#include <optional>
#include <string>

#include "collector/model/process.h"
#include "collector/sources/live/procfs.h"

namespace ncclspy {

// The job inherits this variable and the preload records it, so a wrapper knows its own segments,
// even those of processes that died at once or are not its descendants. It lists every wrapper
// around a process, the innermost first, with commas between.
inline constexpr char kRunVariable[] = "NCCLSPY_RUN";

// So many fit in what the preload records of a variable.
inline constexpr size_t kMostNestedRuns = 7;

// An entry of kRunVariable.
struct Wrapping {
  std::string wrapper;
  size_t runs_inside = 0;  // How many other wrappers lie between it and the process.
};

struct RunIdentity {
  std::string launch;    // Equal for the wrappers that one launcher starts, one per rank.
  std::string wrapper;   // `launch`, a dot, and what sets this one apart.
  std::string step;      // With siblings: tells the launcher's step from others, on any node.
  std::string variable;  // The value of kRunVariable for the job.
  size_t runs_outside = 0;
  bool has_siblings = false;

  // This wrapper or a sibling, in a process's value of kRunVariable.
  std::optional<Wrapping> FindIn(const std::string& value) const;
  std::optional<Wrapping> FindAround(const Process& process) const {
    return FindIn(SettingOf(process, kRunVariable));
  }
  bool Covers(const Variables& environment) const {
    return FindIn(VariableIn(environment, kRunVariable)).has_value();
  }
};

// `nonce` is unique to this wrapper.
RunIdentity IdentifyRun(const Variables& environment, uint64_t nonce);

// The same in every process and on every host.
uint64_t StableHash(const std::string& text);

}  // namespace ncclspy
