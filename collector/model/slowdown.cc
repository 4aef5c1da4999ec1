#include "collector/model/slowdown.h"

#include "absl/strings/str_format.h"

namespace ncclspy {

const char* Name(Slowdown::Pattern pattern) {
  constexpr const char* kNames[] = {"slow_rank", "slow_stage", "uneven_work", "slow_link"};
  return kNames[pattern];
}

Code CodeOf(Slowdown::Pattern pattern) {
  constexpr Code kCodes[] = {Code::kStraggler, Code::kSlowStage, Code::kUnevenWork,
                             Code::kSlowLink};
  return kCodes[pattern];
}

std::string FormatShare(double share) { return absl::StrFormat("%.0f%%", 100 * share); }

}  // namespace ncclspy
