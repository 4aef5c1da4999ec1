#include "interpose/stacks/site_finder.h"

#include "interpose/base/host_state.h"
#include "interpose/base/text.h"
#include "interpose/stacks/python_exception.h"

namespace ncclspy::preload {

// Python frames alone decide a site, so there the native stack is read only when the site is new,
// or is reached through another caller or at another depth.
CallSite SiteFinder::Find(const FrameState& caller, StackTable& table, uint16_t backward) {
  const uint64_t place = Mix(Mix(Mix(0, backward), caller.return_address), caller.stack_pointer);
  const uint64_t python = PythonFingerprint(place, trails_);
  if (python != 0) [[likely]] {
    if (const CallSite* site = Recall(python)) [[likely]] {
      return *site;
    }
  }
  return FindByNativeStack(caller, table, backward, python != 0 ? python : place);
}

const CallSite* SiteFinder::Recall(uint64_t key) {
#pragma GCC unroll 4
  for (const Remembered& remembered : RowOf(key)) {
    if (remembered.key == key) [[likely]] {
      return &remembered.site;
    }
  }
  return nullptr;
}

CallSite SiteFinder::FindByNativeStack(const FrameState& caller, StackTable& table,
                                       uint16_t backward, uint64_t python_key) {
  const NativeIdentity* cached = native_cache_.Find(caller);
  const NativeIdentity native = cached != nullptr ? *cached : UnwindNative(caller, table);
  const uint64_t native_key = Mix(python_key, native.site + native.truncated) | 1;
  if (const CallSite* site = Recall(native_key)) [[likely]] {
    return *site;
  }
  return AddSite(python_key, native_key, native, table, backward);
}

NativeIdentity SiteFinder::UnwindNative(const FrameState& caller, StackTable& table) {
  const KeepHostState keep;
  Unwind(caller, &native_);
  const NativeIdentity identity = table.AddNative(native_);
  native_cache_.Remember(native_, identity);
  return identity;
}

CallSite SiteFinder::AddSite(uint64_t python_key, uint64_t native_key, const NativeIdentity& native,
                             StackTable& table, uint16_t backward) {
  ReadPythonStack(&python_);
  CallSite site = table.Add(python_, &native, backward);
  // A handler's instructions are its own, even those of `finally`, so this holds for the site.
  if (HandledException() != nullptr) site.flags = segment::kInHandler;
  // A thread may have a fingerprint, and yet only frames that no traceback shows.
  const uint64_t key = site.has_python ? python_key : native_key;
  Remembered* row = RowOf(key);
  std::memmove(row + 1, row, (kWays - 1) * sizeof(*row));
  row[0] = {key, site};
  return site;
}

}  // namespace ncclspy::preload
