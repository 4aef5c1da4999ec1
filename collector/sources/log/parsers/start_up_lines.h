#pragma once

#include <string_view>

// What launchers and frameworks print as a job starts.
namespace ncclspy {

struct StartUpLine {
  // Words that a launcher or a program prints once at each launch, on each node at most.
  std::string_view banner;
  // An experiment tracker's, which a step after the job may print too. Only a repeat is a launch.
  bool is_trackers_banner = false;
  int rank = -1;  // Announced by its own process.
  int world_size = -1;
  int mentioned_world_size = -1;  // In options and the like, which may be of something else.
  // The ranks that a launcher starts on its own node.
  int first_local_rank = 0;
  int local_ranks = 0;
  bool on_one_node = false;
  bool connected = false;     // A rendezvous succeeded, or a server is up.
  bool will_restart = false;  // torchrun is about to start its workers again.
};
StartUpLine ParseStartUp(std::string_view text);

}  // namespace ncclspy
