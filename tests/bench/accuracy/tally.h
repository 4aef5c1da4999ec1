#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tests/bench/accuracy/judge.h"

namespace ncclspy::accuracy {

// The scores of many trials.
class Tally {
 public:
  void Add(const Trial& trial, const Score& score);

  // Markdown tables, then the seeds of each kind of miss.
  std::string Report(size_t seeds_per_line) const;

  // A line for each target that the run misses.
  std::string Shortfalls(int innocent_per_mille) const;

 private:
  struct Row {
    int jobs = 0, exact_of_all = 0, decidable = 0, exact = 0, right_kind = 0, located = 0,
        right_call = 0;
    int innocent_as_certain = 0, innocent_as_likely = 0, false_alarms = 0, pausing = 0,
        unstable = 0;
  };
  static void Count(Row& row, const Trial& trial, const Score& score);

  std::map<Fault, Row> by_fault_;
  std::map<std::string, Row> healthy_by_moment_;
  Row faulty_, with_culprit_, real_, healthy_, healthy_real_;
  int unprovoked_alarms_ = 0;
  std::map<Doubt, int> doubts_;
  std::map<std::string, std::vector<uint64_t>> misses_;
};

}  // namespace ncclspy::accuracy
