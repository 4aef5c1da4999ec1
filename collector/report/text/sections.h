#pragma once

#include <cstddef>
#include <vector>

#include "collector/model/diagnosis.h"
#include "collector/report/tallies.h"
#include "collector/report/text/page.h"

// The parts of a text report. Each writes nothing where it has nothing to show.
namespace ncclspy {

// The most that a report shows of each thing. They shrink until it fits a screen.
struct TextLimits {
  size_t sides = 6;
  size_t reasons = 5;
  size_t waits = 8;
  size_t timeline_rows = 7;
  size_t culprits = 3;
  size_t frames = 5;
  size_t threads = 3;
  size_t communicators = 6;
  size_t sites = 5;
  size_t findings = 6;
  size_t gaps = 4;
  size_t other_jobs = 6;
  size_t sentence_lines = 3;
  size_t spacing = 1;  // Empty lines between sections.
};

inline constexpr int kSiteMargin = 26;  // The columns before a site in the list of them.

void PrintSides(Page& page, const DiagnosedJob& diagnosed, const TextLimits& limits);
void PrintWaits(Page& page, const DiagnosedJob& diagnosed, const TextLimits& limits);
void PrintTimeline(Page& page, const DiagnosedJob& diagnosed, const TextLimits& limits);

// Where the culprit runs, what it does now, and its stack. Without a culprit, a waiting rank's.
void PrintCulprits(Page& page, const DiagnosedJob& diagnosed, const TextLimits& limits);

void PrintCommunicatorCounts(Page& page, const Job& job,
                             const std::vector<CommunicatorTally>& tallies,
                             const TextLimits& limits);
void PrintSiteCounts(Page& page, const std::vector<SiteTally>& tallies, const TextLimits& limits);

}  // namespace ncclspy
