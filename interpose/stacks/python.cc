#include "interpose/stacks/python.h"

#include <dlfcn.h>

#include <bit>
#include <cstdio>

#include "interpose/base/atomic.h"
#include "interpose/base/loader.h"
#include "interpose/base/memory.h"
#include "interpose/base/text.h"
#include "interpose/base/warn.h"
#include "interpose/stacks/code_watch.h"
#include "interpose/stacks/python_layout.h"

namespace ncclspy::preload {
namespace {

using segment::PythonSupport;

struct alignas(64) Interpreter {
  PythonSupport support;  // Vouches for the rest.
  PythonLayout layout;
  int (*is_initialized)();
  const char* (*this_thread)();
  int (*line_of)(const void* code, int byte_offset);
  char version[sizeof(segment::Process::python_version)];
};
Interpreter interpreter;
const void* interpreter_finder = nullptr;

template <typename T>
T Field(const void* object, ptrdiff_t offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(object) + offset, sizeof(value));
  return value;
}

// Alphas and betas change their layout freely.
const PythonLayout* LayoutFor(const char* version) {
  if (std::strpbrk(version, "ab") != nullptr) return nullptr;
  for (const PythonLayout& layout : kPythonLayouts) {
    char prefix[16];
    std::snprintf(prefix, sizeof(prefix), "3.%d.", layout.minor_version);
    if (StartsWith(version, prefix)) return &layout;
  }
  return nullptr;
}

// Builds that trace references have a longer object header, which moves every field.
bool HasUsualObjectHeader(const char* code_type) {
  const auto* name = Field<const char*>(code_type, kTypeNameOffset);
  return IsReadable(name) && IsReadable(name + 4) && std::memcmp(name, "code", 5) == 0;
}

PythonSupport Inspect(const char* full_version) {
  std::snprintf(interpreter.version, sizeof(interpreter.version), "%.*s",
                static_cast<int>(std::strcspn(full_version, " ")), full_version);
  if (std::strstr(full_version, "free-threading") != nullptr) return PythonSupport::kFreeThreaded;
  const PythonLayout* layout = LayoutFor(interpreter.version);
  char* code_type = nullptr;
  if (layout == nullptr || !FindSymbol(RTLD_DEFAULT, "PyCode_Type", &code_type) ||
      !FindSymbol(RTLD_DEFAULT, "Py_IsInitialized", &interpreter.is_initialized) ||
      !FindSymbol(RTLD_DEFAULT, "PyGILState_GetThisThreadState", &interpreter.this_thread) ||
      !FindSymbol(RTLD_DEFAULT, "PyCode_Addr2Line", &interpreter.line_of) ||
      !HasUsualObjectHeader(code_type) ||
      !WrapCodeDestructor(reinterpret_cast<CodeDestructor*>(code_type + kTypeDeallocOffset))) {
    return PythonSupport::kUnknownVersion;
  }
  interpreter.layout = *layout;
  return PythonSupport::kSupported;
}

const char* InnermostFrame() {
  // Finalisation clears the flag before it frees other threads' states.
  if (Load(interpreter.support) != PythonSupport::kSupported || interpreter.is_initialized() == 0) {
    return nullptr;
  }
  const char* thread = interpreter.this_thread();
  if (thread == nullptr) return nullptr;
  const PythonLayout& layout = interpreter.layout;
  const auto* frame = Field<const char*>(thread, layout.thread_frame);
  if (frame == nullptr || layout.cframe_frame < 0) return frame;
  return Field<const char*>(frame, layout.cframe_frame);
}

// Each step is a bijection like Mix, and takes no longer than following the link to the next frame.
template <typename Position>
uint64_t Fingerprint(const char* frame, Position position_of) {
  const ptrdiff_t previous = interpreter.layout.frame_previous;
  uint64_t hash = Mix(0, CodeEpoch());
  // Shim frames count here but not in the stack, and at most every other frame is one.
  for (uint32_t left = 2 * kMostPythonFrames + 2; frame != nullptr && left != 0; --left) {
    hash = std::rotl((hash ^ position_of(frame)) * 0x9e3779b97f4a7c15, 32);
    frame = Field<const char*>(frame, previous);
  }
  return hash | 1;
}

uint8_t OwnerOf(const char* frame) {
  const ptrdiff_t offset = interpreter.layout.frame_owner;
  return offset < 0 ? 0 : Field<uint8_t>(frame, offset);
}

// False for a frame that a traceback would not show.
bool ReadFrame(const char* frame, PythonStack::Frame* result) {
  const PythonLayout& layout = interpreter.layout;
  const uint8_t owner = OwnerOf(frame);
  if (owner >= kFirstShimOwner) return false;
  // From 3.14 the low bits of the pointer are tags.
  const auto* code =
      reinterpret_cast<const char*>(Field<uintptr_t>(frame, layout.frame_code) & ~uintptr_t{3});
  WatchCode(code);
  int offset = 0;
  if (layout.code_bytecode < 0) {
    offset = Field<int>(frame, layout.frame_position) * (layout.minor_version == 9 ? 1 : 2);
  } else {
    offset = static_cast<int>(Field<const char*>(frame, layout.frame_position) -
                              (code + layout.code_bytecode));
    if (owner != kOwnedByGenerator && offset < 2 * Field<int>(code, layout.code_first_traceable)) {
      return false;
    }
  }
  const int line = interpreter.line_of(code, offset);
  *result = {Field<const void*>(code, layout.code_name), Field<const void*>(code, layout.code_file),
             line > 0 ? line : 0};
  return true;
}

char* AppendUtf8(char* out, uint32_t point) {
  if (point >= 0xd800 && point <= 0xdfff) point = 0xfffd;  // An undecodable byte in a file name.
  const int extra = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  constexpr uint8_t kLeadBits[] = {0, 0xc0, 0xe0, 0xf0};
  *out++ = static_cast<char>(kLeadBits[extra] | point >> (6 * extra));
  for (int i = extra - 1; i >= 0; --i) *out++ = static_cast<char>(0x80 | (point >> (6 * i) & 0x3f));
  return out;
}

}  // namespace

void AttachToPython(segment::Process& process) {
  const char* (*get_version)() = nullptr;
  if (Load(interpreter_finder) == nullptr &&
      FindSymbol(RTLD_DEFAULT, "Py_GetVersion", &get_version) &&
      Claim(interpreter_finder, &get_version)) {
    Store(interpreter.support, Inspect(get_version()));
  }
  const PythonSupport support = Load(interpreter.support);
  if (support == Load(process.python)) return;
  for (size_t i = 0; i < sizeof(interpreter.version); ++i) {
    Store(process.python_version[i], interpreter.version[i]);
  }
  Store(process.python, support);
  if (support == PythonSupport::kSupported) return;
  Warn(
      Cause::kPython,
      "recording native stacks only: Python stacks need CPython 3.9 to 3.15 with the GIL, and this "
      "is %s%s",
      support == PythonSupport::kFreeThreaded ? "free-threaded " : "", interpreter.version);
}

// An instruction's address names its code and its line, for as long as the epoch stays the same.
uint64_t PythonFingerprint() {
  const char* frame = InnermostFrame();
  if (frame == nullptr) return 0;
  const PythonLayout& layout = interpreter.layout;
  if (layout.code_bytecode < 0) [[unlikely]] {
    return Fingerprint(frame, [&](const char* one) {
      return Mix(Field<uint64_t>(one, layout.frame_code), 0) +
             Field<uint32_t>(one, layout.frame_position);
    });
  }
  return Fingerprint(frame, [position = layout.frame_position](const char* one) {
    // Callers' frames lie just below on the interpreter's stack, and the walk waits for each.
    __builtin_prefetch(one - 720);
    return Field<uint64_t>(one, position);
  });
}

void ReadPythonStack(PythonStack* stack) {
  stack->size = 0;
  const char* frame = InnermostFrame();
  for (uint32_t left = 2 * kMostPythonFrames;
       frame != nullptr && left != 0 && stack->size < kMostPythonFrames; --left) {
    if (ReadFrame(frame, &stack->frames[stack->size])) ++stack->size;
    frame = Field<const char*>(frame, interpreter.layout.frame_previous);
  }
  // From 3.15 a sentinel frame lies below every stack, as a shim does from 3.12.
  while (frame != nullptr && OwnerOf(frame) >= kFirstShimOwner) {
    frame = Field<const char*>(frame, interpreter.layout.frame_previous);
  }
  stack->truncated = frame != nullptr;
}

const char* PythonText(const void* text, TextBuffer& buffer) {
  const auto state = Field<uint8_t>(text, kTextStateOffset);
  const size_t unit = state >> 2 & 7;
  const bool compact = (state & 1 << 5) != 0;
  const bool ascii = (state & 1 << 6) != 0;
  if (!compact || unit > sizeof(uint32_t)) return "?";
  const auto length = Field<size_t>(text, kTextLengthOffset);
  const char* data = static_cast<const char*>(text) +
                     (ascii ? interpreter.layout.ascii_data : interpreter.layout.wide_data);
  if (ascii && length < sizeof(buffer)) return data;
  char* out = buffer;
  for (size_t i = 0; i < length && out + 5 <= buffer + sizeof(buffer); ++i) {
    uint32_t point = 0;
    std::memcpy(&point, data + i * unit, unit);
    out = AppendUtf8(out, point);
  }
  *out = '\0';
  return buffer;
}

}  // namespace ncclspy::preload
