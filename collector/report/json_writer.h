#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace ncclspy {

// Lays out JSON straight into a string, with nlohmann's library writing each value. As a tree, a
// trace's millions of values would take 460 MB. Inside an array, keys are empty.
class JsonWriter {
 public:
  // Containers nested deeper than `indented_levels` stay on one line.
  explicit JsonWriter(int indented_levels) : indented_levels_(indented_levels) {}

  void Field(std::string_view key, std::string_view text);
  void Field(std::string_view key, double number);
  void Field(std::string_view key, const std::vector<int>& numbers);
  void Field(std::string_view key, const std::vector<std::string>& texts);
  template <std::integral Integer>
  void Field(std::string_view key, Integer value) {
    if constexpr (std::is_same_v<Integer, bool>) {
      Literal(key, value ? "true" : "false");
    } else {
      Literal(key, std::to_string(value));
    }
  }
  // Leaves out a value that is not known.
  template <typename Value>
  void Field(std::string_view key, const std::optional<Value>& value) {
    if (value) Field(key, *value);
  }
  void FieldUnlessEmpty(std::string_view key, std::string_view text) {
    if (!text.empty()) Field(key, text);
  }
  void Null(std::string_view key) { Literal(key, "null"); }

  void Object(std::string_view key, const auto& write_fields) {
    Open(key, '{');
    write_fields();
    Close('}');
  }
  void Array(std::string_view key, const auto& write_elements) {
    Open(key, '[');
    write_elements();
    Close(']');
  }
  // An array with one object for each item.
  void Objects(std::string_view key, auto&& items, const auto& write_fields) {
    Open(key, '[');
    for (const auto& item : items) {
      Open("", '{');
      write_fields(item);
      Close('}');
    }
    Close(']');
  }
  // The same with each object on one line, for long lists.
  void Rows(std::string_view key, auto&& items, const auto& write_fields) {
    const int usual_levels = indented_levels_;
    if (depth_ < usual_levels) indented_levels_ = depth_ + 1;
    Objects(key, items, write_fields);
    indented_levels_ = usual_levels;
  }

  std::string Finish() &&;

 private:
  void BeginValue(std::string_view key);
  void Literal(std::string_view key, std::string_view value);
  void Open(std::string_view key, char bracket);
  void Close(char bracket);
  void BreakLine();

  std::string out_;
  int indented_levels_;
  int depth_ = 0;
  bool container_is_empty_ = true;
};

}  // namespace ncclspy
