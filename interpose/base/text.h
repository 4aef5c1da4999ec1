#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "interpose/segment_format.h"

namespace ncclspy::preload {

using segment::Mix;

inline uint64_t HashBytes(const void* data, size_t size) {
  const auto* bytes = static_cast<const char*>(data);
  uint64_t hash = Mix(0, size);
  for (; size >= 8; bytes += 8, size -= 8) {
    uint64_t word;
    std::memcpy(&word, bytes, 8);
    hash = Mix(hash, word);
  }
  uint64_t tail = 0;
  if (size != 0) std::memcpy(&tail, bytes, size);
  return Mix(hash, tail);
}

inline uint64_t HashText(const char* text) { return HashBytes(text, std::strlen(text)); }

inline uint32_t Fold(uint64_t hash) { return static_cast<uint32_t>(hash ^ (hash >> 32)); }

inline bool StartsWith(const char* text, const char* prefix) {
  return std::strncmp(text, prefix, std::strlen(prefix)) == 0;
}

inline bool EndsWith(const char* text, const char* suffix) {
  const size_t size = std::strlen(text);
  const size_t suffix_size = std::strlen(suffix);
  return size >= suffix_size && std::strcmp(text + size - suffix_size, suffix) == 0;
}

// 0 if it starts with no digit. Unlike strtoull, it is safe in a signal handler.
inline uint64_t LeadingNumber(const char* text) {
  uint64_t number = 0;
  for (; *text >= '0' && *text <= '9'; ++text) number = number * 10 + (*text - '0');
  return number;
}

inline const char* BaseName(const char* path) {
  const char* slash = std::strrchr(path, '/');
  return slash != nullptr ? slash + 1 : path;
}

// Truncates to fit. A null `text` counts as empty.
template <size_t kSize>
void CopyText(char (&field)[kSize], const char* text) {
  size_t size = 0;
  for (; text != nullptr && size < kSize - 1 && text[size] != '\0'; ++size)
    field[size] = text[size];
  field[size] = '\0';
}

}  // namespace ncclspy::preload
