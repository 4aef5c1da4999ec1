#pragma once

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "collector/model/evidence.h"
#include "collector/operate/run/own_segments.h"
#include "collector/operate/run/pace_watch.h"
#include "collector/operate/run/run_options.h"
#include "collector/operate/run/save_folder.h"

namespace ncclspy {

// Looks for one job's slowdown, and tells of it. Steps are compared by number, so that needs no
// round: the node with the first rank reads the others' latest snapshots, and speaks for them.
class JobPace {
 public:
  // For when the job has started.
  JobPace(const RunOptions& options, OwnSegments& segments, SaveFolder& folder,
          const LocalJob& job);

  // Does whatever is due. `save` writes this node's snapshot.
  void Step(const LocalJob& job, bool is_moving, absl::FunctionRef<void()> save);
  // The closing line. Returns whether there was anything to tell.
  bool Finish(const LocalJob& job, const Evidence& evidence);

 private:
  void OfferToSpeak(const LocalJob& job);
  bool IsSpokenFor(const LocalJob& job);
  void Look(const LocalJob& job);

  OwnSegments& segments_;
  SaveFolder& folder_;
  std::string offer_name_;  // Of a file by which other nodes know that they share the folder.
  PaceWatch watch_;
  std::optional<Nanos> look_due_;
  Nanos rests_until_ = 0;
};

}  // namespace ncclspy
