// Where CPython's 64-bit builds with a GIL keep what a stack walk needs.
#pragma once

#include <cstdint>

namespace ncclspy::preload {

// Byte offsets, or -1 where a version has no such field.
struct PythonLayout {
  int16_t minor_version;
  int16_t thread_frame;  // Or, where `cframe_frame` is set, the _PyCFrame that leads to it.
  int16_t cframe_frame;
  int16_t frame_previous;
  int16_t frame_code;
  int16_t frame_position;  // f_lasti, or from 3.11 a pointer to the instruction.
  int16_t frame_owner;
  int16_t code_file;
  int16_t code_name;
  int16_t code_first_traceable;
  int16_t code_bytecode;
  int16_t ascii_data;
  int16_t wide_data;
};

inline constexpr PythonLayout kPythonLayouts[] = {
    {9, 24, -1, 24, 32, 104, -1, 104, 112, -1, -1, 48, 72},
    {10, 24, -1, 24, 32, 96, -1, 104, 112, -1, -1, 48, 72},
    {11, 56, 8, 48, 32, 56, 69, 112, 128, 168, 184, 48, 72},
    {12, 56, 0, 8, 0, 56, 70, 112, 128, 176, 192, 40, 56},
    {13, 72, -1, 8, 0, 56, 70, 112, 128, 184, 200, 40, 56},
    {14, 72, -1, 8, 0, 56, 74, 112, 128, 192, 208, 40, 56},
    {15, 72, -1, 8, 0, 56, 74, 112, 128, 192, 208, 40, 56},
};

// The same in all of them.
inline constexpr int kTypeNameOffset = 24;
inline constexpr int kTypeDeallocOffset = 48;
inline constexpr int kTextLengthOffset = 16;
inline constexpr int kTextStateOffset = 32;
inline constexpr uint8_t kOwnedByGenerator = 1;
inline constexpr uint8_t kFirstShimOwner = 3;  // The interpreter's own frames, without code.

}  // namespace ncclspy::preload
