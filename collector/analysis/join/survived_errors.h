#pragma once

#include "collector/analysis/join/logged_run.h"

namespace ncclspy {

// Makes noise of the errors after which the job went on.
void DismissSurvived(const LoggedRun& run);

}  // namespace ncclspy
