#include "tests/collector/analysis/frames.h"
#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

struct Pipeline {
  std::vector<int> microbatches;
  bool runs_ahead = false;  // The hosts issue calls without waiting for their GPUs.
  bool is_librarys = true;
};

// GPipe's schedule, with transfers that are too large to buffer, and an all-reduce after each step.
Verdict JudgePipeline(const Pipeline& pipeline) {
  struct Action {
    Op op;
    int peer;
    int line;
  };
  const int stages = static_cast<int>(pipeline.microbatches.size());
  JobScript job(stages);
  for (int line = 1; line <= 4 && pipeline.is_librarys; ++line) {
    const std::string file = "torch/distributed/pipelining/schedules.py";
    job.stacks_of_lines[line] =
        PythonStack({Own(50), Installed(file, "step", line), Installed(file, "_batch_p2p")});
  }
  std::vector<std::vector<Action>> programs(stages);
  for (int s = 0; s < stages; ++s) {
    for (int step = 0; step < 2; ++step) {
      for (const int way : {1, -1}) {
        for (int i = 0; i < pipeline.microbatches[s]; ++i) {
          if (s - way >= 0 && s - way < stages)
            programs[s].push_back({Op::kRecv, s - way, 2 - way});
          if (s + way >= 0 && s + way < stages)
            programs[s].push_back({Op::kSend, s + way, 3 - way});
        }
      }
      programs[s].push_back({Op::kAllReduce, -1, 60});
    }
  }
  std::vector<size_t> done(stages);
  for (int round = 0; round < 1000; ++round) {
    const int s = round % stages;
    const Action& own = programs[s][done[s]];
    if (own.op != Op::kSend) continue;
    const Action& theirs = programs[own.peer][done[own.peer]];
    if (theirs.op != Op::kRecv || theirs.peer != s) continue;
    ++done[own.peer];
    ++done[s];
  }
  for (int s = 0; s < stages; ++s) {
    for (size_t i = 0; i < (pipeline.runs_ahead ? programs[s].size() : done[s] + 1); ++i) {
      const Action& action = programs[s][i];
      job.Wait(0.001);
      action.peer < 0 ? job.AllReduce({s}, action.line)
                      : job.Transfer(s, action.op, action.peer, action.line, 1 << 30);
    }
  }
  job.Wait(60);
  return job.Judge();
}

TEST(StageCounts, TheOddStageIsNamedWhereverItIsAndWhicheverWayItDiffers) {
  for (const bool runs_ahead : {false, true}) {
    for (int stages = 3; stages <= 6; ++stages) {
      for (int odd = 0; odd < stages; ++odd) {
        for (const int count : {3, 7, 9, 16}) {
          Pipeline pipeline{std::vector(stages, 8), runs_ahead};
          pipeline.microbatches[odd] = count;
          SCOPED_TRACE(testing::PrintToString(std::pair(pipeline.microbatches, runs_ahead)));
          const Verdict verdict = JudgePipeline(pipeline);
          EXPECT_EQ(verdict.culprits, Ranks{odd}) << verdict.summary;
          EXPECT_EQ(verdict.advice, "pipeline_stages_differ") << verdict.summary;
        }
      }
    }
  }
}

TEST(StageCounts, DecideNothingBetweenEqualHalvesOrInTheUsersOwnSchedule) {
  for (const Pipeline& pipeline : {Pipeline{{4, 6}}, Pipeline{{4, 4, 6, 6}}, Pipeline{{6, 6, 4, 4}},
                                   Pipeline{.microbatches = {4, 6, 4}, .is_librarys = false}}) {
    EXPECT_NE(JudgePipeline(pipeline).tie_breaker, "stage_count");
  }
}

}  // namespace
}  // namespace ncclspy
