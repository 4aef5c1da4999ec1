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

// Its times are unpacked twice and never kept, as those of a large job would not fit in memory.
struct TimedRank {
  int rank = 0;
  const Process* process = nullptr;
  TimedBy timed_by = TimedBy::kHost;
  CountedBy counted_by = CountedBy::kTurns;
  uint64_t first = UINT64_MAX;  // The steps of its windows.
  uint64_t last_window = 0;
  uint64_t last = 0;
  uint64_t widest = 0;
};

// Columns hold a power of two of steps, as the recorded windows do, so that none is split.
struct HeatColumns {
  explicit HeatColumns(const std::vector<TimedRank>& ranks) {
    uint64_t last_window = 0;
    for (const TimedRank& rank : ranks) {
      first = std::min(first, rank.first);
      last_window = std::max(last_window, rank.last_window);
      last = std::max(last, rank.last);
      bits = std::max<int>(bits, std::bit_width(rank.widest - 1));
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
  const std::shared_ptr<const Timing> timing = rank.process->timing.Peek();
  for (const StepTimes& window : timing->by(rank.timed_by).windows) {
    time[columns.Of(window.first)] += 1e3 * ToSeconds(with_waits ? window.duration() : window.work);
    steps[columns.Of(window.first)] += static_cast<double>(window.steps);
  }
  for (size_t i = 0; i < columns.count; ++i) time[i] /= std::max(steps[i], 1.0);
  return time;
}

void AddIfItShowsWaits(TimedRank rank, const Timing& timing, std::vector<TimedRank>& ranks) {
  const Times& times = timing.by(rank.timed_by);
  const bool shows_waits =
      rank.timed_by == TimedBy::kGpu || std::ranges::any_of(times.windows, &StepTimes::has_waited);
  if (!shows_waits || times.windows.empty() ||
      (!ranks.empty() && times.counted_by != ranks.front().counted_by))
    return;
  rank.counted_by = times.counted_by;
  for (const StepTimes& window : times.windows) {
    rank.first = std::min(rank.first, window.first);
    rank.last_window = std::max(rank.last_window, window.first);
    rank.last = std::max(rank.last, window.first + window.steps - 1);
    rank.widest = std::max(rank.widest, window.steps);
  }
  ranks.push_back(rank);
}

// By the preferred times if two ranks have them, and else by the host's.
std::vector<TimedRank> RanksWithWaits(const Job& job, TimedBy preferred) {
  std::vector<TimedRank> ranks;
  std::vector<TimedRank> by_host;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) continue;
    const Process& process = job.processes[rank.process];
    const std::shared_ptr<const Timing> timing = process.timing.Peek();
    AddIfItShowsWaits({rank.rank, &process, preferred}, *timing, ranks);
    AddIfItShowsWaits({rank.rank, &process, TimedBy::kHost}, *timing, by_host);
  }
  return ranks.size() >= 2 ? ranks : by_host;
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
  const std::vector<TimedRank> ranks =
      RanksWithWaits(diagnosed.job, slowdown ? slowdown->timed_by : TimedBy::kGpu);
  if (ranks.size() < 2) return;
  const HeatColumns columns(ranks);
  const HeatRow durations = PerStep(ranks.front(), columns, true);
  const size_t per_row = (ranks.size() + kMostHeatRows - 1) / kMostHeatRows;
  json.Object("heatMap", [&] {
    json.Field("timedBy", ranks.front().timed_by == TimedBy::kGpu ? "GPU" : "host");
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
