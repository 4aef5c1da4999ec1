#pragma once

#include "tests/collector/analysis/frames.h"
#include "tests/collector/analysis/job_script.h"

namespace ncclspy {

// A JobScript for a PyTorch job. A line's calls have the stack that was given to it.
class TrainingScript : public JobScript {
 public:
  static constexpr int kBackwardLine = 10;
  static constexpr int kLogLine = 20;

  explicit TrainingScript(int ranks) : JobScript(ranks) {
    stacks_of_lines[kBackwardLine] = GradientBucketFrom(kBackwardLine);
  }

  void BeginBackward(const Ranks& ranks) {
    now += kMillisecond;
    for (const int rank : ranks) {
      std::vector<BackwardPass>& passes = at(rank).training.Edit().passes;
      const BackwardPass last = passes.empty() ? BackwardPass{} : passes.back();
      passes.push_back({last.number + 1, last.steps_before + (last.stepped != 0), now});
    }
  }

  void Backward(const Ranks& ranks) {
    BeginBackward(ranks);
    AllReduce(ranks, kBackwardLine, 1000);
  }

  void OptimizerStep(const Ranks& ranks) {
    now += kMillisecond;
    for (const int rank : ranks) at(rank).training.Edit().passes.back().stepped = now;
  }

  void Steps(int count, int passes_per_step = 1) {
    for (int step = 0; step < count; ++step) {
      for (int pass = 1; pass < passes_per_step; ++pass) BeginBackward(everyone);
      Backward(everyone);
      OptimizerStep(everyone);
      AllReduce(everyone, kLogLine);
    }
  }

  // A call from `line`, through a framework's frames.
  void CallThrough(const Ranks& ranks, int line, std::vector<Frame> frames, uint64_t count = 7) {
    frames.insert(frames.begin(), Own(line));
    stacks_of_lines[line] = PythonStack(frames);
    AllReduce(ranks, line, count);
  }

  Verdict JudgeHang() {
    Wait(60);
    return Judge();
  }
};

inline auto HasReason(const std::string& words) {
  return ::testing::Field(&Verdict::reasons, ::testing::Contains(::testing::HasSubstr(words)));
}

}  // namespace ncclspy
