#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The output of `ncclras`, as text and as JSON.
namespace ncclspy {

struct RasRank {
  int rank = -1;  // Within its communicator; -1 for a process that is named without one.
  std::string node;
  int pid = 0;
};

// Ranks that RAS sets apart from the rest of their communicator.
struct RasRemark {
  enum Kind : uint8_t { kDead, kError, kUnresponsive, kBehind, kOther };  // The gravest first.

  Kind kind = kOther;
  std::string communicator;
  int communicator_size = 0;
  std::string what;            // With the counts, so that equal samples have equal remarks.
  std::vector<RasRank> ranks;  // RAS lists only a minority.
};

struct RasSample {
  int gpus = 0;
  std::vector<RasRemark> remarks;
};

// "at AllReduce #9119 while others are at #9120"
std::string DescribeRasCounts(std::string_view operation, uint64_t count, uint64_t usual);

// Empty if the text is not such a sample.
std::optional<RasSample> ParseRasText(std::string_view text);
std::optional<RasSample> ParseRasJson(std::string_view text);

}  // namespace ncclspy
