// The RIG_* variables, which docs/real-nccl.md describes. A bad value ends the process.
#pragma once

#include <unistd.h>

#include <charconv>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace ncclspy::rig {

[[noreturn]] inline void Die(const std::string& message) {
  std::fprintf(stderr, "rig: %s\n", message.c_str());
  _exit(2);
}

inline std::string_view TextSetting(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? "" : text;
}

inline uint64_t NumberSetting(const char* name, uint64_t fallback) {
  const std::string_view text = TextSetting(name);
  if (text.empty()) return fallback;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) Die(std::string(name) + " must be a whole number");
  return number;
}

}  // namespace ncclspy::rig
