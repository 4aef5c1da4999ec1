#pragma once

#include <cstddef>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "collector/model/wording.h"

namespace ncclspy {

// The limits that keep the reader's memory bounded. Each one that is reached becomes a gap.
class LogLimits {
 public:
  // Whether one more of `what` fits. If not, the caller drops it.
  bool Admit(size_t held, size_t most, const char* what) {
    if (held < most) return true;
    if (noted_.insert(what).second) {
      gaps_.insert(absl::StrCat("The logs hold more ", what, " than the limit of ",
                                FormatCount(most),
                                ". The rest were left out, so no rank is blamed for its silence."));
    }
    return false;
  }

  const std::set<std::string>& gaps() const { return gaps_; }

 private:
  std::set<const char*> noted_;
  std::set<std::string> gaps_;
};

}  // namespace ncclspy
