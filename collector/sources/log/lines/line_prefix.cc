#include "collector/sources/log/lines/line_prefix.h"

#include <algorithm>
#include <functional>

#include "collector/sources/log/lines/scanning.h"

namespace ncclspy {
namespace {

// Whether the text begins like `shape`, in which 9 stands for any digit and ? for anything.
bool HasShape(std::string_view text, std::string_view shape) {
  if (text.size() < shape.size()) return false;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == '9' ? !IsDecimalDigit(text[i]) : shape[i] != '?' && shape[i] != text[i]) {
      return false;
    }
  }
  return true;
}

int TwoDigits(std::string_view text, size_t at) {
  return (text[at] - '0') * 10 + text[at + 1] - '0';
}

int64_t CalendarSeconds(int month, int day, std::string_view clock) {
  constexpr int kDaysBefore[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334};
  const int64_t days = kDaysBefore[std::clamp(month, 1, 12) - 1] + day;
  const int64_t hours = days * 24 + TwoDigits(clock, 0);
  return (hours * 60 + TwoDigits(clock, 3)) * 60 + TwoDigits(clock, 6);
}

void AddStreamTag(std::string_view tag, LinePrefix& prefix) {
  prefix.stream = prefix.stream * 31 + std::hash<std::string_view>()(tag);
}

// The functions below may leave `text` anywhere when they return false.

// "2025-05-13T06:22:17.9Z ", in brackets, in CloudWatch's table or before CRI's "stdout F".
bool TakeTimestamp(std::string_view& text, LinePrefix& prefix) {
  TakeSpaces(text);
  if (TakeText(text, "|")) TakeSpaces(text);
  const bool bracketed = TakeText(text, "[");
  if (HasShape(text, "9999999999999") && !bracketed) {  // Milliseconds, in CloudWatch's exports.
    text.remove_prefix(13);
    if (TakeText(text, ",\"") || TakeText(text, ",") || TakeText(text, "\t")) return true;
    return TakeText(text, " | ");
  }
  if (!HasShape(text, "9999-99-99?99:99:99")) return false;
  const int64_t time = CalendarSeconds(TwoDigits(text, 5), TwoDigits(text, 8), text.substr(11));
  text.remove_prefix(19);
  if (HasShape(text, ".9") || HasShape(text, ",9")) {
    text.remove_prefix(1);
    TakeWhile(text, IsDecimalDigit);
  }
  if (HasShape(text, "+99:99") || HasShape(text, "-99:99")) text.remove_prefix(6);
  TakeText(text, "Z");
  if (bracketed && TakeText(text, " TP")) {
    const int rank = RankIn(TakeWhile(text, IsDecimalDigit));
    if (TakeText(text, " EP")) TakeWhile(text, IsDecimalDigit);
    if (text.starts_with(']')) prefix.message_rank = rank;
  }
  if (bracketed && !TakeText(text, "]")) return false;
  for (const std::string_view separator :
       {" | ", " stdout F ", " stderr F ", " stdout P ", " stderr P ", ": ", " ", "\t", ",\""}) {
    if (TakeText(text, separator)) break;
  }
  if (prefix.time == 0) prefix.time = time;
  return true;
}

// "Mar  4 21:10:42 node7 kernel: "
bool TakeSyslogHeader(std::string_view& text, LinePrefix& prefix) {
  constexpr std::string_view kStamp = "??? ?9 99:99:99 ";
  if (!HasShape(text, kStamp)) return false;
  text.remove_prefix(kStamp.size());
  const std::string_view host = TakeWhile(text, IsHostCharacter);
  if (!TakeText(text, " kernel: ")) return false;
  prefix.host = host;
  AddStreamTag(host, prefix);
  return true;
}

// Open MPI's "[1,3]<stdout>:". A time may come first, and "[host:pid]" after the task.
bool TakeMpiTag(std::string_view& text, LinePrefix& prefix) {
  constexpr size_t kLongestTag = 240;
  if (text[0] != '[' && !HasShape(text, "??? ??? ?9 99:99:99 9999[")) return false;
  const size_t end = text.substr(0, kLongestTag).find("]<std");
  if (end == std::string_view::npos) return false;
  std::string_view tags = text.substr(0, end);
  text.remove_prefix(end + 2);
  if (!TakeText(text, "stdout>:") && !TakeText(text, "stderr>:")) return false;
  for (tags.remove_prefix(tags.find('[')); TakeText(tags, "["); TakeText(tags, "]")) {
    const std::string_view tag = TakeWhile(tags, [](char c) { return c != ']'; });
    if (Holds(tag, " ")) continue;
    if (const size_t colon = tag.find(':'); colon != std::string_view::npos) {
      prefix.host = tag.substr(0, colon);
    } else {
      prefix.task = RankIn(tag.substr(tag.rfind(',') + 1));
    }
  }
  // Version 5 adds a space, which cannot be told from indentation unless it stands alone.
  if (HasShape(text, " ?") && text[1] != ' ') text.remove_prefix(1);
  return tags.empty();
}

// "[rank3]:", "[default1]:", "[rank: 3] ", MPICH's "[3] ", "[pod/a/b] ".
bool TakeBracketedTag(std::string_view& text, LinePrefix& prefix) {
  constexpr size_t kLongestTag = 200;
  const size_t end = text.substr(0, kLongestTag).find(']');
  if (text[0] != '[' || end == std::string_view::npos) return false;
  std::string_view tag = text.substr(1, end - 1);
  text.remove_prefix(end + 1);
  if (tag.starts_with("pod/")) {
    AddStreamTag(tag, prefix);
    prefix.host = tag.substr(4, tag.find('/', 4) - 4);  // A pod's name is its host name.
    TakeText(text, " ");
    return true;
  }
  const std::string_view role = TakeWhile(tag, [](char c) { return IsAsciiLetter(c) || c == '_'; });
  const bool lightning = role == "rank" && TakeText(tag, ": ");
  const int number = RankIn(TakeWhile(tag, IsDecimalDigit));
  if (number < 0 || !tag.empty()) return false;
  if (!TakeText(text, lightning || role.empty() ? " " : ":")) return false;
  if (role.empty()) {
    if (prefix.task >= 0 || prefix.rank >= 0) return false;
    prefix.task = number;
  } else if (role == "rank") {
    // A torchrun role named "rank" puts the local rank before PyTorch's global one.
    if (prefix.local_rank < 0 && prefix.rank >= 0) prefix.local_rank = prefix.rank;
    prefix.rank = number;
    if (!lightning) TakeText(text, " ");
  } else {
    prefix.local_rank = number;
  }
  return true;
}

// Ray's "(Worker pid=2741, ip=10.40.2.17) ", and vLLM's "(Worker_TP3 pid=2741) ".
bool TakeWorkerTag(std::string_view& text, LinePrefix& prefix) {
  constexpr size_t kLongestTag = 160;
  if (text[0] != '(') return false;
  const size_t pid = text.substr(0, kLongestTag).find("pid=");
  const size_t end = text.substr(0, kLongestTag).find(')', pid);
  if (end == std::string_view::npos) return false;
  prefix.pid = NumberIn<int>(text.substr(pid + 4)).value_or(0);
  AddStreamTag(text.substr(pid, end - pid), prefix);
  std::string_view name = text.substr(1, pid - 1);
  if (TakeText(name, "EngineCore_DP")) {
    prefix.in_later_replica = RankIn(name) > 0;
  } else if (!prefix.in_later_replica &&
             (TakeText(name, "VllmWorker rank=") || TakeText(name, "VllmWorker TP") ||
              TakeText(name, "Worker_TP"))) {
    prefix.rank = RankIn(name);
  }
  text.remove_prefix(end + 1);
  TakeText(text, " ");
  return true;
}

// srun's " 3: ".
bool TakeTaskLabel(std::string_view& text, LinePrefix& prefix) {
  TakeSpaces(text);
  const int task = RankIn(TakeWhile(text, IsDecimalDigit));
  if (task < 0 || prefix.task >= 0 || prefix.rank >= 0 || !TakeText(text, ":")) return false;
  if (!text.empty() && !TakeText(text, " ")) return false;
  prefix.task = task;
  return true;
}

// pdsh's "node1: ", grep's "rank3.log:12:" and Compose's "worker-1  | ".
bool TakeNameTag(std::string_view& text, LinePrefix& prefix) {
  if (prefix.rank >= 0) return false;
  const std::string_view name =
      TakeWhile(text, [](char c) { return IsHostCharacter(c) || c == '/'; });
  if (name.ends_with(".log") || name.ends_with(".txt") || name.ends_with(".out") ||
      name.ends_with(".err")) {
    if (!TakeText(text, ":")) return false;
    std::string_view numbered = text;
    if (!TakeWhile(numbered, IsDecimalDigit).empty() && TakeText(numbered, ":") &&
        !numbered.starts_with(' ')) {
      text = numbered;
    }
  } else if (text.starts_with(": ") || text == ":") {
    // Without a digit, or with a capital, it is more likely "srun: " or "Base64Error: ".
    if (std::none_of(name.begin(), name.end(), IsDecimalDigit) ||
        std::all_of(name.begin(), name.end(), IsDecimalDigit) ||
        std::any_of(name.begin(), name.end(), [](char c) { return c >= 'A' && c <= 'Z'; })) {
      return false;
    }
    text.remove_prefix(std::min<size_t>(2, text.size()));
    prefix.host = name;
  } else if (name.size() < 3 || !IsDecimalDigit(name.back()) || !IsAsciiLetter(name[0]) ||
             TakeSpaces(text) == 0 || !TakeText(text, "| ")) {
    return false;
  }
  AddStreamTag(name, prefix);
  return true;
}

template <auto kTake>
bool TryPrefix(std::string_view& line, LinePrefix& prefix) {
  std::string_view rest = line;
  if (!kTake(rest, prefix)) return false;
  line = rest;
  return true;
}

}  // namespace

void TakePrefixes(std::string_view& line, LinePrefix& prefix) {
  while (!line.empty() &&
         (TryPrefix<TakeTimestamp>(line, prefix) || TryPrefix<TakeBracketedTag>(line, prefix) ||
          TryPrefix<TakeWorkerTag>(line, prefix) || TryPrefix<TakeTaskLabel>(line, prefix) ||
          TryPrefix<TakeMpiTag>(line, prefix) || TryPrefix<TakeSyslogHeader>(line, prefix) ||
          TryPrefix<TakeNameTag>(line, prefix))) {
  }
}

int64_t GlogTime(std::string_view message) {
  TakeText(message, "[");
  if (!HasShape(message, "?999") || !Holds("IWEF", message.substr(0, 1))) return 0;
  message.remove_prefix(1);
  int date = 0;
  if (!TakeNumber(message, date) || !HasShape(message, " 99:99:99")) return 0;
  return CalendarSeconds(date / 100 % 100, date % 100, message.substr(1));
}

size_t FindGluedRankPrefix(std::string_view text) {
  // Searches for its rarest letter.
  for (size_t k = text.find('k', 5); k != std::string_view::npos; k = text.find('k', k + 1)) {
    std::string_view rest = text.substr(k - 4);
    if (TakeText(rest, "[rank") && !TakeWhile(rest, IsDecimalDigit).empty() &&
        rest.starts_with("]:")) {
      return k - 4;
    }
  }
  return std::string_view::npos;
}

std::string_view WithoutEscapes(std::string_view line, std::string& storage) {
  size_t escape = line.find('\x1b');
  if (escape == std::string_view::npos) return line;
  storage.clear();
  for (; escape != std::string_view::npos; escape = line.find('\x1b')) {
    storage += line.substr(0, escape);
    line.remove_prefix(escape + 1);
    if (TakeText(line, "]")) {  // A title or a link, up to a bell or the next escape.
      TakeWhile(line, [](char c) { return c != '\a' && c != '\x1b'; });
      TakeText(line, "\a");
      continue;
    }
    const char last_parameter = TakeText(line, "[") ? '?' : '/';
    TakeWhile(line, [&](char c) { return c >= ' ' && c <= last_parameter; });
    line.remove_prefix(!line.empty());
  }
  return storage += line;
}

}  // namespace ncclspy
