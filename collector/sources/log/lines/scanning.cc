#include "collector/sources/log/lines/scanning.h"

#include <utf8proc.h>

#include <algorithm>

namespace ncclspy {
namespace {

// The length of the printable UTF-8 character with which the text begins, or 0.
size_t PrintableLength(std::string_view text) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  return length > 0 && utf8proc_category(code) != UTF8PROC_CATEGORY_CC ? length : 0;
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
