#include "collector/sources/input_files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <set>

#include "collector/base/files.h"

namespace ncclspy {
namespace {

class InputFinder {
 public:
  std::vector<InputFile> Find(const std::vector<std::string>& paths) {
    for (const std::string& path : paths) Add(path, 0);
    return std::move(files_);
  }

 private:
  void Add(const std::string& path, int depth) {
    struct stat status;
    if ((path == "-" ? fstat(STDIN_FILENO, &status) : stat(path.c_str(), &status)) != 0) {
      files_.push_back({.path = path, .problem = strerror(errno)});
    } else if (!seen_.emplace(status.st_dev, status.st_ino).second) {
      return;
    } else if (S_ISDIR(status.st_mode) && path != "-") {
      AddFolder(path, depth);
    } else if (depth == 0 || S_ISREG(status.st_mode)) {  // Opening a stray pipe would block.
      files_.push_back({path, depth > 0, path == "-" || !S_ISREG(status.st_mode)});
    }
  }

  void AddFolder(const std::string& folder, int depth) {
    constexpr int kDeepest = 16;
    const auto paths = depth < kDeepest
                           ? ListFolder(folder)
                           : absl::OutOfRangeError("it lies deeper than the limit of 16 folders");
    if (!paths.ok()) {
      files_.push_back({.path = folder, .problem = std::string(paths.status().message())});
      return;
    }
    for (const std::string& path : *paths) {
      if (!IsHiddenOrUnfinished(Path(path).filename())) Add(path, depth + 1);
    }
    if (depth == 0 && paths->empty()) {
      files_.push_back({.path = folder, .problem = "the folder is empty"});
    }
  }

  std::vector<InputFile> files_;
  std::set<std::pair<dev_t, ino_t>> seen_;
};

}  // namespace

std::vector<InputFile> FindInputFiles(const std::vector<std::string>& paths) {
  return InputFinder().Find(paths);
}

bool IsHiddenOrUnfinished(const Path& name) {
  return (name.native().starts_with('.') && name != "." && name != "..") ||
         name.extension() == ".partial";
}

}  // namespace ncclspy
