#pragma once

#include "collector/model/time.h"

namespace ncclspy {

// A script inside the job may put another wrapper of dlsym before the preload again. Only a live
// process shows that, so this looks now and then while no NCCL call has been recorded.
class HiddenCallsCheck {
 public:
  // Looks at the descendants of `root`, if that is due: ever more rarely, and not after a find.
  // Says what it finds.
  void Step(int root, Nanos now);

 private:
  Nanos next_look_ = 0;
  Nanos pause_ = 100 * kMillisecond;
  bool has_told_ = false;
};

}  // namespace ncclspy
