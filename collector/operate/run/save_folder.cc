#include "collector/operate/run/save_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "collector/base/files.h"
#include "collector/base/parallel.h"
#include "collector/operate/own_folder.h"

namespace ncclspy {
namespace {

constexpr Nanos kFilesystemTimeout = 5 * kSecond;
constexpr size_t kLargestFile = size_t{1} << 30;

void MakeFolders(const std::string& path) {
  std::error_code ignored;  // The write that follows says what is wrong.
  std::filesystem::create_directories(path, ignored);
}

absl::StatusOr<std::string> ChooseSaveFolder(const std::string& given) {
  if (given.starts_with('/')) return given;
  std::error_code error;
  const Path here = std::filesystem::current_path(error);
  if (!error && (!given.empty() || access(here.c_str(), W_OK) == 0)) {
    return (here / (given.empty() ? "ncclspy-snapshots" : given)).string();
  }
  std::string fallback = absl::StrCat("/tmp/ncclspy-snapshots-", geteuid());
  mkdir(fallback.c_str(), S_IRWXU);
  if (auto own = CheckOwnFolder(fallback); !own.ok()) return own;
  return fallback;
}

absl::StatusOr<SaveFolder::Listing> ListNames(const std::string& folder,
                                              const std::string& prefix) {
  const std::unique_ptr<DIR, int (*)(DIR*)> entries(opendir(folder.c_str()), closedir);
  if (entries == nullptr) return SystemError("cannot list " + folder);
  SaveFolder::Listing listing;
  while (const dirent* entry = readdir(entries.get())) {
    const std::string name = entry->d_name;
    if (name.starts_with(prefix)) listing[name] = absl::StrCat(entry->d_ino);
  }
  return listing;
}

struct StampedFile {
  UniqueFd fd;
  std::string stamp;  // Empty if it is gone, or is not a regular file.
};

// NFS answers stat from its cache, but checks with the server on open.
StampedFile OpenAndStamp(const Path& path) {
  UniqueFd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
  struct stat about{};
  if (fstat(file.get(), &about) != 0 || !S_ISREG(about.st_mode)) return {UniqueFd()};
  return {std::move(file), absl::StrCat(about.st_ino, " ", about.st_size, " ", about.st_mtim.tv_sec,
                                        " ", about.st_mtim.tv_nsec)};
}

// Leaves out those that have none.
absl::StatusOr<SaveFolder::Listing> WithStamps(const std::string& folder,
                                               const SaveFolder::Listing& names) {
  SaveFolder::Listing listing;
  for (const auto& [name, unset] : names) {
    const StampedFile file = OpenAndStamp(Path(folder) / name);
    if (file.fd.valid()) listing[name] = file.stamp;
  }
  return listing;
}

bool HasChanged(const SaveFolder::Listing& before, const SaveFolder::Listing::value_type& file) {
  const auto old = before.find(file.first);
  return old == before.end() || (!old->second.empty() && old->second != file.second);
}

}  // namespace

SaveFolder::SaveFolder(const std::string& path) : is_default_(path.empty()) {
  path_ = guard_.Run(kFilesystemTimeout, [=] { return ChooseSaveFolder(path); })
              .value_or(is_default_ ? "ncclspy-snapshots" : path);
  for (const auto& [name, inode] : ListInodes("").value_or(Listing{})) at_start_[name] = "";
}

absl::Status SaveFolder::Write(const std::string& name, std::string bytes) {
  return guard_.Run(kFilesystemTimeout, [folder = path_, name, bytes = std::move(bytes)] {
    MakeFolders(folder);
    return WriteOutput(Path(folder) / name, bytes);
  });
}

absl::StatusOr<std::string> SaveFolder::Read(const std::string& name) {
  return guard_.Run(kFilesystemTimeout, [folder = path_, name] {
    // Opening the folder makes NFS forget that the file was not there before.
    const UniqueFd refreshed(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    return ReadFileStart(Path(folder) / name, kLargestFile);
  });
}

std::vector<SaveFolder::Content> SaveFolder::ReadEach(const std::vector<std::string>& names) {
  using Contents = std::vector<Content>;
  const auto read = [folder = path_, names]() -> absl::StatusOr<Contents> {
    Contents contents(names.size());
    ParallelFor(names.size(), [&](size_t i) {
      const StampedFile file = OpenAndStamp(Path(folder) / names[i]);
      std::string bytes;
      if (ReadUpTo(file.fd.get(), kLargestFile, bytes).ok())  // The copy has no spare capacity.
        contents[i] = {std::make_shared<const std::string>(bytes), file.stamp};
    });
    return contents;
  };
  return guard_.Run(kFilesystemTimeout, read).value_or(Contents(names.size()));
}

absl::Status SaveFolder::CreateFirst(const std::string& name) {
  return guard_.Run(kFilesystemTimeout, [folder = path_, name] {
    MakeFolders(folder);
    const std::string path = Path(folder) / name;
    const UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE));
    if (file.valid()) return absl::OkStatus();
    return errno == EEXIST ? absl::AlreadyExistsError(path) : SystemError("cannot create " + path);
  });
}

void SaveFolder::Remove(const std::string& name) {
  const auto remove = [folder = path_, is_default = is_default_, name] {
    unlink((Path(folder) / name).c_str());
    if (is_default) rmdir(folder.c_str());
    return absl::OkStatus();
  };
  guard_.Run(kFilesystemTimeout, remove).IgnoreError();
}

void SaveFolder::NoteOld(const std::string& prefix) {
  Listing old = at_start_;
  std::erase_if(old, [&](const auto& file) {
    return !file.first.starts_with(prefix) || !file.second.empty();
  });
  if (old.empty()) return;
  const auto stamped =
      guard_.Run(kFilesystemTimeout, [folder = path_, old] { return WithStamps(folder, old); });
  if (!stamped.ok()) return;
  for (const auto& [name, unset] : old) at_start_.erase(name);
  at_start_.insert(stamped->begin(), stamped->end());
}

bool SaveFolder::IsNew(const std::string& name) {
  if (!at_start_.contains(name)) return true;
  const auto now = guard_.Run(kFilesystemTimeout,
                              [folder = path_, name] { return WithStamps(folder, {{name, ""}}); });
  return now.ok() && !now->empty() && HasChanged(at_start_, *now->begin());
}

absl::StatusOr<SaveFolder::Listing> SaveFolder::ListNew(const std::string& prefix) {
  const auto names = ListInodes(prefix);
  return names.ok() ? StampNew(*names) : names;
}

absl::StatusOr<SaveFolder::Listing> SaveFolder::ListInodes(const std::string& prefix) {
  return guard_.Run(kFilesystemTimeout,
                    [folder = path_, prefix] { return ListNames(folder, prefix); });
}

absl::StatusOr<SaveFolder::Listing> SaveFolder::StampNew(const Listing& names) {
  auto listing =
      guard_.Run(kFilesystemTimeout, [folder = path_, names] { return WithStamps(folder, names); });
  if (listing.ok()) {
    std::erase_if(*listing, [&](const auto& file) { return !HasChanged(at_start_, file); });
  }
  return listing;
}

}  // namespace ncclspy
