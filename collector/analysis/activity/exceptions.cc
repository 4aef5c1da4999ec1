#include "collector/analysis/activity/exceptions.h"

#include <algorithm>
#include <ranges>
#include <string_view>

namespace ncclspy {
namespace {

constexpr ptrdiff_t kMostCallsInHandler = 32;

bool IsErrorType(std::string_view type) {
  constexpr std::string_view kOthers[] = {"StopIteration",  "StopAsyncIteration",
                                          "GeneratorExit",  "SystemExit",
                                          "CancelledError", "KeyboardInterrupt"};
  const bool reports_on_peers = type.starts_with("torch.distributed.Dist");
  return !reports_on_peers && std::ranges::count(kOthers, type) == 0;
}

// Whether communication failed on this rank, or it was told to stop, before `time` and after its
// last ordinary call.
bool WasProvoked(const Process& process, Nanos time) {
  Nanos since = 0;
  for (const Call& call : process.calls | std::views::reverse) {
    if (call.entered > time || call.in_handler || IsTeardown(call.op)) continue;
    if (call.outcome == Outcome::kFailed) return true;
    since = call.entered;
    break;
  }
  const auto came_between = [&](Nanos instant) { return instant >= since && instant < time; };
  const auto was_aborted = [&](const Membership& membership) {
    return membership.state == CommState::kAborted && came_between(membership.ended) &&
           std::ranges::any_of(process.calls.Backwards(), [&](const Call& call) {
             return call.op == Op::kAbort && call.entered == membership.ended && !call.in_handler;
           });
  };
  return (process.signalled && came_between(process.signalled->time)) ||
         std::ranges::any_of(process.errors, came_between, &NcclError::time) ||
         std::ranges::any_of(process.memberships, was_aborted);
}

const PythonException* IfOwnError(const Process& process, const PythonException& exception) {
  return IsErrorType(exception.type) && !WasProvoked(process, exception.time) ? &exception
                                                                              : nullptr;
}

}  // namespace

const PythonException* ExceptionBehind(const Process& process, const Call& call) {
  if (!call.in_handler) return nullptr;
  const auto after = std::find_if(process.calls.rbegin(), process.calls.rend(),
                                  [&](const Call& c) { return c.entered <= call.entered; });
  const auto before = std::ranges::find(after, process.calls.rend(), false,
                                        [](const Call& c) { return c.in_handler; });
  if (before - after > kMostCallsInHandler) return nullptr;
  // A call in the handler may fail in turn, so the first exception of the run is the cause.
  const Nanos began = before == after ? call.entered : (before - 1)->entered;
  for (const PythonException& exception : process.exceptions | std::views::reverse) {
    if (exception.time <= began) return IfOwnError(process, exception);
  }
  return nullptr;
}

const PythonException* CurrentException(const Process& process) {
  if (process.exceptions.empty()) return nullptr;
  const PythonException& last = process.exceptions.back();
  ptrdiff_t calls_since =
      0;  // Those of atexit handlers, or of a program that did not end after all.
  for (const Call& call : process.calls | std::views::reverse) {
    const PythonException* handled = calls_since == 0 ? ExceptionBehind(process, call) : nullptr;
    if (handled != nullptr) return handled;
    if (IsTeardown(call.op) && !call.in_handler) continue;
    if (call.in_handler || call.entered < last.time || ++calls_since > kMostCallsInHandler) break;
  }
  const ptrdiff_t most = last.occasion == PythonException::kUncaught ? kMostCallsInHandler : 0;
  return last.occasion != PythonException::kCall && calls_since <= most ? IfOwnError(process, last)
                                                                        : nullptr;
}

bool WasInterrupted(const Process& process) {
  return !process.exceptions.empty() && process.exceptions.back().type == "KeyboardInterrupt";
}

bool AreAlike(const PythonException& a, const PythonException& b) {
  return a.type == b.type && UserLine(a.traceback.get()) == UserLine(b.traceback.get());
}

}  // namespace ncclspy
