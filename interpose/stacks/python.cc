#include "interpose/stacks/python.h"

#include <algorithm>

#include "interpose/base/atomic.h"
#include "interpose/base/text.h"
#include "interpose/base/warn.h"
#include "interpose/stacks/code_watch.h"
#include "interpose/stacks/interpreter.h"

namespace ncclspy::preload {
namespace {

using segment::PythonSupport;

const void* stack_watcher = nullptr;

// Stacks are cached, so none is read before the end of a code object can be seen.
const char* InnermostFrame() {
  if (Load(interpreter.stack_support) == PythonSupport::kSupported) [[likely]] {
    return CurrentFrame();
  }
  return nullptr;
}

// Before 3.11 a frame has no pointer to its instruction.
[[gnu::noinline]] uint64_t FingerprintByOffsets(uint64_t seed, FrameTrails& trails,
                                                const char* frame) {
  const PythonLayout& layout = interpreter.layout;
  return trails.Hash(seed, frame, layout.frame_previous,
                     [code = layout.frame_code, offset = layout.frame_position](const char* one) {
                       return Mix(Field<uint64_t>(one, code), 0) + Field<uint32_t>(one, offset);
                     });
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
  const char* code = Untagged(frame, layout.frame_code);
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

}  // namespace

void AttachToPython(segment::Process& process) {
  PythonSupport found = FindInterpreter();
  if (found != PythonSupport::kNoPython && Load(stack_watcher) == nullptr &&
      Claim(stack_watcher, &found)) {
    if (found == PythonSupport::kSupported && !WrapCodeDestructor(reinterpret_cast<CodeDestructor*>(
                                                  interpreter.code_type + kTypeDeallocOffset)))
      found = PythonSupport::kUnknownVersion;
    Store(interpreter.stack_support, found);
  }
  const PythonSupport support = Load(interpreter.stack_support);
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
uint64_t PythonFingerprint(uint64_t seed, FrameTrails& trails) {
  // Shim frames count here but not in the stack, and at most every other frame is one.
  static_assert(FrameTrails::kMostFrames == 2 * kMostPythonFrames + 2);
  const char* frame = InnermostFrame();
  if (frame == nullptr) [[unlikely]] {
    return 0;
  }
  const PythonLayout& layout = interpreter.layout;
  seed = Mix(seed, CodeEpoch());
  if (layout.code_bytecode < 0) [[unlikely]] {
    return FingerprintByOffsets(seed, trails, frame);
  }
  return trails.Hash(
      seed, frame, layout.frame_previous,
      [at = layout.frame_position](const char* one) { return Field<uint64_t>(one, at); });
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

bool IsCalledThrough(const char* file) {
  const PythonLayout& layout = interpreter.layout;
  const char* frame = InnermostFrame();
  for (uint32_t left = 2 * kMostPythonFrames; frame != nullptr && left != 0; --left) {
    if (OwnerOf(frame) < kFirstShimOwner) {
      TextBuffer buffer;
      const auto* path = Field<const void*>(Untagged(frame, layout.frame_code), layout.code_file);
      if (EndsWith(PythonText(path, buffer), file)) return true;
    }
    frame = Field<const char*>(frame, layout.frame_previous);
  }
  return false;
}

bool ReadCallerArguments(const char* file, const char* function, std::span<long> arguments) {
  const PythonLayout& layout = interpreter.layout;
  const char* frame = FindInterpreter() == PythonSupport::kSupported ? CurrentFrame() : nullptr;
  if (frame == nullptr || OwnerOf(frame) >= kFirstShimOwner) return false;
  const char* code = Untagged(frame, layout.frame_code);
  TextBuffer buffer;
  if (!EndsWith(PythonText(Field<const void*>(code, layout.code_file), buffer), file)) return false;
  if (std::strcmp(PythonText(Field<const void*>(code, layout.code_name), buffer), function) != 0)
    return true;
  const size_t count = std::min<size_t>(arguments.size(), Field<int>(code, layout.code_arguments));
  for (size_t i = 0; i < count; ++i) {
    const char* value = Untagged(frame, layout.frame_locals + static_cast<ptrdiff_t>(8 * i));
    if (long number = 0; value != nullptr && ReadPythonInt(value, &number)) arguments[i] = number;
  }
  return true;
}

}  // namespace ncclspy::preload
