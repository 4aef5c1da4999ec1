#pragma once

#include <sys/types.h>

#include <csignal>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "collector/base/files.h"

namespace ncclspy {

// The ranks of the demo's job, under the preload on the simulator. They and their temporary folder
// go with this object, also when a signal asks the program to end.
class DemoJob {
 public:
  static constexpr int kRanks = 4;

  DemoJob();
  DemoJob(const DemoJob&) = delete;
  DemoJob& operator=(const DemoJob&) = delete;
  ~DemoJob();

  absl::Status Start(const std::string& scenario, std::vector<std::string> variables);

  // Waits a moment. Fails if a signal came, or if a rank exited with an error.
  absl::Status Tick();

  // Whether every rank has come to the scenario's bug, or ended.
  bool HasReachedBug() const;
  bool HasEnded() const { return ranks_.empty(); }
  std::string segment_folder() const { return Path(folder_) / "segments"; }

 private:
  std::string folder_;
  std::vector<pid_t> ranks_;
  UniqueFd output_;
  sigset_t ending_signals_;
  sigset_t previous_mask_;
};

}  // namespace ncclspy
