#include "collector/report/html/heat_map.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "collector/model/wording.h"

namespace ncclspy {
namespace {

constexpr size_t kMostHeatRows = 64;
constexpr size_t kMostHeatColumns = 64;

struct TimedRank {
  int rank = 0;
  const Process* process = nullptr;
  const Times* times = nullptr;
};

// Columns hold a power of two of steps, as the recorded windows do, so that none is split.
struct HeatColumns {
  explicit HeatColumns(const std::vector<TimedRank>& ranks) {
    uint64_t last_window = 0;
    for (const TimedRank& rank : ranks) {
      for (const StepTimes& window : rank.times->windows) {
        first = std::min(first, window.first);
        last_window = std::max(last_window, window.first);
        last = std::max(last, window.first + window.steps - 1);
        bits = std::max<int>(bits, std::bit_width(window.steps - 1));
      }
    }
    while (Of(last_window) >= kMostHeatColumns) ++bits;
    count = Of(last_window) + 1;
  }

  size_t Of(uint64_t step) const { return (step >> bits) - (first >> bits); }
  uint64_t FirstOf(size_t column) const {
    return std::max(first, ((first >> bits) + column) << bits);
  }

  uint64_t first = UINT64_MAX;
  uint64_t last = 0;
  int bits = 0;
  size_t count = 0;
};

using HeatRow = std::array<double, kMostHeatColumns>;

// Milliseconds per step; 0 where the rank has no steps.
HeatRow PerStep(const TimedRank& rank, const HeatColumns& columns, bool with_waits) {
  HeatRow time = {};
  HeatRow steps = {};
  for (const StepTimes& window : rank.times->windows) {
    time[columns.Of(window.first)] += 1e3 * ToSeconds(with_waits ? window.duration() : window.work);
    steps[columns.Of(window.first)] += static_cast<double>(window.steps);
  }
  for (size_t i = 0; i < columns.count; ++i) time[i] /= std::max(steps[i], 1.0);
  return time;
}

std::vector<TimedRank> RanksWithWaits(const Job& job, TimedBy timed_by) {
  std::vector<TimedRank> ranks;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) continue;
    const Process& process = job.processes[rank.process];
    const Times& times = process.timing->by(timed_by);
    const bool shows_waits =
        timed_by == TimedBy::kGpu || std::ranges::any_of(times.windows, &StepTimes::has_waited);
    if (shows_waits && !times.windows.empty() &&
        (ranks.empty() || times.counted_by == ranks.front().times->counted_by))
      ranks.push_back({rank.rank, &process, &times});
  }
  return ranks;
}

void WriteHeatRow(JsonWriter& json, std::span<const TimedRank> ranks, const HeatColumns& columns,
                  const std::optional<Slowdown>& slowdown) {
  HeatRow most = {};
  std::vector<int> numbers;
  for (const TimedRank& rank : ranks) {
    numbers.push_back(rank.rank);
    std::ranges::transform(most, PerStep(rank, columns, false), most.begin(), std::ranges::max);
  }
  json.Field("name", FormatRanks(numbers, 1));
  json.Field("host", ranks.front().process->host);
  json.Field("named", slowdown && std::ranges::any_of(numbers, [&](int rank) {
                        return std::ranges::binary_search(slowdown->ranks, rank);
                      }));
  json.Array("work", [&] {
    for (size_t i = 0; i < columns.count; ++i) json.Field("", most[i]);
  });
}

}  // namespace

void WriteHeatMap(JsonWriter& json, const DiagnosedJob& diagnosed) {
  const std::optional<Slowdown>& slowdown = diagnosed.diagnosis.slowdown;
  TimedBy timed_by = slowdown ? slowdown->timed_by : TimedBy::kGpu;
  std::vector<TimedRank> ranks = RanksWithWaits(diagnosed.job, timed_by);
  if (ranks.size() < 2) ranks = RanksWithWaits(diagnosed.job, timed_by = TimedBy::kHost);
  if (ranks.size() < 2) return;
  const HeatColumns columns(ranks);
  const HeatRow durations = PerStep(ranks.front(), columns, true);
  const size_t per_row = (ranks.size() + kMostHeatRows - 1) / kMostHeatRows;
  json.Object("heatMap", [&] {
    json.Field("timedBy", timed_by == TimedBy::kGpu ? "GPU" : "host");
    json.Field("ranksPerRow", per_row);
    json.Array("columns", [&] {
      for (size_t i = 0; i < columns.count; ++i) {
        json.Object("", [&] {
          json.Field("first", columns.FirstOf(i));
          json.Field("last", i + 1 < columns.count ? columns.FirstOf(i + 1) - 1 : columns.last);
          json.Field("duration", durations[i]);
        });
      }
    });
    json.Array("rows", [&] {
      for (size_t i = 0; i < ranks.size(); i += per_row) {
        const auto of_row = std::span(ranks).subspan(i, std::min(per_row, ranks.size() - i));
        json.Object("", [&] { WriteHeatRow(json, of_row, columns, slowdown); });
      }
    });
  });
}

}  // namespace ncclspy
