#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "collector/model/job.h"

namespace ncclspy {

inline constexpr size_t kFewestSteps = 12;

// The latest steps that a job's ranks have in common. Steps are matched by number, and every time
// is a duration on one rank's clock, in seconds.
struct StepTable {
  struct Row {
    int rank = 0;
    const Process* process = nullptr;
    const Times* times = nullptr;
    std::span<const Job::Seat> seats;     // By membership.
    std::vector<const StepTimes*> steps;  // Oldest first.

    // Into Job::communicators. The site must have a membership.
    int CommunicatorOf(const SiteTimes& site) const { return seats[site.membership].communicator; }
  };

  TimedBy timed_by = TimedBy::kHost;
  CountedBy counted_by = CountedBy::kTurns;
  std::vector<Row> rows;          // By ascending rank.
  std::vector<double> durations;  // Of each step, on a typical rank.
  // A rank that is not in the table may be the one that all wait for.
  bool lacks_ranks = false;
  std::vector<int> ranks_out_of_step;

  size_t size() const { return durations.size(); }
};

// Ascending.
std::vector<int> RanksOfRows(const StepTable& table, const std::vector<size_t>& rows);

// The latest steps of a table, over which a pattern must hold.
struct StepSpan {
  const StepTable& table;
  size_t size = 0;

  const StepTimes& At(size_t row, size_t step) const {
    return *table.rows[row].steps[table.size() - size + step];
  }
  std::vector<double> Series(size_t row, Nanos StepTimes::* time) const;
  std::span<const double> durations() const { return std::span(table.durations).last(size); }
};

// Empty unless two ranks have kFewestSteps of the job's main loop in common.
std::optional<StepTable> TabulateSteps(const Job& job, TimedBy timed_by);

// Longest first. The shorter ones find a slowdown that has just begun.
std::vector<StepSpan> SpansToJudge(const StepTable& table);

// A part of the whole run. Times are per step.
struct Period {
  uint64_t first = 0;
  uint64_t steps = 0;
  double duration = 0;
  double most_work = 0;
  double least_wait = 0;
  double elements = 0;
};

// The run up to the table's first step, as far as every rank has it, and then each of its steps.
std::vector<Period> PeriodsOfRun(const StepTable& table);

}  // namespace ncclspy
