#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "collector/model/time.h"

namespace ncclspy {

struct ProgramOptions {
  std::string input;
  Nanos timeout = 10 * kSecond;
  size_t most_output = size_t{1} << 30;
};

struct ProgramResult {
  int status = 0;  // As a shell gives it: 128 plus the signal, if one ended it.
  bool timed_out = false;
  std::string output;
  std::string errors;

  bool succeeded() const { return status == 0 && !timed_out; }
  // "exit status 255: Connection refused", with the last line of its errors.
  std::string Failure() const;
};

// Runs a program from PATH, without a shell or a terminal. At the timeout it is ended together with
// its process group. Fails only if it cannot be started, or writes more than allowed.
absl::StatusOr<ProgramResult> RunProgram(const std::vector<std::string>& arguments,
                                         const ProgramOptions& options = {});

// The path of a program as a shell would find it. Empty when there is none.
std::string FindProgram(const std::string& name);

// For exec: pointers into `arguments`, and a final null.
std::vector<char*> ArgumentPointers(const std::vector<std::string>& arguments);

// What a shell makes of a status from waitpid.
int ShellStatus(int wait_status);

}  // namespace ncclspy
