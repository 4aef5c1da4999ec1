#include "collector/analysis/activity/occupation.h"

#include <algorithm>
#include <initializer_list>
#include <span>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace ncclspy {
namespace {

// A wait is the innermost thing in a stack. Further out, such names only say what the program is.
constexpr size_t kInnermostPythonFrames = 5;

using Marks = std::initializer_list<const char*>;

// Frames are matched in lower case, as "file:function;" or "module:function;".
constexpr Marks kRequestMarks = {"/socket.py:accept;",
                                 "/socketserver.py:serve_forever;",
                                 "/asyncio/base_events.py:",
                                 "/zmq/",
                                 "/libzmq",
                                 "/queue.py:get;",
                                 "/multiprocessing/queues.py:get;",
                                 "/multiprocessing/connection.py:",
                                 "/shm_broadcast.py:"};
constexpr Marks kCollectiveMarks = {"/libmpi",          "/mpi4py/",          "/libucp",
                                    "/libnvshmem",      "deep_ep",           "/horovod/",
                                    "c10d::work::wait", "custom_all_reduce", "barrier;",
                                    "barrier_wait;",    "allreduce;",        "all_reduce;"};
constexpr Marks kLockMarks = {":flock;",
                              ":__flock;",
                              ":lockf;",
                              "/fcntl.cpython",
                              "/filelock/",
                              "/file_baton.py:",
                              "/multiprocessing/synchronize.py:",
                              "/_multiprocessing.cpython"};

std::string TextOfFrames(std::span<const Frame> frames) {
  std::string text;
  for (const Frame& frame : frames) {
    const std::string& name = frame.function;
    if (frame.module.empty()) {  // Only some versions of Python put the class before the name.
      absl::StrAppend(&text, frame.file, ":", name.substr(name.rfind('.') + 1), ";");
    } else {
      absl::StrAppend(&text, frame.module, ":", name.substr(0, name.find('(')), ";");
    }
  }
  return absl::AsciiStrToLower(text);
}

bool HasMark(const std::string& text, Marks marks) {
  return std::ranges::any_of(marks,
                             [&](const char* mark) { return absl::StrContains(text, mark); });
}

}  // namespace

const Stack* MainThreadOf(const Process& process) {
  if (!process.inspection || process.inspection->stacks.empty()) return nullptr;
  const CurrentStack& first = process.inspection->stacks.front();
  return first.is_main_thread && !first.in_child && !MainFrames(*first.stack).empty()
             ? first.stack.get()
             : nullptr;
}

Occupation OccupationOf(const Process& process) {
  if (const Stack* stack = MainThreadOf(process)) {
    // A data loader waits for its workers in the same queues as a server does for requests.
    if (HasMark(TextOfFrames(stack->python), {"/torch/utils/data/"})) return Occupation::kOther;
    const std::span python(stack->python);
    const std::string text =
        TextOfFrames(python.first(std::min(python.size(), kInnermostPythonFrames))) +
        TextOfFrames(stack->native);
    if (HasMark(text, kRequestMarks)) return Occupation::kAwaitsRequests;
    if (HasMark(text, kCollectiveMarks)) return Occupation::kCollective;
    if (HasMark(text, kLockMarks)) return Occupation::kLock;
  }
  return process.inspection && process.inspection->in_cuda_synchronize ? Occupation::kGpu
                                                                       : Occupation::kOther;
}

const char* Describe(Occupation occupation) {
  return occupation == Occupation::kCollective ? "a collective that is not recorded"
         : occupation == Occupation::kLock     ? "a lock"
                                               : "a CUDA synchronisation";
}

}  // namespace ncclspy
