#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "collector/model/catalogue.h"
#include "collector/sources/log/lines/anchor_set.h"
#include "collector/sources/log/lines/expression.h"

namespace ncclspy {

// Which of the reader's parsers a line may concern.
enum LogCue : uint32_t {
  kCueNccl = 1 << 0,
  kCueNcclCall = 1 << 1,
  kCueNcclStart = 1 << 2,
  kCueWatchdog = 1 << 3,
  kCueFingerprint = 1 << 4,
  kCueTraceback = 1 << 5,
  kCueIgnoredException = 1 << 6,
  kCueExit = 1 << 7,
  kCueStartUp = 1 << 8,
  kCueLauncher = 1 << 9,
  kCueTakenDown = 1 << 10,
  kCueDeduplicated = 1 << 11,
  kCueChainedException = 1 << 12,
  kCueWorkStack = 1 << 13,
  kCueDistributed = 1 << 14,  // It only shows that this is the log of a distributed job.
  kCueNcclEnd = 1 << 15,
  kCueSoundsFinal = 1 << 16,
  kCueStallReport = 1 << 17,
  kCueRasReport = 1 << 18,
  kCueBackendStart = 1 << 19,
  kCueCleanExit = 1 << 20,
};

struct CatalogueMatch {
  const CatalogueEntry* entry = nullptr;
  const LogPattern* pattern = nullptr;
  const LogExpression* expression = nullptr;  // Null if the pattern has none.

  Role role() const { return pattern->role.value_or(entry->role); }
};

// Sorts lines quickly: most hold nothing of interest.
class MessageFilter {
 public:
  MessageFilter();

  // Whether the text holds any cue, or an anchor of the catalogue.
  bool Scan(std::string_view text, bool ignore_spaces);

  // These concern the text last scanned.
  uint32_t cues() const { return cues_; }
  const std::vector<CatalogueMatch>& Matches(std::string_view text);

 private:
  struct Target {
    std::string_view anchor;
    uint32_t cues = 0;
    const CatalogueEntry* entry = nullptr;
    const LogPattern* pattern = nullptr;
    std::unique_ptr<LogExpression> expression;  // Compiled when first needed.
  };
  static std::vector<Target> AllTargets();
  std::vector<std::string> Anchors(bool without_spaces) const;

  std::vector<Target> targets_;
  AnchorSet anchors_;
  AnchorSet spaceless_anchors_;
  std::vector<int> found_;
  uint32_t cues_ = 0;
  std::vector<CatalogueMatch> matches_;
};

}  // namespace ncclspy
