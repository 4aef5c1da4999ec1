#pragma once

#include <functional>
#include <future>
#include <string>

#include "collector/model/diagnosis.h"
#include "collector/operate/run/incident_tracker.h"
#include "collector/operate/run/run_options.h"

namespace ncclspy {

// Tells the user of a verdict or a recovery: on standard error, in --verdict-file, and through
// --on-verdict, which runs in the background, one call after another.
class Announcer {
 public:
  explicit Announcer(const RunOptions& options) : options_(options) {}

  // `evidence` is the path of what was saved; empty if nothing could be. Returns the verdict in
  // brief.
  std::string TellVerdict(const DiagnosedJob& job, const std::string& evidence, bool may_kill);
  void TellRecovery(const DiagnosedJob& job);
  // Repeats the verdict in brief if another watcher told it, as this node's log would lack it.
  void TellKill(const Standing& standing);

  void AwaitDeliveries(Nanos timeout) const;

 private:
  void Deliver(const DiagnosedJob& job, const char* event, const std::string& evidence);
  void InBackground(std::function<void()> delivery);

  const RunOptions& options_;
  std::string last_brief_;
  std::shared_future<void> last_delivery_;
};

}  // namespace ncclspy
