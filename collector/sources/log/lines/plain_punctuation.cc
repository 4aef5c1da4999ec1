#include "collector/sources/log/lines/plain_punctuation.h"

#include <utf8proc.h>

#include <string_view>

namespace ncclspy {
namespace {

// Looks for the second byte, since progress bars are full of the first.
bool HoldsBytePair(std::string_view text, std::string_view pair) {
  for (size_t at = text.find(pair[1], 1); at != text.npos; at = text.find(pair[1], at + 1)) {
    if (text[at - 1] == pair[0]) return true;
  }
  return false;
}

// The ASCII character that utf8proc lumps this one with, or else itself.
utf8proc_int32_t LumpedWithAscii(utf8proc_int32_t point) {
  utf8proc_decompose_char(point, &point, 1, UTF8PROC_LUMP, nullptr);
  const utf8proc_category_t category = utf8proc_category(point);
  return category == UTF8PROC_CATEGORY_PI || category == UTF8PROC_CATEGORY_PF ? '"' : point;
}

}  // namespace

void RestorePlainPunctuation(std::string& text) {
  if (!HoldsBytePair(text, "\xc2\xa0") && !HoldsBytePair(text, "\xe2\x80")) return;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  size_t kept = 0;
  for (size_t at = 0; at < text.size();) {
    utf8proc_int32_t point = 0;
    const auto size = bytes[at] < 0xc0 ? 0 : utf8proc_iterate(bytes + at, text.size() - at, &point);
    if (size > 0) point = LumpedWithAscii(point);
    const bool is_lumped = size > 0 && point < 0x80;
    text[kept++] = is_lumped ? static_cast<char>(point) : text[at];
    at += is_lumped ? size : 1;
  }
  text.resize(kept);
}

}  // namespace ncclspy
