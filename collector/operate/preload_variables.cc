#include "collector/operate/preload_variables.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "collector/base/files.h"
#include "collector/operate/doctor/elf_linkage.h"

namespace ncclspy {
namespace {

std::string PathOfLoaded(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  link_map* loaded = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0)
    return library;
  return loaded->l_name;
}

}  // namespace

std::vector<std::string> PreloadedLibraries(const std::string& value) {
  return absl::StrSplit(value, absl::ByAnyChar(": "), absl::SkipEmpty());
}

bool IsLibraryNamed(const std::string& library, const std::string& name) {
  return Path(library).filename().string().starts_with(name);
}

bool WrapsDlsym(const std::string& library) {
  const auto facts = ReadElfFacts(PathOfLoaded(library));
  return facts.ok() && facts->exports_dlsym;
}

// Others keep their order and come first, as sanitizers insist. But those that would hide calls
// from the preload come after it. It passes every lookup on to the next dlsym, so they still work.
std::string WithPreload(const std::string& existing, const std::string& preload) {
  std::vector<std::string> libraries = PreloadedLibraries(existing);
  std::erase_if(libraries, [](const std::string& library) {
    return IsLibraryNamed(library, "libncclspy.so");
  });
  const auto hides_calls = [](const std::string& library) {
    return IsLibraryNamed(library, "libnccl.so") || IsLibraryNamed(library, "librccl.so") ||
           WrapsDlsym(library);
  };
  libraries.insert(std::ranges::find_if(libraries, hides_calls), preload);
  return absl::StrJoin(libraries, ":");
}

Variables PreloadVariables(const Variables& environment, const std::string& preload) {
  Variables added = {{"LD_PRELOAD", WithPreload(VariableIn(environment, "LD_PRELOAD"), preload)}};
  // The preload asks AddressSanitizer for this too, but a program with default options of its own
  // overrides that.
  const std::string options = VariableIn(environment, "ASAN_OPTIONS");
  if (added["LD_PRELOAD"].starts_with(preload) &&
      options.find("verify_asan_link_order") == std::string::npos) {
    added["ASAN_OPTIONS"] =
        absl::StrCat("verify_asan_link_order=0", options.empty() ? "" : ":", options);
  }
  return added;
}

}  // namespace ncclspy
