#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Small steps for taking log lines apart. Each Take function advances `text` only if it succeeds.
namespace ncclspy {

// Larger numbers in a log are not believed to be ranks: the model lists every rank of a job.
inline constexpr int kMostLoggedRanks = 1 << 18;

constexpr bool IsDecimalDigit(char c) { return c >= '0' && c <= '9'; }
constexpr bool IsAsciiLetter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }
constexpr bool IsHostCharacter(char c) {
  return IsDecimalDigit(c) || IsAsciiLetter(c) || c == '-' || c == '.' || c == '_';
}

inline bool Holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

inline bool TakeText(std::string_view& text, std::string_view start) {
  if (!text.starts_with(start)) return false;
  text.remove_prefix(start.size());
  return true;
}

template <typename Predicate>
[[gnu::always_inline]] inline std::string_view TakeWhile(std::string_view& text, Predicate accept) {
  size_t length = 0;
  while (length < text.size() && accept(text[length])) ++length;
  const std::string_view taken = text.substr(0, length);
  text.remove_prefix(length);
  return taken;
}

inline size_t TakeSpaces(std::string_view& text) {
  return TakeWhile(text, [](char c) { return c == ' ' || c == '\t'; }).size();
}

// The base is a constant so that from_chars shrinks to one loop.
template <int kBase = 10, typename Number>
[[gnu::flatten]] inline bool TakeNumber(std::string_view& text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, kBase);
  if (error != std::errc()) return false;
  text.remove_prefix(end - text.data());
  return true;
}

template <typename Number>
std::optional<Number> NumberIn(std::string_view text) {
  Number number{};
  return TakeNumber(text, number) ? std::optional(number) : std::nullopt;
}

// The rank with which the text begins, or -1.
inline int RankIn(std::string_view text) {
  const int rank = NumberIn<int>(text).value_or(-1);
  return rank >= 0 && rank < kMostLoggedRanks ? rank : -1;
}

// The ranks in "1, 2" or "0-3,7".
std::vector<int> RanksIn(std::string_view list);

// The text, trimmed and shortened, as valid UTF-8 without control characters.
std::string Quotable(std::string_view text);

}  // namespace ncclspy
