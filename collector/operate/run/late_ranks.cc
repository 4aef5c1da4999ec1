#include "collector/operate/run/late_ranks.h"

#include <unistd.h>

#include <algorithm>

#include "collector/base/clock.h"
#include "collector/sources/live/unstarted.h"

namespace ncclspy {
namespace {

// A search reads all of /proc, so they get rarer as the start drags on.
constexpr Nanos kShortestSearchPause = kSecond;
constexpr Nanos kLongestSearchPause = 60 * kSecond;

}  // namespace

LateRanks::LateRanks(const RunIdentity& identity)
    : identity_(identity), started_(SteadyNow()), next_search_(started_ + kShortestSearchPause) {}

std::vector<Process> LateRanks::Read() {
  const Nanos now = SteadyNow();
  if (now >= next_search_) {
    next_search_ =
        now + std::clamp((now - started_) / 4, kShortestSearchPause, kLongestSearchPause);
    found_.clear();
    const ProcessTable table;
    for (const UnstartedRank& rank : FindUnstartedRanks(table, {})) {
      if (identity_.Covers(rank.environment)) found_.push_back(ProcessOfUnstarted(rank, table));
    }
    if (!HasRanksElsewhere(found_)) found_.clear();
  }
  std::erase_if(found_,
                [](const Process& process) { return access(process.path.c_str(), F_OK) != 0; });
  for (Process& process : found_) process.sampled = process.last_alive = now;
  return found_;
}

}  // namespace ncclspy
