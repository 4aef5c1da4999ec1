#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "collector/model/diagnosis.h"

namespace ncclspy {

struct RankRow {
  std::vector<int> ranks;
  uint64_t calls = 0;
  uint64_t lag = 0;            // Collectives behind the member that is furthest ahead.
  std::optional<double> rate;  // Calls a second since the last table.
  std::string state;
  std::string site;  // Of the latest call on this communicator.
  bool is_culprit = false;
  std::optional<double> wait_share;  // Of its latest steps, on all communicators.
  bool is_slow = false;
};

struct CommunicatorRows {
  std::string title;
  std::vector<RankRow> rows;
};

// Makes the table of ranks by communicator, remembering counts from one table to the next.
class RankTableMaker {
 public:
  // The communicator that the verdict concerns comes first, and those that have ended come last.
  std::vector<CommunicatorRows> Make(const DiagnosedJob& job);

 private:
  struct Reading {
    uint64_t calls = 0;
    Nanos time = 0;
  };
  std::map<std::string, Reading> previous_;  // By segment and communicator.
};

// Joins rows that differ only in their ranks, rates and waits.
void FoldEqualRows(CommunicatorRows& communicator);

}  // namespace ncclspy
