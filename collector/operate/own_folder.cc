#include "collector/operate/own_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include "collector/base/files.h"

namespace ncclspy {

absl::Status CheckOwnFolder(const std::string& path) {
  // A trailing slash would make lstat follow a link.
  const size_t last = path.find_last_not_of('/');
  struct stat folder{};
  if (lstat(path.substr(0, last == path.npos ? 1 : last + 1).c_str(), &folder) != 0) {
    return SystemError(path);
  }
  if (S_ISLNK(folder.st_mode)) return absl::PermissionDeniedError(path + " is a symbolic link");
  if (!S_ISDIR(folder.st_mode)) return absl::PermissionDeniedError(path + " is not a folder");
  if (folder.st_uid != geteuid()) {
    return absl::PermissionDeniedError(path + " belongs to another user");
  }
  return absl::OkStatus();
}

}  // namespace ncclspy
