#include "interpose/base/loader.h"

#include <dlfcn.h>
#include <link.h>

#include <cstring>

#include "interpose/base/atomic.h"
#include "interpose/base/text.h"

// The linker marks both ends of the module that this file is linked into.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[];
extern "C" [[gnu::visibility("hidden")]] const char _etext[];

namespace ncclspy::preload {
namespace {

#if defined(__x86_64__)
constexpr char kFirstGlibcVersion[] = "GLIBC_2.2.5";
#elif defined(__aarch64__)
constexpr char kFirstGlibcVersion[] = "GLIBC_2.17";
#else
#error "the preload supports x86-64 and aarch64"
#endif

DlsymFunction system_dlsym = nullptr;
DlsymFunction next_dlsym = nullptr;
DlopenFunction next_dlopen = nullptr;
DlcloseFunction next_dlclose = nullptr;

void* Quietly(void* result) {
  if (result == nullptr) dlerror();
  return result;
}

void FindBuildId(uintptr_t bias, const ElfW(Phdr) & notes, LoadedModule* module) {
  const size_t mask = notes.p_align == 8 ? 7 : 3;
  const auto* bytes = reinterpret_cast<const uint8_t*>(bias + notes.p_vaddr);
  for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= notes.p_memsz;) {
    const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(bytes + at);
    const size_t name = at + sizeof(*note);
    const size_t content = (name + note->n_namesz + mask) & ~mask;
    if (content + note->n_descsz > notes.p_memsz) return;
    if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 &&
        std::memcmp(bytes + name, "GNU", 4) == 0) {
      module->build_id = bytes + content;
      module->build_id_size = note->n_descsz;
      return;
    }
    at = (content + note->n_descsz + mask) & ~mask;
  }
}

struct ModuleSearch {
  uintptr_t address;
  int position;
  LoadedModule* found;
};

int VisitModule(dl_phdr_info* info, size_t, void* data) {
  auto& search = *static_cast<ModuleSearch*>(data);
  LoadedModule module = {.begin = UINTPTR_MAX,
                         .bias = info->dlpi_addr,
                         .path = info->dlpi_name != nullptr ? info->dlpi_name : "",
                         .position = search.position++};
  for (int i = 0; i < info->dlpi_phnum; ++i) {
    const ElfW(Phdr) & header = info->dlpi_phdr[i];
    if (header.p_type != PT_LOAD) continue;
    const uintptr_t begin = module.bias + header.p_vaddr;
    if (begin < module.begin) module.begin = begin;
    if (begin + header.p_memsz > module.end) module.end = begin + header.p_memsz;
  }
  if (!module.Contains(search.address)) return 0;
  for (int i = 0; i < info->dlpi_phnum; ++i) {
    if (info->dlpi_phdr[i].p_type == PT_NOTE) FindBuildId(module.bias, info->dlpi_phdr[i], &module);
  }
  module.path_hash = HashText(module.path);
  *search.found = module;
  return 1;
}

}  // namespace

// A sanitizer's runtime calls the loader before it is ready, so these three are never instrumented.
[[gnu::no_sanitize("address", "thread", "undefined")]] DlsymFunction SystemDlsym() {
  DlsymFunction function = __atomic_load_n(&system_dlsym, __ATOMIC_RELAXED);
  if (function == nullptr) {
    function = reinterpret_cast<DlsymFunction>(dlvsym(RTLD_NEXT, "dlsym", kFirstGlibcVersion));
    __atomic_store_n(&system_dlsym, function, __ATOMIC_RELAXED);
  }
  return function;
}

[[gnu::no_sanitize("address", "thread", "undefined")]] DlsymFunction NextDlsym() {
  DlsymFunction function = __atomic_load_n(&next_dlsym, __ATOMIC_RELAXED);
  if (function == nullptr) {
    function = reinterpret_cast<DlsymFunction>(SystemDlsym()(RTLD_NEXT, "dlsym"));
    if (function == nullptr) function = SystemDlsym();
    __atomic_store_n(&next_dlsym, function, __ATOMIC_RELAXED);
  }
  return function;
}

[[gnu::no_sanitize("address", "thread", "undefined")]] DlopenFunction NextDlopen() {
  DlopenFunction function = __atomic_load_n(&next_dlopen, __ATOMIC_RELAXED);
  if (function == nullptr) {
    function = reinterpret_cast<DlopenFunction>(SystemDlsym()(RTLD_NEXT, "dlopen"));
    __atomic_store_n(&next_dlopen, function, __ATOMIC_RELAXED);
  }
  return function;
}

void* FindSymbol(void* handle, const char* name) { return Quietly(SystemDlsym()(handle, name)); }

DlcloseFunction NextDlclose() {
  if (Load(next_dlclose) == nullptr) {
    Store(next_dlclose, reinterpret_cast<DlcloseFunction>(FindSymbol(RTLD_NEXT, "dlclose")));
  }
  return Load(next_dlclose);
}

void* OpenIfLoaded(const char* path) { return Quietly(dlopen(path, RTLD_LAZY | RTLD_NOLOAD)); }

bool FindModule(uintptr_t address, LoadedModule* module) {
  ModuleSearch search = {.address = address, .found = module};
  return dl_iterate_phdr(VisitModule, &search) != 0;
}

uint64_t UnloadCount() {
  uint64_t count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        *static_cast<uint64_t*>(data) = info->dlpi_subs;
        return 1;
      },
      &count);
  return count;
}

bool IsOwnAddress(uintptr_t address) {
  return address >= reinterpret_cast<uintptr_t>(__ehdr_start) &&
         address < reinterpret_cast<uintptr_t>(_etext);
}

LoadedModule OwnModule() {
  LoadedModule module;
  FindModule(reinterpret_cast<uintptr_t>(__ehdr_start), &module);
  return module;
}

}  // namespace ncclspy::preload
