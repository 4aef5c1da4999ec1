#include "collector/sources/live/python_stacks.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "collector/base/files.h"
#include "collector/base/subprocess.h"
#include "collector/sources/live/procfs.h"

namespace ncclspy {
namespace {

Path ExecutableOf(int pid) {
  std::error_code ignored;
  return std::filesystem::read_symlink(ProcPath(pid, "exe"), ignored);
}

template <typename Value>
Value PySpyField(const nlohmann::json& object, const char* name) {
  const auto found = object.find(name);
  return found == object.end() || found->is_null() ? Value{} : found->get<Value>();
}

}  // namespace

std::string FindPySpy() {
  const std::string beside = FindProgram(ExecutableOf(getpid()).replace_filename("py-spy"));
  return beside.empty() ? FindProgram("py-spy") : beside;
}

bool RunsPython(int pid) {
  const std::string program = ExecutableOf(pid).filename();
  return program.find("python") != program.npos || HasMapped(pid, "/libpython3");
}

absl::StatusOr<std::vector<PythonThread>> ReadPythonStacks(const std::string& py_spy, int pid) {
  std::string failure;
  // A process that is not paused may change under the reader.
  for (int attempt = 0; attempt < 3; ++attempt) {
    const auto dump = RunProgram({py_spy, "dump", "--nonblocking", "--json", "--full-filenames",
                                  "--pid", std::to_string(pid)},
                                 {.timeout = 10 * kSecond, .most_output = 64 << 20});
    if (!dump.ok()) return dump.status();
    if (dump->succeeded()) return ParsePySpyDump(dump->output);
    failure = dump->timed_out ? dump->Failure() : dump->errors.substr(0, dump->errors.find('\n'));
    if (dump->timed_out) break;
  }
  return absl::UnavailableError("py-spy failed: " + failure);
}

absl::StatusOr<std::vector<PythonThread>> ParsePySpyDump(const std::string& json) {
  std::vector<PythonThread> threads;
  try {
    for (const auto& entry : nlohmann::json::parse(json)) {
      PythonThread thread{.id = PySpyField<int>(entry, "os_thread_id"),
                          .name = PySpyField<std::string>(entry, "thread_name")};
      for (const auto& frame : entry.at("frames")) {
        thread.frames.push_back({.function = PySpyField<std::string>(frame, "name"),
                                 .file = PySpyField<std::string>(frame, "filename"),
                                 .line = PySpyField<int>(frame, "line")});
      }
      if (!thread.frames.empty()) threads.push_back(std::move(thread));
    }
  } catch (const nlohmann::json::exception&) {
    return absl::DataLossError("py-spy's output was not understood");
  }
  return threads;
}

}  // namespace ncclspy
