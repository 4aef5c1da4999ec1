#pragma once

#include <optional>
#include <set>
#include <string>

#include "collector/sources/log/attribute/mentions.h"

namespace ncclspy {

// The ranks that Horovod's stall inspector, or the threads in XLA's rendezvous, last waited for.
class StallReports {
 public:
  // Horovod's lines of the form "3: [tensors]" hold no cue, and look like srun's labels.
  bool InList(const LogPlace& place) const;
  void ReadListLine(std::string_view line, const LogPlace& place);

  void Read(const LogMessage& message);

  // Empty unless those ranks are at most half of the job's.
  std::optional<Mention> Absence(int world_size) const;

 private:
  void ReadClique(const LogMessage& message);

  std::set<int> absent_;
  LogPlace place_;
  bool in_list_ = false;
  std::string clique_;  // Empty for Horovod.
  int clique_size_ = 0;
  int arrived_ = -1;  // Where XLA says how many did.
};

}  // namespace ncclspy
