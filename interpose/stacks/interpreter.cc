#include "interpose/stacks/interpreter.h"

#include <dlfcn.h>

#include <cstdio>

#include "interpose/base/loader.h"
#include "interpose/base/memory.h"
#include "interpose/base/text.h"

namespace ncclspy::preload {
namespace {

using segment::PythonSupport;

const void* interpreter_finder = nullptr;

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
  if (layout == nullptr || !FindSymbol(RTLD_DEFAULT, "PyCode_Type", &interpreter.code_type) ||
      !FindSymbol(RTLD_DEFAULT, "Py_IsInitialized", &interpreter.is_initialized) ||
      !FindSymbol(RTLD_DEFAULT, "PyGILState_GetThisThreadState", &interpreter.this_thread) ||
      !FindSymbol(RTLD_DEFAULT, "PyCode_Addr2Line", &interpreter.line_of) ||
      !FindSymbol(RTLD_DEFAULT, "PyLong_Type", &interpreter.int_type) ||
      !FindSymbol(RTLD_DEFAULT, "PyLong_AsLongAndOverflow", &interpreter.value_of_int) ||
      !HasUsualObjectHeader(interpreter.code_type)) {
    return PythonSupport::kUnknownVersion;
  }
  interpreter.layout = *layout;
  return PythonSupport::kSupported;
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

PythonSupport FindInterpreter() {
  const char* (*get_version)() = nullptr;
  if (Load(interpreter_finder) == nullptr &&
      FindSymbol(RTLD_DEFAULT, "Py_GetVersion", &get_version) &&
      Claim(interpreter_finder, &get_version)) {
    Store(interpreter.support, Inspect(get_version()));
  }
  return Load(interpreter.support);
}

bool ReadPythonInt(const void* object, long* value) {
  if (TypeOf(object) != interpreter.int_type) return false;
  int overflow = 0;
  *value = interpreter.value_of_int(object, &overflow);
  return overflow == 0;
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
