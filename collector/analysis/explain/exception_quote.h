#pragma once

#include "collector/analysis/activity/activity.h"
#include "collector/analysis/notes.h"

namespace ncclspy {

// Puts the recorded exception behind a fault at the head of its reasons: the culprits', or that of
// any rank where nobody is named. Other ranks' exceptions become warnings.
void QuoteException(const Context& context, Verdict& verdict, Notes& notes);

}  // namespace ncclspy
