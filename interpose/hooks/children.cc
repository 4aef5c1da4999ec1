// A launcher has the preload too. It sees which signal ended a rank, and sends those that stop the
// others, which no rank can record without a signal handler.
#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

#include "interpose/base/atomic.h"
#include "interpose/base/loader.h"
#include "interpose/segment/other_segments.h"

namespace ncclspy::preload {
namespace {

// X(name) for each function that is wrapped here.
#define NCCLSPY_CHILD_HOOKS(X) X(wait) X(waitpid) X(wait3) X(wait4) X(waitid) X(kill) X(killpg)

#define NCCLSPY_DECLARE_NEXT(name) void* next_##name = nullptr;
NCCLSPY_CHILD_HOOKS(NCCLSPY_DECLARE_NEXT)

// The lookup is for another library's constructor, which may run before ours.
void* NextFunction(void*& next, const char* name) {
  if (Load(next) == nullptr) Store(next, FindSymbol(RTLD_NEXT, name));
  return Load(next);
}
#define NCCLSPY_NEXT(name)             \
  reinterpret_cast<decltype(&::name)>( \
      ::ncclspy::preload::NextFunction(::ncclspy::preload::next_##name, #name))

// Looked up at load time, because the hooks may run in a signal handler or a forked child.
[[gnu::constructor]] void FindChildHooks() {
#define NCCLSPY_FIND_NEXT(name) NextFunction(next_##name, #name);
  NCCLSPY_CHILD_HOOKS(NCCLSPY_FIND_NEXT)
  PrepareToNoteExits();
}

// `next` is the real call, given where to put the status.
template <typename Next>
pid_t WaitForChild(int* status, Next next) {
  int unwanted = 0;
  if (status == nullptr) status = &unwanted;
  const pid_t child = next(status);
  if (child > 0 && (WIFSIGNALED(*status) || (WIFEXITED(*status) && WEXITSTATUS(*status) != 0)))
    NoteFailedChild(child, WIFSIGNALED(*status) ? WTERMSIG(*status) : 0);
  return child;
}

}  // namespace
}  // namespace ncclspy::preload

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
extern "C" {

[[gnu::visibility("default")]] pid_t wait(int* status) {
  return ncclspy::preload::WaitForChild(status, NCCLSPY_NEXT(wait));
}

[[gnu::visibility("default")]] pid_t waitpid(pid_t pid, int* status, int options) {
  return ncclspy::preload::WaitForChild(
      status, [&](int* out) { return NCCLSPY_NEXT(waitpid)(pid, out, options); });
}

[[gnu::visibility("default")]] pid_t wait3(int* status, int options, rusage* usage) noexcept {
  return ncclspy::preload::WaitForChild(
      status, [&](int* out) { return NCCLSPY_NEXT(wait3)(out, options, usage); });
}

[[gnu::visibility("default")]] pid_t wait4(pid_t pid, int* status, int options,
                                           rusage* usage) noexcept {
  return ncclspy::preload::WaitForChild(
      status, [&](int* out) { return NCCLSPY_NEXT(wait4)(pid, out, options, usage); });
}

[[gnu::visibility("default")]] int waitid(idtype_t kind, id_t id, siginfo_t* info, int options) {
  const int result = NCCLSPY_NEXT(waitid)(kind, id, info, options);
  if (result != 0 || info == nullptr || info->si_pid == 0) return result;
  const bool was_killed = info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED;
  if (was_killed || (info->si_code == CLD_EXITED && info->si_status != 0))
    ncclspy::preload::NoteFailedChild(info->si_pid, was_killed ? info->si_status : 0);
  return result;
}

[[gnu::visibility("default")]] int kill(pid_t pid, int signal) noexcept {
  ncclspy::preload::NoteSignal(pid, signal);
  return NCCLSPY_NEXT(kill)(pid, signal);
}

[[gnu::visibility("default")]] int killpg(pid_t group, int signal) noexcept {
  if (group >= 0) ncclspy::preload::NoteSignal(-group, signal);
  return NCCLSPY_NEXT(killpg)(group, signal);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
