#include "collector/sources/log/lines/json_wrapper.h"

#include <algorithm>
#include <nlohmann/json.hpp>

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
  if (!rest.starts_with('"')) return line;
  // Most messages have no escape but a final line break, and the parser manages only 90 MB/s.
  const std::string_view plain = rest.substr(1, rest.find('"', 1) - 1);
  const std::string_view escapes = plain.substr(std::min(plain.find('\\'), plain.size()));
  if (escapes.empty() || escapes == "\\n") return plain.substr(0, plain.size() - escapes.size());
  // Only the string is parsed, since an indented record has each field on a line of its own.
  size_t end = 1;
  while (end < rest.size() && rest[end] != '"') end += rest[end] == '\\' ? 2 : 1;
  nlohmann::json message =
      nlohmann::json::parse(rest.substr(0, end + 1), nullptr, /*allow_exceptions=*/false);
  if (!message.is_string()) return line;
  storage = std::move(message.get_ref<std::string&>());
  std::ranges::replace_if(storage, [](char c) { return c == '\n' || c == '\r' || c == '\t'; }, ' ');
  return storage;
}

}  // namespace ncclspy
