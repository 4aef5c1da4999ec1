// The process's CPython, and plain reads of its objects. Nothing here needs the GIL.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "interpose/base/atomic.h"
#include "interpose/segment_format.h"
#include "interpose/stacks/python_layout.h"

namespace ncclspy::preload {

struct alignas(64) Interpreter {
  segment::PythonSupport support;        // Vouches for the fields after the next.
  segment::PythonSupport stack_support;  // The same, once AttachToPython has prepared it.
  PythonLayout layout;
  int (*is_initialized)();
  const char* (*this_thread)();
  int (*line_of)(const void* code, int byte_offset);
  long (*value_of_int)(const void* object, int* overflow);
  char* code_type;
  char* int_type;
  char version[sizeof(segment::Process::python_version)];
};
inline constinit Interpreter interpreter = {};

// Fills `interpreter`, unless one was found before. It changes nothing in Python.
segment::PythonSupport FindInterpreter();

template <typename T>
T Field(const void* object, ptrdiff_t offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(object) + offset, sizeof(T));
  return value;
}

inline const char* TypeOf(const void* object) {
  return Field<const char*>(object, kObjectTypeOffset);
}

// An object that a frame refers to. From 3.14 the low bits are tags, and 3 marks a bare number.
inline const char* Untagged(const char* frame, ptrdiff_t offset) {
  const auto bits = Field<uintptr_t>(frame, offset);
  return (bits & 3) == 3 ? nullptr : reinterpret_cast<const char*>(bits & ~uintptr_t{3});
}

// Null when the thread is not Python's. These two need a supported interpreter.
inline const char* CurrentPythonThread() {
  // Finalisation clears the flag before it frees other threads' states.
  if (interpreter.is_initialized() != 0) [[likely]] {
    return interpreter.this_thread();
  }
  return nullptr;
}

inline const char* CurrentFrame() {
  const char* thread = CurrentPythonThread();
  if (thread == nullptr) [[unlikely]] {
    return nullptr;
  }
  const PythonLayout& layout = interpreter.layout;
  const auto* frame = Field<const char*>(thread, layout.thread_frame);
  if (frame == nullptr || layout.cframe_frame < 0) return frame;
  return Field<const char*>(frame, layout.cframe_frame);
}

// False unless it is an int that fits.
bool ReadPythonInt(const void* object, long* value);

// A str object as UTF-8, cut to fit. ASCII text is returned in place.
using TextBuffer = char[1024];
const char* PythonText(const void* text, TextBuffer& buffer);

}  // namespace ncclspy::preload
