#include "collector/report/json_writer.h"

#include <nlohmann/json.hpp>
#include <utility>

namespace ncclspy {
namespace {

// JSON is read on terminals too, so it is kept to ASCII. Invalid UTF-8 becomes U+FFFD.
std::string JsonText(const nlohmann::json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

}  // namespace

void JsonWriter::Field(std::string_view key, std::string_view text) {
  Literal(key, JsonText(text));
}

void JsonWriter::Field(std::string_view key, double number) { Literal(key, JsonText(number)); }

void JsonWriter::Field(std::string_view key, const std::vector<int>& numbers) {
  Literal(key, JsonText(numbers));
}

void JsonWriter::Field(std::string_view key, const std::vector<std::string>& texts) {
  Array(key, [&] {
    for (const std::string& text : texts) Field("", text);
  });
}

std::string JsonWriter::Finish() && {
  out_ += '\n';
  return std::move(out_);
}

void JsonWriter::BeginValue(std::string_view key) {
  const bool indented = depth_ > 0 && depth_ <= indented_levels_;
  if (!container_is_empty_) out_ += ',';
  container_is_empty_ = false;
  if (indented) BreakLine();
  if (key.empty()) return;
  out_ += JsonText(key);
  out_ += indented ? ": " : ":";
}

void JsonWriter::Literal(std::string_view key, std::string_view value) {
  BeginValue(key);
  out_ += value;
}

void JsonWriter::Open(std::string_view key, char bracket) {
  BeginValue(key);
  out_ += bracket;
  ++depth_;
  container_is_empty_ = true;
}

void JsonWriter::Close(char bracket) {
  --depth_;
  if (depth_ < indented_levels_ && !container_is_empty_) BreakLine();
  out_ += bracket;
  container_is_empty_ = false;
}

void JsonWriter::BreakLine() { out_.append("\n").append(2 * static_cast<size_t>(depth_), ' '); }

}  // namespace ncclspy
