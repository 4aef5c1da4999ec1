#include "collector/operate/run/sibling_locks.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "collector/base/files.h"
#include "collector/operate/own_folder.h"
#include "collector/sources/segment/reader.h"

namespace ncclspy {
namespace {

struct flock ByteNamed(const std::string& name, int type) {
  return {.l_type = static_cast<int16_t>(type),
          .l_whence = SEEK_SET,
          .l_start = static_cast<off_t>(StableHash(name) >> 2),
          .l_len = 1};
}

}  // namespace

SiblingLocks::SiblingLocks(RunIdentity identity) : identity_(std::move(identity)) {
  if (!identity_.has_siblings) return;
  for (const std::string& folder : SegmentFolders()) {
    mkdir(folder.c_str(), S_IRWXU);
    if (!CheckOwnFolder(folder).ok()) continue;
    file_ = UniqueFd(open((Path(folder) / ".wrappers").c_str(),
                          O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (file_.valid()) return;
  }
}

bool SiblingLocks::TryLock(const std::string& name, int type) {
  struct flock byte = ByteNamed(name, type);
  return fcntl(file_.get(), F_OFD_SETLK, &byte) == 0 || (errno != EAGAIN && errno != EACCES);
}

bool SiblingLocks::TryToLead() { return TryLock("lead " + identity_.launch, F_WRLCK); }

bool SiblingLocks::TryToFinish() { return TryLock("finish " + identity_.launch, F_WRLCK); }

void SiblingLocks::AskToKill(const std::string& wrapper) { TryLock("kill " + wrapper, F_RDLCK); }

bool SiblingLocks::IsAskedToKill() const {
  struct flock byte = ByteNamed("kill " + identity_.wrapper, F_WRLCK);
  return fcntl(file_.get(), F_OFD_GETLK, &byte) == 0 && byte.l_type != F_UNLCK;
}

}  // namespace ncclspy
