#include "collector/operate/gather/host_list.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "collector/base/files.h"

namespace ncclspy {
namespace {

constexpr size_t kMostHosts = 100'000;
constexpr size_t kLongestHostName = 320;

absl::Status BadHosts(const std::string& text, const std::string& reason) {
  return absl::InvalidArgumentError(
      absl::StrCat("'", absl::CEscape(text.substr(0, 80)), "' ", reason,
                   ". Give names such as a,b or gpu[01-16], or a hostfile."));
}

absl::Status TooManyHosts(const std::string& text) {
  return BadHosts(text, absl::StrCat("names more than ", kMostHosts, " hosts"));
}

bool IsHostName(const std::string& name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("-_.@:").find(c) != std::string_view::npos;
  };
  return name.size() <= kLongestHostName && !name.starts_with('-') &&
         name.find("@-") == name.npos && std::ranges::all_of(name, allowed);
}

bool ParseHostNumber(const std::string& digits, uint32_t& number) {
  return digits.size() <= 9 && std::ranges::all_of(digits, absl::ascii_isdigit) &&
         absl::SimpleAtoi(digits, &number);
}

// What lies between brackets: "01-04,7".
absl::StatusOr<std::vector<std::string>> ExpandNumbers(const std::string& ranges) {
  std::vector<std::string> numbers;
  for (const auto range : absl::StrSplit(ranges, ',')) {
    const std::vector<std::string> ends = absl::StrSplit(range, absl::MaxSplits('-', 1));
    uint32_t first = 0, last = 0;
    if (!ParseHostNumber(ends.front(), first) || !ParseHostNumber(ends.back(), last) ||
        first > last) {
      return BadHosts(std::string(range), "is not a number or a rising range");
    }
    if (numbers.size() + (last - first) >= kMostHosts) return TooManyHosts(ranges);
    const int width = static_cast<int>(ends.front().size());
    for (uint32_t n = first; n <= last; ++n) numbers.push_back(absl::StrFormat("%0*d", width, n));
  }
  return numbers;
}

absl::StatusOr<std::vector<std::string>> ExpandPattern(const std::string& pattern) {
  std::vector<std::string> names = {""};
  for (size_t position = 0; position < pattern.size();) {
    const size_t open = std::min(pattern.find('[', position), pattern.size());
    for (std::string& name : names) name.append(pattern, position, open - position);
    if (!IsHostName(names.front())) return BadHosts(pattern, "is not a host name");
    if (open == pattern.size()) break;
    const size_t close = pattern.find(']', open);
    if (close == pattern.npos) return BadHosts(pattern, "lacks a closing bracket");
    const auto numbers = ExpandNumbers(pattern.substr(open + 1, close - open - 1));
    if (!numbers.ok()) return numbers.status();
    if (names.size() * numbers->size() > kMostHosts) return TooManyHosts(pattern);
    std::vector<std::string> longer;
    for (const std::string& name : names) {
      for (const std::string& number : *numbers) longer.push_back(name + number);
    }
    names = std::move(longer);
    position = close + 1;
  }
  return names;
}

// Splits at commas and white space outside brackets.
std::vector<std::string> SplitPatterns(const std::string& list) {
  std::vector<std::string> patterns(1);
  bool in_brackets = false;
  for (const char c : list) {
    if (c == '[' || c == ']') in_brackets = c == '[';
    if (!in_brackets && (c == ',' || absl::ascii_isspace(c))) {
      patterns.emplace_back();
    } else {
      patterns.back() += c;
    }
  }
  std::erase(patterns, "");
  return patterns;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ExpandHosts(const std::string& list) {
  std::vector<std::string> hosts;
  std::set<std::string> seen;
  for (const std::string& pattern : SplitPatterns(list)) {
    const auto names = ExpandPattern(pattern);
    if (!names.ok()) return names.status();
    for (const std::string& name : *names) {
      if (seen.insert(name).second) hosts.push_back(name);
    }
    if (hosts.size() > kMostHosts) return TooManyHosts(list);
  }
  if (hosts.empty()) return BadHosts(list, "names no host");
  return hosts;
}

absl::StatusOr<std::vector<std::string>> ParseHostfile(const std::string& text) {
  std::string list;
  for (const auto line : absl::StrSplit(text, '\n')) {
    const auto entry = absl::StripAsciiWhitespace(line.substr(0, line.find('#')));
    auto host = entry.substr(0, entry.find_first_of(" \t"));
    // More than one colon is an IPv6 address.
    if (std::ranges::count(host, ':') == 1) host = host.substr(0, host.find(':'));
    if (!host.empty()) absl::StrAppend(&list, host, ",");
  }
  return ExpandHosts(list);
}

absl::StatusOr<std::vector<std::string>> ReadHosts(const std::string& argument) {
  struct stat file{};
  const bool is_file = stat(argument.c_str(), &file) == 0 && S_ISREG(file.st_mode);
  if (!is_file && argument.find('/') == argument.npos) return ExpandHosts(argument);
  const auto text = ReadFileStart(argument, 64 << 20);
  auto hosts = text.ok() ? ParseHostfile(*text) : text.status();
  if (hosts.ok()) return hosts;
  return absl::InvalidArgumentError(
      absl::StrCat("cannot use the hostfile ", argument, ": ", hosts.status().message()));
}

}  // namespace ncclspy
