#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "collector/model/event.h"

namespace ncclspy {

// A message by which a log shows a code. Matching ignores case.
struct LogPattern {
  // Text that the line must hold, of at least 8 characters besides spaces.
  std::string_view anchor;
  // An RE2 expression that must match too, if any. A group named `absent` lists ranks that were
  // awaited in vain; they are believed only if the group `self` is the speaker's global rank.
  std::string_view expression;
  // Replaces the entry's role. Role::kNote marks the harmless form of a message.
  std::optional<Role> role;
};

// How readily a message is taken for the cause of a failure, when a log holds several.
enum class Weight : uint8_t {
  kSpecific,
  kSecondary,  // A retry, or something that another rank's failure brings about too.
  kVague,      // It says that something failed, and not why.
};

// What a finding's code means and what to do about it.
struct CatalogueEntry {
  Code code = Code::kNone;
  std::string_view cause;
  std::string_view confirm;
  std::string_view fix;

  std::string_view topic;  // The heading under which it is listed.

  // The rest concerns codes that logs show.
  Role role = Role::kNote;
  Severity severity = Severity::kError;
  Weight weight = Weight::kSpecific;
  std::vector<LogPattern> patterns;  // The first that matches decides.
};

// Entries of one topic are adjacent.
std::span<const CatalogueEntry> Catalogue();

// An empty entry for Code::kNone.
const CatalogueEntry& EntryOf(Code code);

}  // namespace ncclspy
