#include "collector/operate/run/run_command.h"

#include <unistd.h>

#include <algorithm>
#include <memory>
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

}  // namespace

Command RunCommand() {
  auto options = std::make_shared<RunOptions>();
  return {
      .name = "run",
      .summary =
          "Run a job with the preload, watch it, and print the verdict if it hangs or fails.",
      .flags =
          {{"--stall-after", "SECONDS",
            "How long a rank may keep others waiting before that is a fault (default 10).",
            &options->stall_after},
           {"--kill-after", "SECONDS",
            "Save, then kill a job that is still stuck this long after its verdict; exit 124.",
            &options->kill_after},
           {"--save-dir", "DIR",
            "Where snapshots go (default ./ncclspy-snapshots). Nodes that share it give one "
            "verdict.",
            &options->save_dir},
           {"--save-every", "SECONDS", "How often to save a snapshot (default 60).",
            &options->save_every},
           {"--log", "PATH",
            "A log of the job, read to explain a fault; may be repeated (default: standard "
            "error, if that is a file).",
            &options->logs},
           {"--on-verdict", "COMMAND",
            "A shell command that gets the JSON report on its input, once per incident and on "
            "recovery.",
            &options->on_verdict},
           {"--verdict-file", "FILE",
            "Write the verdict in a few lines here too, as for /dev/termination-log.",
            &options->verdict_file},
           {"--transport", "",
            "Count the network's steps, to name a stuck link or GPU (sets NCCLSPY_TRANSPORT=1).",
            &options->transport},
           {"--no-inspect", "", "Never look at live processes or at the host's state.",
            &options->no_inspect}},
      .operands = {.usage = "-- COMMAND...",
                   .target = &options->command,
                   .least = 1,
                   .are_a_command = true},
      .examples =
          "  ncclspy run -- torchrun --nproc-per-node=8 train.py\n"
          "  srun ncclspy run --save-dir /shared/spy --kill-after 300 -- python train.py\n"
          "  ncclspy run --on-verdict 'jq -r .verdict.summary | mail -s hang me' -- ./job\n",
      .run = [options] { return RunUnderWatch(*options); }};
}

}  // namespace ncclspy
