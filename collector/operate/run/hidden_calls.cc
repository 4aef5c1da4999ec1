#include "collector/operate/run/hidden_calls.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "collector/operate/doctor/load_order_checks.h"
#include "collector/operate/run/say.h"
#include "collector/sources/live/procfs.h"

namespace ncclspy {

void HiddenCallsCheck::Step(int root, Nanos now) {
  if (has_told_ || now < next_look_) return;
  next_look_ = now + pause_;
  pause_ = std::min(2 * pause_, 60 * kSecond);
  std::set<std::string> values;
  for (const int pid : ProcessTable().Descendants(root))
    values.insert(VariableIn(EnvironmentOf(pid), "LD_PRELOAD"));
  for (const std::string& preloaded : values) {
    for (const Check& check : CheckOtherPreloads(preloaded)) {
      if (check.health == Health::kWarning && !std::exchange(has_told_, true))
        Say(check.message + " Have the job's script add it at the end of LD_PRELOAD.");
    }
  }
}

}  // namespace ncclspy
