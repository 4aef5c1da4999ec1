#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collector/model/diagnosis.h"
#include "collector/operate/watch/rank_table.h"
#include "collector/operate/watch/screen.h"

namespace ncclspy {

// What `ncclspy watch` shows at one moment.
struct WatchView {
  std::optional<Verdict> verdict;  // Empty while there is no job.
  std::string about;               // The job, or why there is none.
  std::vector<CommunicatorRows> table;
  std::optional<Slowdown> slowdown;
};

// The verdict stays on top. Equal ranks are folded if the table does not fit, and what still does
// not fit scrolls: `scroll` is the number of its lines to pass over, and is brought into range.
std::vector<ScreenLine> LayOutScreen(const WatchView& view, Screen::Size size, size_t& scroll);

// For a file or a pipe: every line stands on its own, after the time.
std::string PlainLines(const WatchView& view, const std::string& time);

}  // namespace ncclspy
