#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "collector/operate/gather.h"

namespace ncclspy {

struct RemoteNode {
  std::string name;                     // For people: "node gpu7" or "pod trainer-3".
  std::vector<std::string> command;     // Runs here, and prints that node's snapshot.
  std::vector<std::string> slurm_jobs;  // If any, the node's other jobs are left out.
};

// The nodes that the options select, each with the srun, ssh or kubectl command that runs
// ncclspy-collect there with `arguments`.
absl::StatusOr<std::vector<RemoteNode>> ListRemoteNodes(const GatherOptions& options,
                                                        const std::vector<std::string>& arguments);

// One word for a shell, whatever it holds.
std::string ShellQuoted(const std::string& word);

}  // namespace ncclspy
