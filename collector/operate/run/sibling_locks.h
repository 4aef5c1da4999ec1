#pragma once

#include <string>

#include "collector/base/files.h"
#include "collector/operate/run/run_identity.h"

namespace ncclspy {

// How the wrappers of one launch agree on a node, when there is one per rank. They lock bytes of
// one empty file in the segment folder, so nothing is left behind, however they end. A lone
// wrapper, or one without a usable folder, gets every lock.
class SiblingLocks {
 public:
  explicit SiblingLocks(RunIdentity identity);

  // Whether this wrapper is the node's watcher. It stays so until it ends.
  bool TryToLead();
  // Wrappers make their last save one at a time, so that the newest evidence is written last.
  bool TryToFinish();

  void AskToKill(const std::string& wrapper);
  bool IsAskedToKill() const;

 private:
  bool TryLock(const std::string& name, int type);

  RunIdentity identity_;
  UniqueFd file_;
};

}  // namespace ncclspy
