#include "collector/operate/installation.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "collector/base/files.h"
#include "collector/operate/exit_status.h"

namespace ncclspy {

std::string OwnExecutable() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

absl::StatusOr<std::string> FindInstalledFile(const std::string& relative_path) {
  std::string path = Path(OwnExecutable()).parent_path().parent_path() / relative_path;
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
