#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collector/model/evidence.h"
#include "collector/model/slowdown.h"
#include "collector/operate/run/own_segments.h"
#include "collector/operate/run/save_folder.h"

// Steps are compared by number, so a slowdown needs no round: the other nodes' latest snapshots do.
namespace ncclspy {

// The names of those with the job's key, but this node's own.
std::vector<std::string> OtherSnapshots(SaveFolder& folder, const LocalJob& job);

struct Pace {
  std::optional<Slowdown> slowdown;
  bool has_steps = false;       // Enough for a slowdown to show.
  bool has_live_peers = false;  // By their snapshots, which may lack their last steps.
};

Pace JudgePace(Evidence own, SaveFolder& folder, const LocalJob& job);

}  // namespace ncclspy
