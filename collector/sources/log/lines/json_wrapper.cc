#include "collector/sources/log/lines/json_wrapper.h"

#include <algorithm>

#include "collector/sources/log/lines/scanning.h"

namespace ncclspy {

std::string_view WithoutJsonWrapper(std::string_view line, std::string& storage) {
  std::string_view rest = line;
  TakeSpaces(rest);
  if (!rest.starts_with("{\"") && !rest.starts_with("\"message\"")) return line;
  const size_t key = std::min(rest.find("\"log\":"), rest.find("\"message\":"));
  if (key == std::string_view::npos) return line;
  rest.remove_prefix(rest.find(':', key) + 1);
  TakeSpaces(rest);
  if (!TakeText(rest, "\"")) return line;
  storage.clear();
  while (true) {
    storage += TakeWhile(rest, [](char c) { return c != '"' && c != '\\'; });
    if (rest.size() < 2 || rest[0] == '"') return storage;
    const char escaped = rest[1];
    rest.remove_prefix(2);
    if (escaped == 'u') {
      std::string_view digits = rest.substr(0, 4);
      rest.remove_prefix(digits.size());
      unsigned point = 0;
      storage += TakeNumber<16>(digits, point) && point < 0x80 ? static_cast<char>(point) : '?';
    } else if (escaped == 'n' || escaped == 'r' || escaped == 't') {
      storage += ' ';
    } else {
      storage += escaped;
    }
  }
}

}  // namespace ncclspy
