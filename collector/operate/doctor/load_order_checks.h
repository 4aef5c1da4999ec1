#pragma once

#include <string>
#include <vector>

#include "collector/operate/doctor/check.h"
#include "collector/operate/doctor/elf_linkage.h"

// What else wants to come before the preload.
namespace ncclspy {

// `preloaded` is the value of LD_PRELOAD.
Checks CheckOtherPreloads(const std::string& preloaded);

// `libraries` are those that the program needs.
Checks CheckLoadOrder(const std::string& program, const ElfFacts& facts,
                      const std::vector<std::string>& libraries);

}  // namespace ncclspy
