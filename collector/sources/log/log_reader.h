#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "collector/model/evidence.h"
#include "collector/sources/byte_stream.h"

namespace ncclspy {

// A job's folder also holds programs and checkpoints, which may quote any message or be huge.
bool CannotBeALog(std::string_view name, std::string_view start);

// Reads the logs of one job, streaming and in bounded memory.
class LogReader {
 public:
  struct Outcome {
    bool recognised = false;  // Something in it comes from NCCL, PyTorch, Python or a launcher.
    std::string problem;      // Why it could not be read to its end, as a clause.
  };

  LogReader();
  ~LogReader();

  Outcome Read(const std::string& name, ByteStream& text);

  // Skips the first `offset` bytes of an uncompressed file, whose lines still count in citations. A
  // file shorter than that was rewritten, and is read whole. An error names the file.
  absl::Status ReadFile(const std::string& path, uint64_t offset = 0);

  // Another input could not be read. It may have been a log, with lines that the others lack.
  void NoteDroppedInput();

  // What all the logs show together. Call it once, last.
  Evidence Finish();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ncclspy
