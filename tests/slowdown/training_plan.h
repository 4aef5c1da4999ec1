#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "tests/slowdown/timed_job.h"

namespace ncclspy::testing {

// A training job with tensor, pipeline (1F1B) and data parallelism. Ranks count through them in
// that order. Times are seconds.
struct TrainingPlan {
  enum Line : int {
    kForward = 10,  // Tensor parallelism's all-reduces.
    kBackward = 11,
    kReceiveForward = 20,
    kSendForward = 21,
    kReceiveBackward = 22,
    kSendBackward = 23,
    kGradients = 30,
    kLoss = 40,
    kEvaluation = 50,
    kCheckpoint = 60,
  };

  int tensor = 1;
  int stages = 1;
  int replicas = 4;
  int ranks_per_host = 8;
  int microbatches = 1;
  int steps = 60;
  double work = 0.1;  // Of one rank on one microbatch.
  double transfer = 0.0005;

  bool has_optimizer = true;
  // Otherwise it waits for each call. With this it waits once a step, and is never the bottleneck.
  bool host_runs_ahead = false;
  int checkpoint_every = 0;  // Rank 0 writes, for five steps' time.
  int checkpoint_calls = 0;  // With none, the others wait for it in the next step.
  int evaluate_every = 0;    // With uneven shares of the data.

  // Each multiplies its time.
  std::function<double(int rank, int step)> work_factor = [](int, int) { return 1.0; };
  std::function<double(const std::string& group, int step)> transfer_factor =
      [](const std::string&, int) { return 1.0; };

  int ranks() const { return tensor * stages * replicas; }
  int StageOf(int rank) const { return rank / tensor % stages; }
};

struct TrainedJob {
  TimedJob job;
  double seconds = 0;
};
TrainedJob Train(const TrainingPlan& plan);

// A job of some shape whose ranks differ only as healthy ones do: by up to 1.5% from the mean for
// good, by 2% from step to step, by rare hiccups, and in warm-up, checkpoints and evaluation.
TrainingPlan OrdinaryPlan(uint64_t seed);

}  // namespace ncclspy::testing
