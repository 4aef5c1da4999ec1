#include <dlfcn.h>

#include "interpose/base/loader.h"
#include "interpose/hooks/targets.h"

extern "C" [[gnu::visibility("default")]] int dlclose(void* handle) noexcept {
  const int result = ncclspy::preload::NextDlclose()(handle);
  ncclspy::preload::ForgetUnloadedCallers();
  return result;
}
