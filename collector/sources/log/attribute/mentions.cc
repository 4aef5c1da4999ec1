#include "collector/sources/log/attribute/mentions.h"

#include <utility>

#include "collector/model/stop_reason.h"
#include "collector/sources/log/lines/expression.h"
#include "collector/sources/log/lines/scanning.h"
#include "collector/sources/log/parsers/nccl_lines.h"

namespace ncclspy {
namespace {

constexpr size_t kMostMentions = 1 << 16;
// Harmless notes and exceptions of endless variety must leave room for the rest.
constexpr size_t kMostRoutineMentions = 1 << 14;

// A hash of the message's start, without the numbers by which ranks differ.
uint64_t ShapeOf(std::string_view text) {
  constexpr size_t kLetters = 40;
  uint64_t shape = 1;
  size_t letters = 0;
  for (const char c : text) {
    if (!IsAsciiLetter(c)) continue;
    shape = shape * 131 + c;
    if (++letters == kLetters) break;
  }
  return shape;
}

std::string_view WithoutLoggerHeader(std::string_view text) {
  static const LogExpression kHeader(R"((?:\[|^)[IWEF][\d :.]+\S+:\d+\] )");
  if (const auto nccl = FindNcclHeader(text)) return text.substr(nccl->message);
  static const LogExpression kRethrown(R"(thread terminated with exception: |what\(\): )");
  if (const LogExpression::Match rethrown = kRethrown.Find(text)) {
    return WithoutLoggerHeader(rethrown.rest().substr(0, 1024));
  }
  const LogExpression::Match header = kHeader.Find(text);
  return header ? header.rest() : text;
}

}  // namespace

Mention& MentionList::Add(const CatalogueEntry& entry, Role role, const LogMessage& message) {
  // Of Slurm's two messages on a lost node, only one names it.
  const bool varies = entry.patterns.empty() || entry.code == Code::kNodeFailure;
  const uint64_t shape = varies ? ShapeOf(message.text)
                         : entry.code == Code::kJobKilled
                             ? static_cast<uint64_t>(StopReasonIn(message.text))
                             : 0;
  std::tuple key(&entry, role, message.speaker, shape);
  auto found = positions_.find(key);
  if (found == positions_.end()) {
    const bool routine = role == Role::kNote || role == Role::kProgress || varies;
    if (routine
            ? !limits_.Admit(mentions_.size(), kMostRoutineMentions,
                             "notes and exceptions, counted once per rank,")
            : !limits_.Admit(mentions_.size(), kMostMentions, "errors, counted once per rank,")) {
      key = {&entry, role, 0, 0};
    }
    bool is_new = false;
    std::tie(found, is_new) = positions_.try_emplace(key, mentions_.size());
    if (is_new) {
      const bool harmless = (role == Role::kNote && entry.role != role) || role == Role::kProgress;
      mentions_.push_back({.entry = &entry,
                           .role = role,
                           .severity = harmless ? Severity::kInfo : entry.severity,
                           .speaker = std::get<int>(key),
                           .text = Quotable(WithoutLoggerHeader(message.text)),
                           .shape = shape,
                           .first = message.place});
    }
  }
  Mention& mention = mentions_[found->second];
  mention.is_shared |= mention.speaker == 0 && !limits_.gaps().empty();
  last_of_speaker_[message.speaker] = found->second;
  mention.handled = false;
  mention.last = message.place;
  ++mention.count;
  return mention;
}

void MentionList::NoteHandled(int speaker) {
  const auto last = last_of_speaker_.find(speaker);
  if (last == last_of_speaker_.end()) return;
  Mention& mention = mentions_[last->second];
  mention.handled = mention.raised != Raised::kNo;
  // A pool re-raises its worker's exception, and that is still one process's.
  if (mention.times_raised > 0) --mention.times_raised;
}

Mention MentionOf(Code code, std::string text, const LogPlace& place) {
  const CatalogueEntry* entry = &EntryOf(code);
  return {.entry = entry,
          .role = entry->role,
          .severity = entry->severity,
          .text = std::move(text),
          .first = place,
          .last = place,
          .count = 1};
}

}  // namespace ncclspy
