// The preload warns only into the file that was standard error when it was loaded. So a file in
// memory stands in for that moment, and comes back whenever a test wants the warnings.
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>

#include "tests/interpose/recording.h"

namespace ncclspy::test {
namespace {

int real_standard_error;
int warnings_file;

// This runs before any library's constructor, and the next one after them all.
[[gnu::used, gnu::section(".preinit_array")]] void (*const kStandIn)() = [] {
  real_standard_error = dup(STDERR_FILENO);
  warnings_file = memfd_create("warnings", 0);
  dup2(warnings_file, STDERR_FILENO);
};

[[gnu::constructor]] void RestoreStandardError() { dup2(real_standard_error, STDERR_FILENO); }

}  // namespace

std::vector<std::string> WarningsOf(const std::function<void()>& body) {
  std::ifstream text("/proc/self/fd/" + std::to_string(warnings_file));
  text.seekg(0, std::ios::end);
  dup2(warnings_file, STDERR_FILENO);
  body();
  RestoreStandardError();
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

}  // namespace ncclspy::test
