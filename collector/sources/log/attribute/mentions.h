#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "collector/model/catalogue.h"
#include "collector/sources/log/attribute/limits.h"
#include "collector/sources/log/lines/message.h"
#include "collector/sources/log/parsers/tracebacks.h"

namespace ncclspy {

// All that one speaker said under one code.
struct Mention {
  const CatalogueEntry* entry = nullptr;
  Role role = Role::kNote;
  Severity severity = Severity::kInfo;
  int speaker = 0;
  std::string text;
  uint64_t shape = 0;  // Tells different messages apart, under codes that cover many.
  LogPlace first;
  LogPlace last;
  uint64_t count = 0;
  uint64_t times_raised = 0;
  Raised raised = Raised::kNo;
  bool handled = false;  // An exception that led to another.
  bool is_guessed = false;
  StackRef traceback;
  std::vector<int> absent;  // From the pattern's named groups.
  int self = -1;

  // Known only at the end.
  std::vector<int> ranks;
  std::string host;
  int pid = 0;
  bool is_shared = false;  // By speakers that a limit kept from being told apart.
};

// Gathers mentions, folding repeats.
class MentionList {
 public:
  explicit MentionList(LogLimits& limits) : limits_(limits) {}

  // Past a limit on memory, speakers share one mention. The result lasts until the next call.
  Mention& Add(const CatalogueEntry& entry, Role role, const LogMessage& message);

  // The speaker's last exception turns out to be the start of a chain.
  void NoteHandled(int speaker);

  void Adopt(Mention mention) { mentions_.push_back(std::move(mention)); }

  const std::vector<Mention>& all() const { return mentions_; }
  std::vector<Mention> Take() { return std::move(mentions_); }

 private:
  std::vector<Mention> mentions_;
  absl::flat_hash_map<std::tuple<const CatalogueEntry*, Role, int, uint64_t>, size_t> positions_;
  absl::flat_hash_map<int, size_t> last_of_speaker_;
  LogLimits& limits_;
};

// A mention that stands for no single line.
Mention MentionOf(Code code, std::string text, const LogPlace& place);

}  // namespace ncclspy
