#include "collector/model/stop_reason.h"

#include <utility>

namespace ncclspy {

StopReason StopReasonIn(std::string_view message) {
  using enum StopReason;
  constexpr std::pair<std::string_view, StopReason> kMarks[] = {{"TIME LIMIT", kTimeLimit},
                                                                {"time limit", kTimeLimit},
                                                                {"walltime", kTimeLimit},
                                                                {"TERM_RUNLIMIT", kTimeLimit},
                                                                {"TERM_DEADLINE", kTimeLimit},
                                                                {"PREEMPT", kPreemption},
                                                                {"REQUEUE", kPreemption},
                                                                {"exceeded limit", kOtherLimit},
                                                                {"LIMIT: job", kOtherLimit},
                                                                {"*** JOB", kCancellation},
                                                                {"TERM_OWNER", kCancellation},
                                                                {"TERM_ADMIN", kCancellation},
                                                                {"TERM_FORCE", kCancellation},
                                                                {"SIGHUP", kHangUp},
                                                                {"Received 1 death", kHangUp},
                                                                {"SIGINT", kInterrupt},
                                                                {"Received 2 death", kInterrupt},
                                                                {"KeyboardInterrupt", kInterrupt},
                                                                {"Ctrl-C", kInterrupt}};
  for (const auto& [mark, reason] : kMarks) {
    if (message.find(mark) != std::string_view::npos) return reason;
  }
  return message.ends_with("signal: 1")   ? kHangUp
         : message.ends_with("signal: 2") ? kInterrupt
                                          : kUnstated;
}

StopWording WordingOf(StopReason reason) {
  switch (reason) {
    case StopReason::kTimeLimit:
      return {"The scheduler stopped the job at its time limit.",
              "Raise the limit, or resume from a checkpoint. If the output had stopped long "
              "before, the job had hung."};
    case StopReason::kPreemption:
      return {"The scheduler preempted or requeued the job.",
              "Resume from a checkpoint, or use a queue that is not preempted."};
    case StopReason::kOtherLimit:
      return {"The scheduler stopped the job for exceeding a resource limit.",
              "Ask for more of the resource that its message names."};
    case StopReason::kCancellation:
      return {"The job was cancelled, as by scancel or bkill.",
              "Ask the scheduler who did it: `sacct -j JOB -o State%30` or `bhist -l JOB`."};
    case StopReason::kHangUp:
      return {"The job got a hang-up (SIGHUP), as when its terminal or SSH connection closes.",
              "Start it under tmux, screen or setsid. nohup does not protect torchrun."};
    case StopReason::kInterrupt:
      return {"The job was interrupted (SIGINT), as by Ctrl-C.",
              "If that was because it hung, the log does not show why."};
    case StopReason::kUnstated:
      break;
  }
  return {"The job was told to stop (SIGTERM), and the log does not say by whom.",
          "Add the launcher's and the other ranks' logs, as one of those may have failed first. "
          "Otherwise ask the scheduler, or `kubectl describe pod`."};
}

}  // namespace ncclspy
