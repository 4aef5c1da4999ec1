#include "collector/analysis/activity/failures.h"

#include <csignal>
#include <map>
#include <string_view>

#include "collector/analysis/activity/exceptions.h"
#include "collector/analysis/thresholds.h"

namespace ncclspy {
namespace {

bool AsksToEnd(int signal) { return signal == SIGTERM || signal == SIGINT || signal == SIGHUP; }

// Whether the recorded signal came in time to be the reason. A process that is already dying can
// still be sent one.
bool EndedOfSentSignal(const Process& process) {
  if (!process.signalled) return false;
  const Nanos after = process.last_alive - process.signalled->time;
  if (after >= kLongestGrace) return false;
  if (process.fatal_signal != 0)
    return after >= 0 || process.fatal_signal == process.signalled->signal;
  return after >= -process.last_alive_error - kSameMoment;
}

Failure FailureOf(const Process& process, const PythonException* exception) {
  if (!Failed(process)) return {};
  const bool is_fatal =
      exception != nullptr && (process.exceptions.back().occasion != PythonException::kCall ||
                               (process.liveness == Liveness::kExited && !process.signalled));
  if (is_fatal) return {Failure::kOwn, exception->time};
  if (EndedOfSentSignal(process))
    return {.cause = Failure::kOutside,
            .began = process.signalled->time,
            .by_parent = process.signalled->sender == process.parent_pid};
  const bool is_own = process.liveness == Liveness::kExited || process.fatal_signal == SIGABRT ||
                      DiedOfFault(process);
  return {is_own && !WasAskedToEnd(process) ? Failure::kOwn : Failure::kOutside, process.last_alive,
          process.last_alive_error};
}

}  // namespace

std::vector<Failure> FindFailures(const Job& job,
                                  const std::vector<const PythonException*>& exceptions) {
  std::map<std::pair<std::string_view, int>, int> signals_by_sender;
  for (const Process& process : job.processes) {
    if (process.signalled) ++signals_by_sender[{process.clock, process.signalled->sender}];
  }
  std::vector<Failure> failures;
  failures.reserve(job.processes.size());
  for (size_t p = 0; p < job.processes.size(); ++p) {
    const Process& process = job.processes[p];
    Failure& failure = failures.emplace_back(FailureOf(process, exceptions[p]));
    if (failure.cause == Failure::kOutside && EndedOfSentSignal(process) &&
        (process.signalled->after_failure ||
         signals_by_sender[{process.clock, process.signalled->sender}] > 1))
      failure.cause = Failure::kStopped;
  }
  return failures;
}

bool WasAskedToEnd(const Process& process) {
  constexpr int kStatusOfSignal = 128;  // A handler that exits adds its signal to this.
  return AsksToEnd(process.fatal_signal) ||
         AsksToEnd(process.exit_status.value_or(0) - kStatusOfSignal) || WasInterrupted(process);
}

bool DiedOfFault(const Process& process) {
  const int signal = process.fatal_signal;
  return process.out_of_memory || signal == SIGSEGV || signal == SIGBUS || signal == SIGILL ||
         signal == SIGFPE;
}

}  // namespace ncclspy
