#pragma once

#include <optional>

#include "collector/analysis/slowdown/loss.h"

// Where in the code a rank's time goes, by the totals of its call sites.
namespace ncclspy {

// Per step, in the window in which there was least of it, which a checkpoint has not inflated.
double UsualPerStep(const SiteTimes& site, Nanos LaunchTotals::* time);

// Per step: the time that data takes to move when nobody is late, by the quickest calls.
double TimeOnTheWire(const StepTable& table);

// Whether the call reduces gradients while the backward pass goes on.
bool ReducesGradientsMeanwhile(const Stack& stack);

// Whether the rank goes on working while its collectives run, as under DDP, FSDP and ZeRO. A rank
// that is ahead then seems to wait and not to work, for much longer than the job loses.
bool OverlapsCollectives(const StepTable& table);

struct ExtraWorkPlaces {
  std::optional<CodeStretch> largest;
  double share_hidden_by_overlap = 0;  // Of the extra work.
};
ExtraWorkPlaces LocateExtraWork(const StepTable& table, const Loss& loss);

// The site after which the row waits longest, or null.
const SiteTimes* SiteOfLongestWait(const StepTable::Row& row);

}  // namespace ncclspy
