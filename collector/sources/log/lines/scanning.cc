#include "collector/sources/log/lines/scanning.h"

#include <algorithm>

namespace ncclspy {
namespace {

// The length of the printable UTF-8 character with which the text begins, or 0.
size_t PrintableLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return lead >= ' ' && lead != 0x7f;
  const size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || length > text.size()) return 0;
  uint32_t point = lead & (0x7f >> length);
  for (const char c : text.substr(1, length - 1)) {
    if ((c & 0xc0) != 0x80) return 0;
    point = point << 6 | (c & 0x3f);
  }
  constexpr uint32_t kLeast[] = {0xa0, 0x800, 0x10000};
  const bool surrogate = point >= 0xd800 && point < 0xe000;
  return point >= kLeast[length - 2] && point <= 0x10ffff && !surrogate ? length : 0;
}

}  // namespace

std::vector<int> RanksIn(std::string_view list) {
  std::vector<int> ranks;
  while (!list.empty() && ranks.size() < kMostLoggedRanks) {
    TakeWhile(list, [](char c) { return !IsDecimalDigit(c); });
    const int first = RankIn(TakeWhile(list, IsDecimalDigit));
    const int last = TakeText(list, "-") ? RankIn(TakeWhile(list, IsDecimalDigit)) : first;
    for (int rank = first; first >= 0 && rank <= last; ++rank) ranks.push_back(rank);
  }
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

std::string Quotable(std::string_view text) {
  constexpr size_t kLongest = 320;
  TakeSpaces(text);
  text = text.substr(0, text.find_last_not_of(" \t") + 1);
  std::string quote;
  while (!text.empty() && quote.size() < kLongest) {
    const size_t length = PrintableLength(text);
    quote += length > 0 ? text.substr(0, length) : text[0] == '\t' ? " " : "?";
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return text.empty() ? quote : quote + "...";
}

}  // namespace ncclspy
