#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "collector/sources/log/attribute/limits.h"
#include "collector/sources/log/attribute/roster.h"
#include "collector/sources/log/attribute/speakers.h"
#include "collector/sources/log/parsers/watchdog_lines.h"

namespace ncclspy {

// The state of PyTorch's process groups, rebuilt from watchdog lines and fingerprints.
class ProcessGroups {
 public:
  explicit ProcessGroups(LogLimits& limits) : limits_(limits) {}

  void AddWatchdogLine(WatchdogLine line, int speaker);
  // Gives the speaker's latest work its stack.
  void AddStack(Stack stack, int speaker);
  void AddFingerprints(const std::vector<Fingerprint>& fingerprints, int speaker);

  // The size of the default group, where the sizes of its calls tell; else 0.
  int WorldSize(const SpeakerTable& speakers) const;

  // Whether some line numbers a rank otherwise than globally.
  bool ShowSubgroups(const SpeakerTable& speakers) const;

  void Fill(const SpeakerTable& speakers, LogRoster& roster) const;

 private:
  // What one rank says of one group.
  struct View {
    std::string name;
    int rank = -1;
    int size = 0;
    bool timed_out = false;
    bool sends_or_receives = false;
    std::optional<uint64_t> enqueued;
    std::optional<uint64_t> completed;
    std::map<uint64_t, TimedOutWork> unfinished;
  };
  using Groups = std::map<std::string, std::map<int, View>>;  // By id, then by global rank.

  // Empty if ranks cannot be told apart.
  std::optional<Groups> Rebuild(const SpeakerTable& speakers) const;
  static bool Apply(const WatchdogLine& line, View& view);
  static void AddMembership(const std::string& id, const View& view, int size, Process& process);
  void FillFingerprints(const SpeakerTable& speakers, LogRoster& roster) const;

  std::map<int, std::vector<WatchdogLine>> lines_;  // By speaker.
  size_t line_count_ = 0;
  std::vector<StackRef> stacks_;
  std::map<int, std::vector<Fingerprint>> fingerprints_;
  LogLimits& limits_;
};

}  // namespace ncclspy
