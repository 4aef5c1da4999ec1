#include "collector/sources/live/inspector.h"

#include <unistd.h>

#include <algorithm>
#include <memory>

#include "absl/strings/str_cat.h"
#include "collector/base/clock.h"
#include "collector/base/concurrently.h"
#include "collector/sources/live/native_threads.h"
#include "collector/sources/live/python_stacks.h"
#include "collector/sources/live/thread_sample.h"
#include "interpose/segment_format.h"

namespace ncclspy {
namespace {

constexpr Nanos kActivityWindow = 250 * kMillisecond;
constexpr int kLooksAtGpuWait = 3;
constexpr size_t kMostThreads = 256;
constexpr size_t kMostChildren = 32;
constexpr size_t kPySpiesAtOnce = 8;

struct ResourceUsage {
  Nanos time = SteadyNow();
  uint64_t cpu_ticks = 0;
  std::optional<uint64_t> io_bytes;
};

// One process: the target, or one of its descendants.
struct FamilyMember {
  int pid = 0;
  std::vector<NativeThread> native;
  absl::StatusOr<std::vector<PythonThread>> python = std::vector<PythonThread>{};
};

struct Subject {
  InspectionTarget target;
  std::vector<int> family;  // The target first.
  ResourceUsage before;
  std::vector<FamilyMember> members;
  bool denied = false;
  InspectionResult result;
};

ResourceUsage UsageOf(const std::vector<int>& pids) {
  ResourceUsage usage;
  for (const int pid : pids) {
    usage.cpu_ticks += StatOfProcess(pid).value_or(TaskStat{}).cpu_ticks;
    const std::string io = ReadKernelText(ProcPath(pid, "io"));
    const auto field = [&](const char* name) { return NumberAfter(io, name).value_or(0); };
    // Mapped files count only in the second pair, network filesystems often only in the first.
    const uint64_t bytes =
        std::max(field("rchar:") + field("wchar:"), field("read_bytes:") + field("write_bytes:"));
    if (!io.empty()) usage.io_bytes = usage.io_bytes.value_or(0) + bytes;
  }
  return usage;
}

RunState RunStateOf(int pid) {
  switch (StatOfThread(pid, pid).value_or(TaskStat{}).state) {
    case 'R':
      return RunState::kRunning;
    case 'S':
    case 'I':
      return RunState::kSleeping;
    case 'D':
      return RunState::kDiskWait;
    case 'T':
    case 't':
      return RunState::kStopped;
    default:
      return RunState::kUnknown;
  }
}

void MeasureActivity(Subject& subject) {
  const ResourceUsage after = UsageOf(subject.family);
  const auto rate = [&](uint64_t from, uint64_t to) {
    return static_cast<double>(to - std::min(from, to)) /
           ToSeconds(after.time - subject.before.time);
  };
  Inspection& inspection = subject.result.inspection;
  inspection.state = RunStateOf(subject.target.pid);
  inspection.cpu_cores = rate(subject.before.cpu_ticks, after.cpu_ticks) / sysconf(_SC_CLK_TCK);
  if (subject.before.io_bytes && after.io_bytes) {
    inspection.io_bytes_per_second = rate(*subject.before.io_bytes, *after.io_bytes);
  }
}

void ReadOwnThreads(Subject& subject, Symbolizer& symbolizer) {
  std::vector<int> threads = ThreadsOf(subject.target.pid);
  if (threads.size() > kMostThreads) {
    threads.resize(kMostThreads);
    subject.result.losses.push_back(
        absl::StrCat("only the first ", kMostThreads, " threads were looked at"));
  }
  auto native = ReadNativeThreads(subject.target.pid, threads, symbolizer);
  subject.denied = !native.ok();
  subject.members = {{subject.target.pid, std::move(native).value_or(std::vector<NativeThread>{})}};
  subject.result.inspection.in_cuda_synchronize =
      std::ranges::any_of(subject.members[0].native,
                          [](const NativeThread& thread) { return !thread.gpu_wait.empty(); });
}

bool StillWaitsForGpu(const FamilyMember& member, Symbolizer& symbolizer) {
  return std::ranges::any_of(member.native, [&](const NativeThread& before) {
    if (before.gpu_wait.empty()) return false;
    const auto now = ReadNativeThreads(member.pid, {before.id}, symbolizer);
    return now.ok() && !now->empty() && now->front().gpu_wait == before.gpu_wait;
  });
}

void ReadChildren(Subject& subject, Symbolizer& symbolizer) {
  if (subject.family.size() > kMostChildren + 1) {
    subject.result.losses.push_back(
        absl::StrCat("only the first ", kMostChildren, " child processes were looked at"));
  }
  for (size_t i = 1; i < std::min(subject.family.size(), kMostChildren + 1); ++i) {
    const int pid = subject.family[i];
    subject.members.push_back(
        {pid, ReadNativeThreads(pid, {pid}, symbolizer).value_or(std::vector<NativeThread>{})});
  }
}

void ReadPython(const std::vector<FamilyMember*>& members) {
  const std::string py_spy = members.empty() ? "" : FindPySpy();
  WaitOnEach(members.size(), kPySpiesAtOnce, [&](size_t i) {
    members[i]->python = !py_spy.empty() ? ReadPythonStacks(py_spy, members[i]->pid)
                                         : absl::NotFoundError("`pip install py-spy` provides it");
  });
}

// py-spy may give a thread's id in either PID namespace, or none at all.
const PythonThread* PythonSideOf(const FamilyMember& member, int thread) {
  if (!member.python.ok()) return nullptr;
  const int inner = InnermostPid(thread);
  for (const PythonThread& python : *member.python) {
    const bool looks_main = python.name == "MainThread" || member.python->size() == 1;
    if (python.id == thread || python.id == inner ||
        (python.id == 0 && looks_main && thread == member.pid)) {
      return &python;
    }
  }
  return nullptr;
}

void AddFolded(std::vector<CurrentStack>& stacks, CurrentStack added) {
  const auto equal = std::ranges::find_if(stacks, [&](const CurrentStack& known) {
    return known.in_child == added.in_child && known.is_main_thread == added.is_main_thread &&
           *known.stack == *added.stack;
  });
  if (equal == stacks.end()) {
    stacks.push_back(std::move(added));
  } else {
    equal->pids.push_back(added.pids.front());
  }
}

// Of a rank's many threads, those that sleep without Python frames explain nothing. Nor does the
// preload's own, which on a busy host is often waiting to run.
void AddStacksOf(const FamilyMember& member, bool in_child, std::vector<CurrentStack>& stacks) {
  std::vector<NativeThread> threads = member.native;
  if (threads.empty() || threads.front().id != member.pid) {
    threads.insert(threads.begin(), {.id = member.pid});
  }
  for (NativeThread& thread : threads) {
    const PythonThread* python = PythonSideOf(member, thread.id);
    const bool is_main = thread.id == member.pid;
    const bool is_busy = thread.busy && thread.name != segment::kHeartbeatThreadName;
    const bool matters = is_main || python != nullptr || is_busy || !thread.gpu_wait.empty();
    if (!matters || (python == nullptr && thread.frames.empty())) continue;
    Stack stack{.native = std::move(thread.frames)};
    if (python != nullptr) stack.python = python->frames;
    AddFolded(stacks, {.stack = std::make_shared<const Stack>(std::move(stack)),
                       .pids = {InnermostPid(member.pid)},
                       .thread_name =
                           python != nullptr && !python->name.empty() ? python->name : thread.name,
                       .is_main_thread = is_main,
                       .in_child = in_child});
  }
}

void Conclude(Subject& subject) {
  InspectionResult& result = subject.result;
  for (const FamilyMember& member : subject.members) {
    AddStacksOf(member, member.pid != subject.target.pid, result.inspection.stacks);
  }
  const absl::Status& python = subject.members.front().python.status();
  if (subject.denied) {
    result.losses.push_back("current stacks need ptrace permission: " + PtraceAdvice());
  } else if (!python.ok()) {
    result.losses.push_back(
        absl::StrCat("the current Python stack was not read (", python.message(), ")"));
  }
}

}  // namespace

std::vector<InspectionResult> InspectProcesses(const std::vector<InspectionTarget>& targets,
                                               const ProcessTable& table) {
  if (targets.empty()) return {};
  std::vector<Subject> subjects;
  for (const InspectionTarget& target : targets) {
    std::vector<int> family = table.Descendants(target.pid);
    family.insert(family.begin(), target.pid);
    subjects.push_back({.target = target, .family = family, .before = UsageOf(family)});
  }
  const Nanos window_began = SteadyNow();
  Symbolizer symbolizer;
  for (Subject& subject : subjects) ReadOwnThreads(subject, symbolizer);

  for (int look = 1; look <= kLooksAtGpuWait; ++look) {
    const Nanos left = window_began + kActivityWindow * look / kLooksAtGpuWait - SteadyNow();
    SleepFor(std::max(left, kActivityWindow / (2 * kLooksAtGpuWait)));
    for (Subject& subject : subjects) {
      bool& waits = subject.result.inspection.in_cuda_synchronize;
      waits = waits && StillWaitsForGpu(subject.members.front(), symbolizer);
    }
  }

  std::vector<FamilyMember*> in_python;
  for (Subject& subject : subjects) MeasureActivity(subject);
  for (Subject& subject : subjects) {
    if (subject.target.depth == InspectionDepth::kBrief &&
        !subject.result.inspection.in_cuda_synchronize) {
      subject.members.front().native.clear();
    } else if (!subject.denied) {
      if (subject.target.depth == InspectionDepth::kChildrenToo) ReadChildren(subject, symbolizer);
      for (FamilyMember& member : subject.members) {
        if (RunsPython(member.pid)) in_python.push_back(&member);
      }
    }
  }
  ReadPython(in_python);

  std::vector<InspectionResult> results;
  for (Subject& subject : subjects) {
    Conclude(subject);
    results.push_back(std::move(subject.result));
  }
  return results;
}

}  // namespace ncclspy
