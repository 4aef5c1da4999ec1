// The thread's own state keeps its exception alive. Another thread that shares the exception could
// still replace the traceback or the arguments, so each object is checked before it is read.
#include "interpose/stacks/python_exception.h"

#include <algorithm>
#include <cstdio>

#include "interpose/base/memory.h"
#include "interpose/base/text.h"
#include "interpose/stacks/interpreter.h"

namespace ncclspy::preload {
namespace {

constexpr uint64_t kTupleSubclass = 1 << 26;
constexpr uint64_t kTextSubclass = 1 << 28;
constexpr uint64_t kExceptionSubclass = 1 << 30;
constexpr uint32_t kLongestChain = 4096;  // Of tracebacks, generators or base classes.

const ExceptionLayout& Offsets() {
  return kExceptionLayouts[interpreter.layout.minor_version - kPythonLayouts[0].minor_version];
}

bool IsObject(const void* object) {
  return object != nullptr && IsReadable(object) && IsReadable(TypeOf(object));
}

bool HasTypeFlag(const void* object, uint64_t flag) {
  return (Field<uint64_t>(TypeOf(object), kTypeFlagsOffset) & flag) != 0;
}

bool Is(const void* object, uint64_t flag) { return IsObject(object) && HasTypeFlag(object, flag); }

const char* NameOfType(const char* type) { return Field<const char*>(type, kTypeNameOffset); }

bool HasTypeNamed(const void* object, const char* name) {
  return IsObject(object) && std::strcmp(NameOfType(TypeOf(object)), name) == 0;
}

// Only a class that is built in has that class's fields, whatever a program calls its own.
bool DerivesFromBuiltin(const void* object, const char* name) {
  constexpr uint64_t kHeapType = 1 << 9;
  const char* type = TypeOf(object);
  for (uint32_t i = 0; type != nullptr && i < kLongestChain; ++i) {
    if ((Field<uint64_t>(type, kTypeFlagsOffset) & kHeapType) == 0 &&
        std::strcmp(NameOfType(type), name) == 0)
      return true;
    type = Field<const char*>(type, kTypeBaseOffset);
  }
  return false;
}

// An exception's text, cut between two characters when it is too long.
class Message {
 public:
  explicit Message(segment::Exception& record) : text_(record.message) {}

  void Add(const char* more) {
    for (; *more != '\0' && size_ < kLongest; ++more) text_[size_++] = *more;
    if (*more == '\0' || is_cut_) return;
    size_t end = kLongest - 3;
    while (end > 0 && (text_[end] & 0xc0) == 0x80) --end;
    std::memset(text_ + end, 0, kLongest - end);
    std::memset(text_ + end, '.', 3);
    is_cut_ = true;
  }

  // Any object but a str or an int would have to run code to be shown, so its type stands in.
  void AddValue(const void* value) {
    TextBuffer buffer;
    long number = 0;
    if (!IsObject(value)) return;
    if (HasTypeFlag(value, kTextSubclass)) return Add(PythonText(value, buffer));
    if (ReadPythonInt(value, &number)) {
      std::snprintf(buffer, sizeof(buffer), "%ld", number);
    } else {
      std::snprintf(buffer, sizeof(buffer), "<%s>", NameOfType(TypeOf(value)));
    }
    Add(buffer);
  }

 private:
  static constexpr size_t kLongest = sizeof(segment::Exception::message) - 1;

  char* text_;
  size_t size_ = 0;
  bool is_cut_ = false;
};

void ReadMessage(const void* exception, Message message) {
  constexpr size_t kMostArguments = 8;
  const auto* arguments = Field<const char*>(exception, kExceptionArgumentsOffset);
  if (!Is(arguments, kTupleSubclass)) return;
  const size_t count = std::min(Field<size_t>(arguments, kTupleLengthOffset), kMostArguments);
  const bool has_errno = count == 2 && DerivesFromBuiltin(exception, "OSError");
  if (has_errno) message.Add("[Errno ");
  for (size_t i = 0; i < count; ++i) {
    if (i != 0) message.Add(has_errno ? "] " : ", ");
    message.AddValue(Field<const void*>(arguments + 8 * i, Offsets().tuple_items));
  }
  if (const auto* file =
          has_errno ? Field<const void*>(exception, Offsets().os_error_file) : nullptr) {
    message.Add(": ");
    message.AddValue(file);
  }
}

bool ReadEntry(const char* traceback, PythonStack::Frame* result) {
  const PythonLayout& layout = interpreter.layout;
  const auto* frame = Field<const char*>(traceback, kTracebackFrameOffset);
  if (!HasTypeNamed(frame, "frame")) return false;
  if (Offsets().frame_object_frame >= 0)
    frame = Field<const char*>(frame, Offsets().frame_object_frame);
  const char* code = IsReadable(frame) ? Untagged(frame, layout.frame_code) : nullptr;
  if (!IsObject(code) || TypeOf(code) != interpreter.code_type) return false;
  // From 3.11 the line may be worked out only when it is first asked for.
  int line = Field<int>(traceback, kTracebackLineOffset);
  if (line < 0) line = interpreter.line_of(code, Field<int>(traceback, kTracebackPositionOffset));
  *result = {Field<const void*>(code, layout.code_name), Field<const void*>(code, layout.code_file),
             std::max(line, 0)};
  return true;
}

}  // namespace

const void* HandledException() {
  const bool is_readable = Load(interpreter.stack_support) == segment::PythonSupport::kSupported;
  const char* thread = is_readable ? CurrentPythonThread() : nullptr;
  const char* item =
      thread != nullptr ? Field<const char*>(thread, Offsets().thread_handled) : nullptr;
  for (uint32_t i = 0; item != nullptr && i < kLongestChain; ++i) {
    const auto* value = Field<const void*>(item, Offsets().handled_value);
    if (value != nullptr && HasTypeFlag(value, kExceptionSubclass)) {
      const auto* context = Field<const void*>(value, Offsets().context);
      return context != nullptr && DerivesFromBuiltin(value, "SystemExit") ? context : value;
    }
    item = Field<const char*>(item, Offsets().handled_previous);
  }
  return nullptr;
}

bool DescribeException(const void* exception, bool with_message, segment::Exception* record) {
  if (!Is(exception, kExceptionSubclass)) return false;
  CopyText(record->type, NameOfType(TypeOf(exception)));
  if (with_message) ReadMessage(exception, Message(*record));
  return true;
}

// A traceback runs from the outermost frame inwards, so the frames go round a ring.
void ReadTraceback(const void* exception, PythonStack* stack) {
  uint32_t count = 0;
  const auto* entry = Field<const char*>(exception, Offsets().traceback);
  while (count < kLongestChain && HasTypeNamed(entry, "traceback") &&
         ReadEntry(entry, &stack->frames[count % kMostPythonFrames])) {
    ++count;
    entry = Field<const char*>(entry, kTracebackNextOffset);
  }
  stack->size = std::min(count, kMostPythonFrames);
  stack->truncated = count > kMostPythonFrames;
  PythonStack::Frame* const newest_end = stack->frames + count % kMostPythonFrames;
  std::reverse(stack->frames, newest_end);
  std::reverse(newest_end, stack->frames + stack->size);
}

}  // namespace ncclspy::preload
