#pragma once

#include <cstdint>
#include <map>
#include <string_view>

#include "collector/model/time.h"

namespace ncclspy {

struct DiagnosisOptions {
  // How long a live rank may keep others waiting before that is a fault.
  Nanos stall_after = 10 * kSecond;
  // How long ranks that have made no call may wait for ones of which there is no trace yet.
  Nanos launch_patience = 0;
  // Longer limits for waits at particular call sites (Verdict::waiting_site).
  std::map<uint64_t, Nanos> patience_at_site;
  // For the accuracy benchmark, which measures what each tie-breaker wins and loses.
  std::string_view without_tie_breaker;
};

}  // namespace ncclspy
