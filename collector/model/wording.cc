#include "collector/model/wording.h"

#include <algorithm>
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace ncclspy {

std::string FormatRanges(const std::vector<int>& ranks, size_t most_ranges) {
  std::string text;
  for (size_t first = 0, ranges = 0; first < ranks.size(); ++ranges) {
    if (ranges == most_ranges) {
      return absl::StrCat(text, " and ", FormatCount(ranks.size() - first), " more");
    }
    size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] - 1 == ranks[last]) ++last;
    absl::StrAppend(&text, first > 0 ? ", " : "", ranks[first]);
    if (last > first) absl::StrAppend(&text, "-", ranks[last]);
    first = last + 1;
  }
  return text;
}

std::string FormatRanks(const std::vector<int>& ranks, size_t most_ranges) {
  if (ranks.empty()) return "no rank";
  return (ranks.size() == 1 ? "rank " : "ranks ") + FormatRanges(ranks, most_ranges);
}

std::vector<int> Ascending(std::vector<int> ranks) {
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

std::string RanksThat(const std::vector<int>& ranks, const char* singular, const char* plural) {
  return absl::StrCat(Capitalised(FormatRanks(ranks)), " ",
                      ranks.size() == 1 || plural == nullptr ? singular : plural);
}

std::string FormatCount(uint64_t count) {
  std::string digits = std::to_string(count);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

std::string Counted(uint64_t count, const std::string& noun) {
  return absl::StrCat(FormatCount(count), " ", noun, count == 1 ? "" : "s");
}

// Numbered as on Linux for x86-64 and aarch64, whatever the C library knows.
std::string SignalName(int signal) {
  static constexpr const char* kNames[] = {
      "HUP",  "INT",  "QUIT", "ILL",    "TRAP",   "ABRT",  "BUS",  "FPE",  "KILL", "USR1", "SEGV",
      "USR2", "PIPE", "ALRM", "TERM",   "STKFLT", "CHLD",  "CONT", "STOP", "TSTP", "TTIN", "TTOU",
      "URG",  "XCPU", "XFSZ", "VTALRM", "PROF",   "WINCH", "IO",   "PWR",  "SYS"};
  return signal >= 1 && signal <= std::ssize(kNames) ? absl::StrCat("SIG", kNames[signal - 1])
                                                     : absl::StrCat("signal ", signal);
}

std::string Capitalised(std::string text) {
  if (!text.empty()) text[0] = absl::ascii_toupper(text[0]);
  return text;
}

}  // namespace ncclspy
