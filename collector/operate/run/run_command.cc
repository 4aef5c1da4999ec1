#include "collector/operate/run/run_command.h"

#include <unistd.h>

#include <algorithm>
#include <random>

#include "absl/strings/str_split.h"
#include "collector/operate/installation.h"
#include "collector/operate/preload_variables.h"
#include "collector/operate/run/supervisor.h"
#include "collector/operate/run/watcher.h"

namespace ncclspy {
namespace {

constexpr double kLongestSetting = 1e8;  // Seconds; three years still fit in Nanos many times.

// The device may hold a descriptor, which must be closed before the job starts.
uint64_t RandomNonce() {
  std::random_device random;
  return uint64_t{random()} << 32 | random();
}

// /proc may be missing or unreadable, and the job's own settings must survive that.
Variables OwnEnvironment() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    variables.insert(
        std::pair<std::string, std::string>(absl::StrSplit(*entry, absl::MaxSplits('=', 1))));
  }
  return variables;
}

}  // namespace

absl::StatusOr<int> RunUnderWatch(RunOptions options) {
  if (options.stall_after <= 0 || options.save_every <= 0) {
    return absl::InvalidArgumentError("--stall-after and --save-every must be above 0.");
  }
  options.stall_after = std::min(options.stall_after, kLongestSetting);
  options.save_every = std::min(options.save_every, kLongestSetting);
  if (options.kill_after) options.kill_after = std::min(*options.kill_after, kLongestSetting);
  const auto preload = FindPreload();
  if (!preload.ok()) return preload.status();
  if (preload->find_first_of(" :") != std::string::npos) {
    return absl::FailedPreconditionError("LD_PRELOAD cannot hold " + *preload +
                                         ". Move ncclspy to a path without spaces or colons.");
  }

  const Variables environment = OwnEnvironment();
  const RunIdentity identity = IdentifyRun(environment, RandomNonce());
  Variables variables = PreloadVariables(environment, *preload);
  variables[kRunVariable] = identity.variable;
  if (options.transport) variables["NCCLSPY_TRANSPORT"] = "1";
  return Supervise(options.command, variables,
                   [&](const WatcherLink& link) { WatchRun(options, identity, link); });
}

}  // namespace ncclspy
