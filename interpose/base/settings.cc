#include "interpose/base/settings.h"

#include <strings.h>

#include <cstdlib>
#include <initializer_list>

#include "interpose/base/atomic.h"
#include "interpose/base/warn.h"

namespace ncclspy::preload {
namespace {

enum class Switch : char { kUnread, kOff, kOn };
Switch disable_switch = Switch::kUnread;
Switch transport_switch = Switch::kUnread;

const char* Setting(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr && *value != '\0' ? value : nullptr;
}

bool IsOneOf(const char* value, std::initializer_list<const char*> words) {
  for (const char* word : words) {
    if (strcasecmp(value, word) == 0) return true;
  }
  return false;
}

bool IsYes(const char* value) { return IsOneOf(value, {"1", "true", "yes", "on"}); }
bool IsNo(const char* value) { return IsOneOf(value, {"0", "false", "no", "off"}); }

[[gnu::cold, gnu::noinline]] bool ReadSwitch(const char* name, Cause cause, bool usual = false) {
  const char* value = Setting(name);
  if (value == nullptr) return usual;
  if (IsNo(value)) return false;
  if (IsYes(value)) return true;
  Warn(cause, "ignoring %s=%.40s: use 1 or 0", name, value);
  return usual;
}

// 0 if the text is not a size.
size_t ParseSize(const char* text) {
  size_t number = 0;
  for (; *text >= '0' && *text <= '9' && number <= kLargestSegmentSize; ++text) {
    number = number * 10 + (*text - '0');
  }
  if (IsOneOf(text, {"", "B"})) return number;
  if (IsOneOf(text, {"K", "KB", "Ki", "KiB"})) return number << 10;
  if (IsOneOf(text, {"M", "MB", "Mi", "MiB"})) return number << 20;
  if (IsOneOf(text, {"G", "GB", "Gi", "GiB"})) return number << 30;
  return 0;
}

}  // namespace

bool IsDisabled() {
  if (Load(disable_switch) == Switch::kUnread) [[unlikely]] {
    const bool disabled = ReadSwitch("NCCLSPY_DISABLE", Cause::kDisableSetting);
    Store(disable_switch, disabled ? Switch::kOn : Switch::kOff);
  }
  return Load(disable_switch) == Switch::kOn;
}

bool WantsTransport() {
  if (Load(transport_switch) == Switch::kUnread) {
    const bool wanted = ReadSwitch("NCCLSPY_TRANSPORT", Cause::kTransportSetting) && !IsDisabled();
    Store(transport_switch, wanted ? Switch::kOn : Switch::kOff);
  }
  return Load(transport_switch) == Switch::kOn;
}

bool WantsGpuProgress() { return ReadSwitch("NCCLSPY_GPU_PROGRESS", Cause::kProgressSetting); }

bool WantsTorch() { return ReadSwitch("NCCLSPY_TORCH", Cause::kTorchSetting, true); }

// This is asked at load time, and a script may yet set NCCLSPY_DISABLE before its first call.
bool WantsExits() {
  const char* disabled = Setting("NCCLSPY_DISABLE");
  return (disabled == nullptr || !IsYes(disabled)) &&
         ReadSwitch("NCCLSPY_EXITS", Cause::kExitsSetting, true);
}

ExceptionDetail ChosenExceptionDetail() {
  const char* value = Setting("NCCLSPY_EXCEPTIONS");
  if (value == nullptr || IsYes(value)) return ExceptionDetail::kMessages;
  if (IsNo(value)) return ExceptionDetail::kNothing;
  // Whoever sets this wants less recorded, so a slip must not leak a secret.
  if (!IsOneOf(value, {"types"})) {
    Warn(Cause::kExceptionsSetting, "taking NCCLSPY_EXCEPTIONS=%.40s as types: use 1, types or 0",
         value);
  }
  return ExceptionDetail::kTypes;
}

const char* ChosenFolder() { return Setting("NCCLSPY_DIR"); }

size_t ChosenSegmentSize() {
  const char* value = Setting("NCCLSPY_SEGMENT_SIZE");
  if (value == nullptr) return 0;
  const size_t size = ParseSize(value);
  if (size >= kSmallestSegmentSize && size <= kLargestSegmentSize) return size;
  Warn(Cause::kSizeSetting, "ignoring NCCLSPY_SEGMENT_SIZE=%.40s: use 256K to 1G, such as 64M",
       value);
  return 0;
}

}  // namespace ncclspy::preload
