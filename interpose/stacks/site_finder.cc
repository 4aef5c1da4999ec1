#include "interpose/stacks/site_finder.h"

#include "interpose/base/host_state.h"
#include "interpose/base/text.h"
#include "interpose/stacks/python_exception.h"

namespace ncclspy::preload {

CallSite SiteFinder::Find(const FrameState& caller, StackTable& table, uint16_t backward) {
  const NativeIdentity* cached = native_cache_.Find(caller);
  const NativeIdentity native = cached != nullptr ? *cached : UnwindNative(caller, table);
  const uint64_t key =
      Mix(PythonFingerprint(), native.site + native.truncated + 2 * uint64_t{backward}) | 1;
  for (const Remembered& remembered : rows_[(key >> 32) % kRows]) {
    if (remembered.key == key) [[likely]] {
      return remembered.site;
    }
  }
  return AddSite(key, native, table, backward);
}

NativeIdentity SiteFinder::UnwindNative(const FrameState& caller, StackTable& table) {
  const KeepHostState keep;
  Unwind(caller, &native_);
  const NativeIdentity identity = table.AddNative(native_);
  native_cache_.Remember(native_, identity);
  return identity;
}

CallSite SiteFinder::AddSite(uint64_t key, const NativeIdentity& native, StackTable& table,
                             uint16_t backward) {
  ReadPythonStack(&python_);
  Remembered* row = rows_[(key >> 32) % kRows];
  std::memmove(row + 1, row, (kWays - 1) * sizeof(*row));
  row[0] = {key, table.Add(python_, &native, backward)};
  // A handler's instructions are its own, even those of `finally`, so this holds for the site.
  if (HandledException() != nullptr) row[0].site.flags = segment::kInHandler;
  return row[0].site;
}

}  // namespace ncclspy::preload
