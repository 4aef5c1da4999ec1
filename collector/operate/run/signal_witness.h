#pragma once

#include <sys/types.h>

#include "collector/base/files.h"

namespace ncclspy {

// A terminal signals the whole process group and Slurm every process, while `kill` and `docker
// stop` signal only the wrapper. To pass a signal on exactly once, the wrapper must know which it
// was. So it keeps an idle process beside the job, with all signals blocked, and looks at what is
// pending there. That process is `cat`, so that signals sent to ncclspy by name miss it, as they
// miss the job.
class SignalWitness {
 public:
  SignalWitness() { Start(); }
  SignalWitness(const SignalWitness&) = delete;
  SignalWitness& operator=(const SignalWitness&) = delete;
  ~SignalWitness() { Stop(); }

  // The signals it has received since the last call: bit 0 is signal 1.
  uint64_t TakeSignals();

  // To be told of each child that the caller has waited for, since its pid may then be reused.
  void ChildEnded(pid_t child);

 private:
  void Start();
  void Stop();

  pid_t pid_ = 0;
  UniqueFd lifeline_;  // Its input. It ends when this closes.
};

}  // namespace ncclspy
