#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collector/sources/log/attribute/limits.h"
#include "collector/sources/log/attribute/mentions.h"
#include "collector/sources/log/attribute/speakers.h"
#include "collector/sources/log/parsers/ras_output.h"

namespace ncclspy {

// Gathers the samples of `ncclras` among a log's lines, and keeps the last two.
class RasReports {
 public:
  explicit RasReports(LogLimits& limits) : limits_(limits) {}

  bool in_sample() const { return !text_.empty(); }

  // Takes a line that may begin a sample, or one within a sample.
  void Read(const LogMessage& message);
  void EndSample();

  bool IsIn(int file) const { return latest_ && latest_start_.file == file; }
  int gpus() const { return latest_ ? latest_->gpus : 0; }

  // Adds the ranks that it names to `speakers`, which gives them their hosts.
  std::vector<Mention> Mentions(SpeakerTable& speakers) const;

 private:
  std::string text_;  // Of the sample being read.
  LogPlace start_;
  uint64_t last_line_ = 0;
  std::optional<RasSample> latest_;
  LogPlace latest_start_;
  std::optional<RasSample> previous_;
  LogLimits& limits_;
};

}  // namespace ncclspy
