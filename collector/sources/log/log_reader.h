#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "collector/model/evidence.h"

namespace ncclspy {

// Reads the logs of one job, streaming and in bounded memory. Each may be compressed with gzip and
// encoded as UTF-8 or UTF-16.
//
// Each Read function returns kInvalidArgument, with a message that names the input, if nothing in
// it comes from NCCL, PyTorch, Python or a launcher. Any other error means that it could not be
// read. Either way the reader stays usable.
class LogReader {
 public:
  // Called about once a megabyte with the bytes consumed so far. `total` is 0 for a pipe.
  using OnProgress = std::function<void(const std::string& name, uint64_t done, uint64_t total)>;

  explicit LogReader(OnProgress on_progress = nullptr);
  ~LogReader();

  // Skips the first `offset` bytes of an uncompressed file, whose lines still count in citations. A
  // file shorter than that was rewritten, and is read whole.
  absl::Status ReadFile(const std::string& path, uint64_t offset = 0);

  // Reads `head`, the bytes already taken from `fd`, then the rest. Leaves `fd` open.
  absl::Status ReadStream(const std::string& name, int fd, std::string_view head = {});

  absl::Status ReadBytes(const std::string& name, std::string_view bytes);

  // Another input could not be read. It may have been a log, with lines that the others lack.
  void NoteDroppedInput();

  // What all the logs show together. Call it once, last.
  Evidence Finish();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ncclspy
