#include "collector/sources/log/lines/json_wrapper.h"

#include <rapidjson/reader.h>

#include <algorithm>

#include "collector/sources/log/lines/scanning.h"

namespace ncclspy {
namespace {

struct MessageHandler : rapidjson::BaseReaderHandler<> {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the reader calls it by name.
  bool String(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    message = {text, size};
    return true;
  }
  std::string_view message;
};

}  // namespace

std::string_view WithoutJsonWrapper(std::string_view line, std::string& storage) {
  std::string_view rest = line;
  TakeSpaces(rest);
  if (!rest.starts_with("{\"") && !rest.starts_with("\"message\"")) return line;
  const size_t key = std::min(rest.find("\"log\":"), rest.find("\"message\":"));
  if (key == std::string_view::npos) return line;
  rest.remove_prefix(rest.find(':', key) + 1);
  TakeSpaces(rest);
  if (!rest.starts_with('"')) return line;
  // Only the string is parsed, since an indented record has each field on a line of its own.
  // nlohmann's parser, which reads all other JSON here, would slow such a log sixfold.
  storage = rest;
  rapidjson::InsituStringStream stream(storage.data());
  MessageHandler handler;
  constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseStopWhenDoneFlag;
  if (rapidjson::Reader().Parse<kFlags>(stream, handler).IsError()) return line;
  if (handler.message.ends_with('\n')) handler.message.remove_suffix(1);
  for (const char space : {'\n', '\r', '\t'}) {
    for (size_t at = 0; (at = handler.message.find(space, at)) != std::string_view::npos;)
      storage[handler.message.data() - storage.data() + at] = ' ';
  }
  return handler.message;
}

}  // namespace ncclspy
