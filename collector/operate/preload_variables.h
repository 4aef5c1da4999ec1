#pragma once

#include <string>
#include <vector>

#include "collector/sources/live/procfs.h"

// How the preload gets into a job, beside the other libraries that want to come first.
namespace ncclspy {

// The libraries in a value of LD_PRELOAD.
std::vector<std::string> PreloadedLibraries(const std::string& value);

// Whether the file name of the library starts with `name`.
bool IsLibraryNamed(const std::string& library, const std::string& name);

// Whether the library has a dlsym of its own, as GPU-sharing shims do. Those go straight to the C
// library's, and so past any wrapper that comes after them. A bare name is found only if this
// process has the library loaded, as it has those of its own LD_PRELOAD.
bool WrapsDlsym(const std::string& library);

// LD_PRELOAD with `preload` added.
std::string WithPreload(const std::string& existing, const std::string& preload);

// What to add to `environment` so that any program in it is recorded.
Variables PreloadVariables(const Variables& environment, const std::string& preload);

}  // namespace ncclspy
