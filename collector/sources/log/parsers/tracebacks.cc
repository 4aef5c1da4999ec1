#include "collector/sources/log/parsers/tracebacks.h"

#include <algorithm>
#include <memory>

#include "collector/sources/log/lines/expression.h"
#include "collector/sources/log/lines/scanning.h"

namespace ncclspy {
namespace {

constexpr size_t kMostTracebackFrames = 48;
constexpr uint64_t kTracebackPatience = 2000;  // In lines.

// The exception in a line such as "torch.OutOfMemoryError: ...". One whose name lacks a usual
// ending is believed only directly under the frames.
std::optional<std::string_view> ExceptionIn(std::string_view line, bool under_frames) {
  const bool indented = TakeWhile(line, [](char c) { return c == ' ' || c == '|'; }).size() > 1;
  std::string_view rest = line;
  const std::string_view name = TakeWhile(
      rest, [](char c) { return IsAsciiLetter(c) || IsDecimalDigit(c) || c == '.' || c == '_'; });
  if (name.empty() || !(rest.empty() || rest == ":" || rest.starts_with(": "))) return std::nullopt;
  for (const std::string_view ending : {"Error", "Exception", "Interrupt", "StopIteration"}) {
    if (name.ends_with(ending)) return line;
  }
  const bool in_module = Holds(name, ".") && IsAsciiLetter(name[0]) && !name.ends_with('.');
  const bool builtin = name.ends_with("Exit") || name.ends_with("Warning");
  return under_frames && !indented && (in_module || builtin) ? std::optional(line) : std::nullopt;
}

}  // namespace

void TracebackFollower::Open(const LogMessage& header, bool has_rank_prefix, int owner) {
  Traceback& traceback = open_[header.speaker];
  if (has_rank_prefix || header.place.line > traceback.last_line + kTracebackPatience) {
    traceback = {};
  }
  traceback.tangled = ++traceback.unfinished > 1;
  traceback.owner = traceback.tangled ? header.speaker : owner;
  traceback.indent = std::min(header.text.find("Traceback"), header.text.size());
  traceback.last_line = last_line_ = header.place.line;
  traceback.raised =
      has_rank_prefix && traceback.indent == 0 ? Raised::kUncaught : Raised::kPrinted;
  if (ignored_ && ignored_->speaker == header.speaker &&
      header.place.line - ignored_->place.line <= 8) {
    traceback.raised = Raised::kIgnored;
  }
}

bool TracebackFollower::Following(uint64_t line) {
  if (!open_.empty() && line > last_line_ + kTracebackPatience) open_.clear();
  return !open_.empty();
}

TracebackFollower::Outcome TracebackFollower::Follow(const LogMessage& message) {
  static const LogExpression kFrame(
      R"re(File "+(?P<file>[^"]+)"+, line (?P<line>\d+)(?:, in (?P<function>[\w<>.]+))?)re");
  const auto found = open_.find(message.speaker);
  if (found == open_.end()) return {};
  Traceback& traceback = found->second;
  if (const auto frame =
          Holds(message.text, "File") ? kFrame.Find(message.text) : LogExpression::Match()) {
    if (traceback.frames.size() == kMostTracebackFrames) {
      traceback.frames.erase(traceback.frames.begin());
    }
    traceback.frames.push_back({Quotable(frame["function"]), Quotable(frame["file"]),
                                NumberIn<int>(frame["line"]).value_or(0)});
    traceback.last_line = last_line_ = message.place.line;
    traceback.after_frame = true;
    return {.consumed = true};
  }

  const std::string_view beyond =
      message.text.substr(std::min(traceback.indent, message.text.size()));
  std::optional<std::string_view> text = ExceptionIn(message.text, traceback.after_frame);
  if (!text && traceback.indent > 0) text = ExceptionIn(beyond, traceback.after_frame);
  if (!text) {
    const bool source = message.text.starts_with("  ") || beyond.starts_with("  ");
    traceback.after_frame &= source;
    return {.consumed = source && message.place.line <= traceback.last_line + 64};
  }
  LoggedException exception{.text = *text, .raised = traceback.raised, .speaker = traceback.owner};
  if (!traceback.tangled && !traceback.frames.empty()) {
    exception.traceback = std::make_shared<Stack>(
        Stack{.python = {traceback.frames.rbegin(), traceback.frames.rend()}});
  }
  traceback.after_frame = false;
  if (--traceback.unfinished == 0) open_.erase(found);
  return {.exception = std::move(exception)};
}

}  // namespace ncclspy
