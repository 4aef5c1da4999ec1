#include "collector/operate/doctor/host_checks.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "collector/base/files.h"
#include "collector/base/subprocess.h"
#include "collector/model/wording.h"
#include "collector/operate/clean_command.h"
#include "collector/operate/installation.h"
#include "collector/operate/own_folder.h"
#include "collector/sources/live/procfs.h"
#include "collector/sources/live/python_stacks.h"
#include "collector/sources/live/thread_sample.h"
#include "collector/sources/segment/reader.h"
#include "interpose/segment_format.h"

namespace ncclspy {
namespace {

constexpr uint64_t kGibibyte = uint64_t{1} << 30;

std::string FormatSize(uint64_t bytes) {
  if (bytes >= kGibibyte)
    return absl::StrFormat("%.1f GiB", static_cast<double>(bytes) / kGibibyte);
  return bytes >= 1 << 20 ? absl::StrCat(bytes >> 20, " MiB") : absl::StrCat(bytes >> 10, " KiB");
}

Check CheckPreload() {
  const auto unusable = [](const std::string& why) {
    return Check{Health::kError, why, Code::kPreloadUnusable};
  };
  if (OwnVariable("NCCLSPY_DISABLE") == "1")
    return unusable("NCCLSPY_DISABLE=1 turns recording off.");
  const auto preload = FindPreload();
  if (!preload.ok()) return unusable(std::string(preload.status().message()));
  const auto trial = RunProgram({"env", "LD_LIBRARY_PATH=" + Path(*preload).parent_path().string(),
                                 "LD_PRELOAD=libncclspy.so", "cat", "/proc/self/maps"});
  if (!trial.ok()) return unusable(std::string(trial.status().message()));
  if (trial->output.find("/libncclspy.so") == std::string::npos) {
    return unusable(*preload + " does not load (" + trial->Failure() + ").");
  }
  return {Health::kOk, *preload + " loads."};
}

Check CheckSegmentFolder() {
  std::string problem;
  for (const std::string& folder : SegmentFolders()) {
    absl::Status status = CheckOwnFolder(folder);
    Path existing = Path(folder).is_absolute() ? Path(folder) : Path(".") / folder;
    // The preload creates what is missing.
    while (access(existing.c_str(), F_OK) != 0 && existing.has_relative_path() &&
           existing.has_parent_path()) {
      existing = existing.parent_path();
    }
    if (status.ok() || absl::IsNotFound(status)) {
      if (access(existing.c_str(), W_OK | X_OK) == 0) {
        struct statfs space{};
        statfs(existing.c_str(), &space);
        return CheckFileSystem(folder, space.f_type);
      }
      status = SystemError("cannot write to " + existing.string());
    }
    if (problem.empty()) problem = std::string(status.message());
  }
  return {Health::kError, "No segment can be written: " + problem + ".", Code::kSegmentDirUnusable};
}

Check CheckStaleSegments() {
  const EndedSegments ended = FindEndedSegments();
  if (ended.paths.empty()) return {Health::kOk, "No ended job has left segments."};
  return {Health::kWarning,
          absl::StrCat(Counted(ended.jobs, "ended job"), " left ",
                       Counted(ended.paths.size(), "segment"), ", taking ", FormatSize(ended.bytes),
                       "."),
          Code::kStaleSegments};
}

std::vector<std::string> UsableInterfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return {};
  std::set<std::string> names;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family == AF_INET || family == AF_INET6) && (entry->ifa_flags & IFF_RUNNING) != 0) {
      names.insert(entry->ifa_name);
    }
  }
  freeifaddrs(list);
  return {names.begin(), names.end()};
}

Check CheckPtrace() {
  if (PtraceScope() == 0 || (PtraceScope() < 3 && HasPtraceCapability())) {
    return {Health::kOk, "The kernel allows reading the stacks of your live ranks."};
  }
  return {Health::kWarning, "Verdicts will lack the stacks of live ranks: " + PtraceAdvice() + ".",
          Code::kPtraceDenied};
}

Check CheckPySpy() {
  const std::string py_spy = FindPySpy();
  if (!py_spy.empty()) return {Health::kOk, py_spy + " will read live Python stacks."};
  return {Health::kWarning, "Without py-spy, verdicts will lack the Python stacks of live ranks.",
          Code::kPySpyMissing};
}

}  // namespace

Check CheckFileSystem(const std::string& folder, uint32_t type) {
  const char* unsafe = segment::UnsafeFileSystem(type);
  if (unsafe == nullptr) return {Health::kOk, "Segments go to " + folder + "."};
  return {Health::kWarning,
          absl::StrCat("Segments go to ", folder, " on ", unsafe,
                       ", where a full disk or a lost server can stall or kill the job."),
          Code::kSegmentDirUnusable};
}

Check CheckSharedMemory(uint64_t free_bytes) {
  const std::string free = "/dev/shm has " + FormatSize(free_bytes) + " free";
  if (free_bytes >= kGibibyte) return {Health::kOk, free + "."};
  return {Health::kWarning, free + ", and NCCL and data loaders often need 1 GiB.", Code::kShmFull};
}

Check CheckMemlock(uint64_t limit, bool has_rdma) {
  if (limit == UINT64_MAX) return {Health::kOk, "Locked memory is unlimited."};
  const std::string limited = "Locked memory is limited to " + FormatSize(limit);
  if (limit >= kGibibyte) return {Health::kOk, limited + "."};
  if (!has_rdma)
    return {Health::kOk, limited + ", which matters only with InfiniBand, RoCE or EFA."};
  return {Health::kWarning, limited + ", too little for RDMA.", Code::kRdmaRegFail};
}

// As NCCL reads it: "^" excludes, "=" asks for whole names, and otherwise each entry is a prefix.
Check CheckInterfaces(const std::string& setting, const std::vector<std::string>& interfaces) {
  const std::string all = absl::StrJoin(interfaces, ", ");
  if (setting.empty()) {
    return {Health::kOk, "NCCL_SOCKET_IFNAME is not set, so NCCL chooses among " + all + "."};
  }
  absl::string_view list = setting;
  const bool excludes = absl::ConsumePrefix(&list, "^");
  const bool exact = absl::ConsumePrefix(&list, "=");
  const std::vector<std::string> entries = absl::StrSplit(list, ',', absl::SkipEmpty());
  std::vector<std::string> chosen = interfaces;
  std::erase_if(chosen, [&](const std::string& name) {
    const auto matches = [&](const std::string& entry) {
      const std::string pattern = entry.substr(0, entry.find(':'));
      return exact ? name == pattern : name.starts_with(pattern);
    };
    return excludes == (entries.empty() || std::ranges::any_of(entries, matches));
  });
  const std::string subject = "NCCL_SOCKET_IFNAME=" + setting;
  if (chosen.empty()) {
    return {Health::kError, subject + " selects none of " + all + ".", Code::kIfaceNotFound};
  }
  if (chosen == std::vector<std::string>{"lo"}) {
    return {Health::kNote, subject + " selects only lo, which suits a job on one node only."};
  }
  return {Health::kOk, subject + " selects " + absl::StrJoin(chosen, ", ") + "."};
}

Checks CheckHost() {
  struct statvfs shm{};
  statvfs("/dev/shm", &shm);
  rlimit memlock{};
  getrlimit(RLIMIT_MEMLOCK, &memlock);
  const bool has_rdma =
      !ListFolder("/sys/class/infiniband").value_or(std::vector<std::string>{}).empty();
  return {CheckPreload(),
          CheckSegmentFolder(),
          CheckStaleSegments(),
          CheckSharedMemory(uint64_t{shm.f_bavail} * shm.f_frsize),
          CheckMemlock(memlock.rlim_cur, has_rdma),
          CheckInterfaces(OwnVariable("NCCL_SOCKET_IFNAME"), UsableInterfaces()),
          CheckPtrace(),
          CheckPySpy()};
}

}  // namespace ncclspy
