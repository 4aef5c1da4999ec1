#include "collector/operate/doctor/load_order_checks.h"

#include <algorithm>

#include "collector/operate/preload_variables.h"

namespace ncclspy {

Checks CheckOtherPreloads(const std::string& preloaded) {
  const std::vector<std::string> libraries = PreloadedLibraries(preloaded);
  const auto own = std::ranges::find_if(libraries, [](const std::string& library) {
    return IsLibraryNamed(library, "libncclspy.so");
  });
  const auto wrapper = std::find_if(libraries.begin(), own, WrapsDlsym);
  if (wrapper == own) return {};
  if (own == libraries.end()) {
    return {{Health::kNote, *wrapper + " in LD_PRELOAD wraps dlsym, so the preload must come "
                                       "before it. `ncclspy run` puts it there."}};
  }
  return {{Health::kWarning,
           *wrapper + " wraps dlsym and comes before the preload in LD_PRELOAD, so a program that "
                      "loads NCCL at run time is not recorded.",
           Code::kPreloadUnusable}};
}

Checks CheckLoadOrder(const std::string& program, const ElfFacts& facts,
                      const std::vector<std::string>& libraries) {
  Checks checks;
  if (facts.exports_dlsym) {
    checks.push_back({Health::kWarning,
                      program + " has a dlsym of its own, so the preload cannot follow it if it "
                                "loads NCCL at run time. Link it against libnccl.so instead."});
  }
  const auto asan = std::ranges::find_if(libraries, [](const std::string& library) {
    return IsLibraryNamed(library, "libasan.so") || IsLibraryNamed(library, "libclang_rt.asan");
  });
  if (asan != libraries.end() && facts.exports_asan_options) {
    checks.push_back({Health::kWarning,
                      program + " sets AddressSanitizer's default options, so with the preload it "
                                "starts only if ASAN_OPTIONS holds verify_asan_link_order=0. "
                                "`ncclspy run` adds that."});
  } else if (asan != libraries.end()) {
    checks.push_back({Health::kOk, program + " uses AddressSanitizer, which the preload allows."});
  }
  return checks;
}

}  // namespace ncclspy
