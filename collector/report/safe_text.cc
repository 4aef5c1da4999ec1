#include "collector/report/safe_text.h"

#include <utf8proc.h>

#include <cstdint>

#include "absl/strings/str_format.h"

namespace ncclspy {
namespace {

struct Character {
  uint32_t code = 0;  // The byte itself when it is not valid.
  size_t bytes = 1;
  bool valid = false;
};

Character FirstCharacter(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(bytes, std::ssize(text), &code);
  if (length <= 0) return {bytes[0], 1, false};
  return {static_cast<uint32_t>(code), static_cast<size_t>(length), true};
}

bool SteersTerminal(uint32_t code) {
  return code < 0x20 || (code >= 0x7f && code <= 0x9f) || code == 0x61c || code == 0x200e ||
         code == 0x200f || (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

size_t ColumnsOf(uint32_t code) { return utf8proc_charwidth(static_cast<utf8proc_int32_t>(code)); }

}  // namespace

std::string TerminalSafe(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const Character next = FirstCharacter(text);
    if (next.code == '\t' || next.code == '\n' || next.code == '\r') {
      safe += ' ';
    } else if (next.valid && !SteersTerminal(next.code)) {
      safe += text.substr(0, next.bytes);
    } else if (next.bytes == 1) {
      absl::StrAppendFormat(&safe, "\\x%02x", next.code);
    } else {
      absl::StrAppendFormat(&safe, "\\u%04x", next.code);
    }
    text.remove_prefix(next.bytes);
  }
  return safe;
}

size_t DisplayWidth(std::string_view text) {
  size_t columns = 0;
  while (!text.empty()) {
    const Character next = FirstCharacter(text);
    columns += ColumnsOf(next.code);
    text.remove_prefix(next.bytes);
  }
  return columns;
}

std::string_view FittingStart(std::string_view text, size_t columns) {
  size_t end = 0;
  while (end < text.size()) {
    const Character next = FirstCharacter(text.substr(end));
    if (ColumnsOf(next.code) > columns) break;
    columns -= ColumnsOf(next.code);
    end += next.bytes;
  }
  return text.substr(0, end);
}

std::string Clipped(std::string_view text, size_t columns) {
  constexpr std::string_view kEllipsis = "...";
  if (FittingStart(text, columns).size() == text.size()) return std::string(text);
  if (columns <= kEllipsis.size()) return std::string(kEllipsis.substr(0, columns));
  return std::string(FittingStart(text, columns - kEllipsis.size())).append(kEllipsis);
}

}  // namespace ncclspy
