// Where CPython's 64-bit builds with a GIL keep stacks and exceptions.
#pragma once

#include <cstdint>
#include <iterator>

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
  int16_t frame_locals;
  int16_t code_arguments;
};

inline constexpr PythonLayout kPythonLayouts[] = {
    {9, 24, -1, 24, 32, 104, -1, 104, 112, -1, -1, 48, 72, 360, 16},
    {10, 24, -1, 24, 32, 96, -1, 104, 112, -1, -1, 48, 72, 352, 16},
    {11, 56, 8, 48, 32, 56, 69, 112, 128, 168, 184, 48, 72, 72, 56},
    {12, 56, 0, 8, 0, 56, 70, 112, 128, 176, 192, 40, 56, 72, 52},
    {13, 72, -1, 8, 0, 56, 70, 112, 128, 184, 200, 40, 56, 72, 52},
    {14, 72, -1, 8, 0, 56, 74, 112, 128, 192, 208, 40, 56, 80, 52},
    {15, 72, -1, 8, 0, 56, 74, 112, 128, 192, 208, 40, 56, 80, 52},
};

struct ExceptionLayout {
  int16_t thread_handled;  // The innermost of a list of exceptions that are being handled.
  int16_t handled_value;
  int16_t handled_previous;
  int16_t traceback;
  int16_t context;
  int16_t os_error_file;
  int16_t tuple_items;
  int16_t frame_object_frame;  // From 3.11, a frame object only points to the frame.
};

// In the order of kPythonLayouts.
inline constexpr ExceptionLayout kExceptionLayouts[] = {
    {144, 8, 24, 32, 40, 80, 24, -1}, {144, 8, 24, 32, 40, 80, 24, -1},
    {120, 0, 8, 40, 48, 88, 24, 24},  {104, 0, 8, 40, 48, 88, 24, 24},
    {120, 0, 8, 40, 48, 88, 24, 24},  {120, 0, 8, 40, 48, 88, 32, 24},
    {144, 0, 8, 40, 48, 88, 32, 24},
};
static_assert(std::size(kExceptionLayouts) == std::size(kPythonLayouts));

// The same in all of them.
inline constexpr int kObjectTypeOffset = 8;
inline constexpr int kTypeNameOffset = 24;
inline constexpr int kTypeDeallocOffset = 48;
inline constexpr int kTypeFlagsOffset = 168;
inline constexpr int kTypeBaseOffset = 256;
inline constexpr int kTypeInitOffset = 296;
inline constexpr int kTupleLengthOffset = 16;
inline constexpr int kExceptionArgumentsOffset = 24;
inline constexpr int kTracebackNextOffset = 16;
inline constexpr int kTracebackFrameOffset = 24;
inline constexpr int kTracebackPositionOffset = 32;
inline constexpr int kTracebackLineOffset = 36;
inline constexpr int kBuiltinDefinitionOffset = 16;
inline constexpr int kTextLengthOffset = 16;
inline constexpr int kTextStateOffset = 32;
inline constexpr uint8_t kOwnedByGenerator = 1;
inline constexpr uint8_t kFirstShimOwner = 3;  // The interpreter's own frames, without code.

}  // namespace ncclspy::preload
