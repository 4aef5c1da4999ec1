#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "collector/base/files.h"
#include "collector/model/evidence.h"
#include "collector/sources/flight_recorder/dump.h"

namespace ncclspy {

// A file or a member of an archive, and what has been read from it.
struct InputFile {
  enum class Left : uint8_t { kAll, kNothing, kSegment };

  std::string path;
  bool found_in_folder = false;
  bool is_stream = false;  // It can be read only once.

  Left left_to_read = Left::kAll;
  Evidence evidence;
  std::optional<flight_recorder::Dump> dump;
  std::string problem;  // Why it was skipped, or if `partly_read`, why part of it was.
  bool partly_read = false;

  std::string name() const { return path == "-" ? "standard input" : path; }
};

// Lists the files under the paths, each once.
std::vector<InputFile> FindInputFiles(const std::vector<std::string>& paths);

// Whether an entry of a folder or an archive with this name is left out without a word.
bool IsHiddenOrUnfinished(const Path& name);

}  // namespace ncclspy
