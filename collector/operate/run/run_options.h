#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ncclspy {

// The flags of `ncclspy run`. Times are in seconds.
struct RunOptions {
  double stall_after = 10;
  std::optional<double> kill_after;
  double save_every = 60;
  std::string save_dir;
  std::vector<std::string> logs;
  std::string on_verdict;
  std::string verdict_file;
  bool no_inspect = false;
  bool transport = false;
  std::vector<std::string> command;
};

}  // namespace ncclspy
