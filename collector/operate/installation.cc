#include "collector/operate/installation.h"

#include <unistd.h>

#include <climits>

#include "absl/strings/str_cat.h"
#include "collector/base/files.h"
#include "collector/operate/exit_status.h"

namespace ncclspy {

std::string OwnExecutable() {
  char path[PATH_MAX];
  const ssize_t length = readlink("/proc/self/exe", path, sizeof path);
  return length > 0 ? std::string(path, length) : "";
}

absl::StatusOr<std::string> FindInstalledFile(const std::string& relative_path) {
  std::string path = JoinPath(ParentFolder(ParentFolder(OwnExecutable())), relative_path);
  if (access(path.c_str(), R_OK) == 0) return path;
  return absl::NotFoundError(absl::StrCat(
      path, " is missing. Install ncclspy again, and keep its bin and lib folders side by side."));
}

absl::StatusOr<std::string> FindPreload() { return FindInstalledFile("lib/libncclspy.so"); }

absl::StatusOr<int> PrintPreloadPath() {
  const absl::StatusOr<std::string> path = FindPreload();
  absl::Status status = path.ok() ? WriteOutput("-", *path + "\n") : path.status();
  if (!status.ok()) return status;
  return kExitNoFault;
}

}  // namespace ncclspy
