#include "tests/bench/accuracy/random.h"
#include "tests/collector/analysis/job_script.h"
#include "tests/slowdown/training_plan.h"

namespace ncclspy::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

Diagnosis DiagnosisOfPlan(const TrainingPlan& plan, bool with_gpu_times = true) {
  return JobScript::DiagnosisOf(Train(plan).job.Record(with_gpu_times));
}

// Throws if there is none.
Slowdown SlowdownIn(const Diagnosis& diagnosis) { return diagnosis.slowdown.value(); }

std::string SummaryIn(const Diagnosis& diagnosis) {
  return diagnosis.slowdown ? diagnosis.slowdown->summary : "";
}

TrainingPlan Slowed(TrainingPlan plan, const Ranks& ranks, double factor, int from = 1,
                    int to = INT32_MAX) {
  plan.work_factor = [=, usual = plan.work_factor](int rank, int step) {
    const bool is_slow = std::ranges::count(ranks, rank) != 0 && step >= from && step <= to;
    return usual(rank, step) * (is_slow ? factor : 1);
  };
  return plan;
}

double TrueLoss(const TrainingPlan& healthy, const TrainingPlan& slow) {
  return 1 - Train(healthy).seconds / Train(slow).seconds;
}

void ExpectSlowdown(const Diagnosis& diagnosis, Slowdown::Pattern pattern, const Ranks& ranks,
                    double lost) {
  ASSERT_TRUE(diagnosis.slowdown) << ::testing::PrintToString(ranks);
  const Slowdown slowdown = SlowdownIn(diagnosis);
  SCOPED_TRACE(slowdown.summary);
  EXPECT_STREQ(Name(slowdown.pattern), Name(pattern));
  EXPECT_EQ(slowdown.ranks, ranks);
  EXPECT_NEAR(slowdown.lost_fraction, lost, 0.05);
  ExpectVerdict(diagnosis.verdict, Kind::kHealthy, {});
  ASSERT_EQ(diagnosis.findings.size(), 1);
  EXPECT_EQ(diagnosis.findings[0].severity, Severity::kWarning);
}

TEST(SlowdownTest, ASlowRankIsToldWithItsLinesAndItsCost) {
  const Slowdown slowdown = SlowdownIn(DiagnosisOfPlan(Slowed({.replicas = 8}, {5}, 1.3), false));
  EXPECT_EQ(slowdown.summary,
            "Rank 5 spends 130 ms a step between one call at train.py:30 and the next where the "
            "others spend 100 ms; the job would be 23% faster.");
  EXPECT_THAT(slowdown.reasons.back(), HasSubstr("Hosts run ahead"));
  EXPECT_EQ(slowdown.since_step, std::nullopt);
}

TEST(SlowdownTest, RanksOnHostsOfTheirOwnAreComparedWithOrWithoutPyTorch) {
  for (const bool has_optimizer : {true, false}) {
    for (const bool with_gpu_times : {true, false}) {
      const TrainingPlan plan = {
          .replicas = 2, .ranks_per_host = 1, .has_optimizer = has_optimizer};
      ExpectSlowdown(DiagnosisOfPlan(Slowed(plan, {1}, 1.1), with_gpu_times), Slowdown::kSlowRank,
                     {1}, 0.09);
    }
  }
}

TEST(SlowdownTest, AFewLongWaitsDoNotHideTheOnlyRankThatWorks) {
  TrainingPlan plan = Slowed({.work = 0.0001}, {2}, 600);
  plan.transfer_factor = [](const std::string&, int step) { return step % 10 == 0 ? 40 : 1; };
  EXPECT_EQ(SlowdownIn(DiagnosisOfPlan(plan, false)).ranks, Ranks{2});
}

TEST(SlowdownTest, AHostIsNamedIfAllItsRanksAreSlow) {
  const TrainingPlan plan = {.replicas = 8, .ranks_per_host = 4};
  const Diagnosis diagnosis = DiagnosisOfPlan(Slowed(plan, {4, 5, 6, 7}, 1.25));
  ExpectSlowdown(diagnosis, Slowdown::kSlowRank, {4, 5, 6, 7}, 0.2);
  EXPECT_EQ(SlowdownIn(diagnosis).hosts, std::vector<std::string>{"host1"});
  EXPECT_THAT(diagnosis.suspect_hosts, IsEmpty()) << "those get drained";
  EXPECT_THAT(SlowdownIn(DiagnosisOfPlan(Slowed(plan, {4, 5, 6}, 1.25))).hosts, IsEmpty());
}

TEST(SlowdownTest, WaitsAreFollowedThroughOtherCommunicators) {
  const TrainingPlan plan = {
      .tensor = 2, .stages = 2, .replicas = 3, .microbatches = 8, .work = 0.02};
  const TrainingPlan slow = Slowed(plan, {7}, 1.5);
  ExpectSlowdown(DiagnosisOfPlan(slow), Slowdown::kSlowRank, {7}, TrueLoss(plan, slow));

  const Slowdown slowdown =
      SlowdownIn(DiagnosisOfPlan(Slowed({.tensor = 2, .replicas = 2}, {3}, 1.5)));
  EXPECT_THAT(slowdown.reasons, ::testing::Contains(HasSubstr("Rank 0 waits through other ranks")));
}

TEST(SlowdownTest, AHeavyStageIsNamedWithAllItsReplicas) {
  const TrainingPlan plan = {.stages = 4, .replicas = 2, .microbatches = 16, .work = 0.02};
  for (int stage = 0; stage < 4; ++stage) {
    for (const bool with_gpu_times : {true, false}) {
      const TrainingPlan slow = Slowed(plan, {stage, stage + 4}, 1.3);
      ExpectSlowdown(DiagnosisOfPlan(slow, with_gpu_times), Slowdown::kSlowStage,
                     {stage, stage + 4}, TrueLoss(plan, slow));
    }
  }
}

TEST(SlowdownTest, ASlowRankThatAHeavyStageHidesCostsNothing) {
  const TrainingPlan plan = {.stages = 3, .replicas = 3, .microbatches = 12, .work = 0.02};
  const Diagnosis diagnosis = DiagnosisOfPlan(Slowed(Slowed(plan, {2, 5, 8}, 1.8), {3}, 1.2));
  EXPECT_EQ(SlowdownIn(diagnosis).ranks, (Ranks{2, 5, 8}));
  EXPECT_EQ(diagnosis.findings.size(), 1);
}

TrainingPlan WithOneRankLateAtRandom(TrainingPlan plan, uint64_t seed) {
  plan.work_factor = [seed, ranks = plan.ranks()](int rank, int step) {
    return accuracy::Random(seed * 1000 + step).Between(0, ranks - 1) == rank ? 1.5 : 1;
  };
  return plan;
}

TEST(SlowdownTest, WorkThatMovesNamesNobody) {
  for (const bool with_gpu_times : {true, false}) {
    ExpectSlowdown(DiagnosisOfPlan(WithOneRankLateAtRandom({.replicas = 8}, 1), with_gpu_times),
                   Slowdown::kUnevenWork, {}, 0.33);
  }
}

TEST(SlowdownTest, ARunOfBadLuckNamesNeitherOfTwoRanks) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const Diagnosis diagnosis =
        DiagnosisOfPlan(WithOneRankLateAtRandom({.replicas = 2, .steps = 30}, seed), false);
    for (const Finding& finding : diagnosis.findings) EXPECT_THAT(finding.ranks, IsEmpty()) << seed;
  }
}

TEST(SlowdownTest, ARankThatStallsInMostStepsIsSlow) {
  const TrainingPlan plan = {.replicas = 2, .steps = 150};
  TrainingPlan stalling = plan;
  stalling.work_factor = [](int rank, int step) {
    return rank == 1 && accuracy::Random(step).Percent(65) ? 2 : 1;
  };
  const Slowdown slowdown = SlowdownIn(DiagnosisOfPlan(stalling, false));
  EXPECT_EQ(slowdown.ranks, Ranks{1});
  EXPECT_NEAR(slowdown.lost_fraction, TrueLoss(plan, stalling), 0.15);
}

TEST(SlowdownTest, AHostThatDriftsAheadWhileItsKernelsWaitLosesOnlyWhatItIsBlockedFor) {
  const auto diagnosis_with = [](double slowness) {
    TimedJob job(2);
    double host[2] = {};
    double ended = 0;
    for (int step = 1; step <= 200; ++step) {
      host[0] += 0.05 * slowness;
      host[1] += 0.05;
      const double previous = std::exchange(ended, host[0] + 1e-4);
      for (const int rank : {0, 1}) {
        job.Add(rank, {.line = 10,
                       .issued = host[rank],
                       .started = std::max(host[rank], previous),
                       .ended = ended});
        if (step % 20 == 0) job.Synchronize(rank, std::exchange(host[rank], ended), ended);
        job.StepOptimizer(rank, host[rank]);
      }
    }
    return JobScript::DiagnosisOf(job.Record(true));
  };
  EXPECT_EQ(SummaryIn(diagnosis_with(1.03)), "");
  ExpectSlowdown(diagnosis_with(1.3), Slowdown::kSlowRank, {0}, 0.23);
}

TEST(SlowdownTest, StepsOfTrainingThatALongerLoopHasFollowedAreNotJudged) {
  TimedJob job(2);
  double now = 0;
  for (int step = 1; step <= 200; ++step) {
    const bool is_training = step <= 25;
    const double ended = now + (is_training ? 0.2 : 0.1);
    for (const int rank : {0, 1}) {
      const double issued = rank == 1 ? ended - 1e-4 : now + 0.0999;
      job.Add(rank,
              {.line = is_training ? 10 : 20, .issued = issued, .started = issued, .ended = ended});
      job.Synchronize(rank, issued, ended);
      if (is_training) job.StepOptimizer(rank, ended);
    }
    now = ended;
  }
  EXPECT_EQ(SummaryIn(JobScript::DiagnosisOf(job.Record(false))), "");
}

TEST(SlowdownTest, ARingIsNoPipelineEvenIfItsRanksCallFromDifferentLines) {
  TimedJob job(4);
  for (int step = 0; step < 40; ++step) {
    const double ended = 0.15 * (step + 1);
    for (int rank = 0; rank < 4; ++rank) {
      const double issued = ended - (rank == 2 ? 1e-4 : 0.05);
      job.Add(rank, {10 + rank % 2, Op::kSend, "world", (rank + 1) % 4, 1, issued, issued, ended});
      job.Add(rank, {10 + rank % 2, Op::kRecv, "world", (rank + 3) % 4, 1, issued, issued, ended});
      job.Synchronize(rank, issued, ended);
    }
  }
  ExpectSlowdown(JobScript::DiagnosisOf(job.Record(false)), Slowdown::kSlowRank, {2}, 0.33);
}

TEST(SlowdownTest, StepsThatVaryOnAllRanksAlikeAreNotUneven) {
  TrainingPlan plan;
  plan.work_factor = [](int, int step) { return 1 + step % 3; };
  EXPECT_EQ(SummaryIn(DiagnosisOfPlan(plan)), "");
}

TEST(SlowdownTest, TheStepAtWhichItBeganIsFoundLongAfter) {
  const TrainingPlan plan = {.replicas = 2, .steps = 6000, .work = 0.05};
  const auto onset = [&](int from) {
    const Diagnosis diagnosis = DiagnosisOfPlan(Slowed(plan, {1}, 1.4, from), false);
    return static_cast<double>(SlowdownIn(diagnosis).since_step.value());
  };
  EXPECT_NEAR(onset(4000), 4000, 128);  // One window.
  EXPECT_EQ(onset(5880), 5880);
}

TEST(SlowdownTest, OneThatHasPassedIsNotReported) {
  for (const int last_slow_step : {20, 90}) {
    EXPECT_EQ(SummaryIn(DiagnosisOfPlan(Slowed({.steps = 100}, {0}, 2, 1, last_slow_step))), "");
  }
}

TEST(SlowdownTest, CheckpointsNeitherHideASlowRankNorMakeOne) {
  for (const int calls : {0, 1, 300}) {
    for (const bool has_optimizer : {true, false}) {
      const TrainingPlan plan = {
          .has_optimizer = has_optimizer, .checkpoint_every = 60, .checkpoint_calls = calls};
      EXPECT_EQ(SummaryIn(DiagnosisOfPlan(plan)), "") << calls;
    }
  }
  const TrainingPlan plan = {.checkpoint_every = 10};
  EXPECT_EQ(SlowdownIn(DiagnosisOfPlan(Slowed(plan, {2}, 1.5))).ranks, Ranks{2});
}

TEST(SlowdownTest, ASlowGpuShowsOnlyInGpuTimes) {
  const TrainingPlan plan = Slowed({.host_runs_ahead = true}, {1}, 1.3);
  ExpectSlowdown(DiagnosisOfPlan(plan, true), Slowdown::kSlowRank, {1}, 0.23);
  EXPECT_THAT(DiagnosisOfPlan(plan, false).findings, IsEmpty());
}

Diagnosis DiagnosisOfBoth(const TrainingPlan& of_hosts, const TrainingPlan& of_gpus) {
  Evidence evidence = Train(of_hosts).job.Record(false);
  const Evidence gpus = Train(of_gpus).job.Record(true);
  for (size_t i = 0; i < gpus.processes.size(); ++i)
    evidence.processes[i].timing.Edit().gpu = gpus.processes[i].timing->gpu;
  return JobScript::DiagnosisOf(evidence);
}

TEST(SlowdownTest, ALesserSlowdownOfTheHostsDoesNotHideASlowGpu) {
  const TrainingPlan slow_gpu = Slowed({.host_runs_ahead = true}, {1}, 3);
  for (const TrainingPlan& hosts : {Slowed({}, {1}, 1.1), WithOneRankLateAtRandom({}, 1)}) {
    const Slowdown slowdown = SlowdownIn(DiagnosisOfBoth(hosts, slow_gpu));
    EXPECT_EQ(slowdown.ranks, Ranks{1});
    EXPECT_NEAR(slowdown.lost_fraction, 0.66, 0.05);
  }
}

TEST(SlowdownTest, GpuTimesThatEndedLongAgoAreNotJudged) {
  const TrainingPlan early = Slowed({.steps = 50, .host_runs_ahead = true}, {1}, 2);
  EXPECT_EQ(SlowdownIn(DiagnosisOfBoth({.steps = 50}, early)).ranks, Ranks{1});
  EXPECT_EQ(SummaryIn(DiagnosisOfBoth({.steps = 600}, early)), "");
}

TEST(SlowdownTest, AHostThatIsSlowYetAheadOfItsGpuIsOnlyAGap) {
  TimedJob job(2);
  for (int step = 0; step < 40; ++step) {
    for (const int rank : {0, 1}) {
      const double issued = 0.2 * step + (rank == 1 ? 0.08 : 0.03);
      const double ended = 0.2 * (step + 1);
      job.Add(rank, {.line = 10, .issued = issued, .started = ended - 0.002, .ended = ended});
      job.Synchronize(rank, issued, ended);
    }
  }
  const Diagnosis by_host = JobScript::DiagnosisOf(job.Record(false));
  EXPECT_THAT(by_host.findings, IsEmpty());
  EXPECT_THAT(by_host, HasGap("Rank 1 spends 80 ms a step"));
  const Diagnosis by_gpu = JobScript::DiagnosisOf(job.Record(true));
  EXPECT_THAT(by_gpu.findings, IsEmpty());
  EXPECT_THAT(by_gpu, ::testing::Not(HasGap("spends")));
}

// A forward pass of 40 ms, and 30 buckets that are reduced while the backward pass of 60 goes on.
Diagnosis DiagnosisOfOverlappingDdp(double slowness) {
  TimedJob job(2);
  job.frameworks[10] = "/torch/autograd/graph.py";
  double began = 0;
  for (int step = 0; step < 60; ++step) {
    double ended = began;
    for (int bucket = 1; bucket <= 30; ++bucket) {
      const double work = 0.04 + 0.002 * bucket;
      const double previous = std::exchange(ended, began + work * slowness + 0.0002);
      for (const int rank : {0, 1}) {
        job.Add(rank, {.line = 10,
                       .issued = began + 1e-5 * bucket,
                       .started = std::max(previous, began + work * (rank == 1 ? slowness : 1)),
                       .ended = ended});
      }
    }
    for (const int rank : {0, 1}) {
      job.Synchronize(rank, began + 0.001, ended);
      job.StepOptimizer(rank, ended);
    }
    began = ended;
  }
  return JobScript::DiagnosisOf(job.Record(true));
}

TEST(SlowdownTest, OverlapDoesNotMultiplyASmallLag) {
  EXPECT_EQ(SummaryIn(DiagnosisOfOverlappingDdp(1.02)), "");
  const Slowdown slowdown = SlowdownIn(DiagnosisOfOverlappingDdp(1.3));
  EXPECT_EQ(slowdown.ranks, Ranks{1});
  EXPECT_TRUE(slowdown.is_minimum);
  EXPECT_LE(slowdown.lost_fraction, 0.23);
  EXPECT_THAT(slowdown.summary, HasSubstr("at least"));
}

TEST(SlowdownTest, ALinkIsSlowBesideEarlierSteps) {
  TrainingPlan plan = {.steps = 100, .transfer = 0.005};
  plan.transfer_factor = [](const std::string&, int step) { return step >= 30 ? 10 : 1; };
  const Diagnosis diagnosis = DiagnosisOfPlan(plan);
  ExpectSlowdown(diagnosis, Slowdown::kSlowLink, {}, 0.3);
  EXPECT_EQ(SlowdownIn(diagnosis).since_step, 30);
  plan.work = 0.001;
  plan.steps = 60;
  EXPECT_LE(SlowdownIn(DiagnosisOfPlan(plan)).lost_fraction, 1);
  EXPECT_EQ(SummaryIn(DiagnosisOfPlan(plan, false)), "") << "a host cannot tell it from its GPU";
}

TEST(SlowdownTest, OrBesideLikeCommunicators) {
  TrainingPlan plan = {.tensor = 4, .replicas = 2, .transfer = 0.005};
  plan.transfer_factor = [](const std::string& group, int) { return group == "dp2" ? 10 : 1; };
  const Diagnosis diagnosis = DiagnosisOfPlan(plan);
  ExpectSlowdown(diagnosis, Slowdown::kSlowLink, {}, 0.28);
  EXPECT_THAT(SummaryIn(diagnosis), HasSubstr("\"dp2\""));
}

TEST(SlowdownTest, MuchCommunicationIsNoSlowLink) {
  EXPECT_EQ(SummaryIn(DiagnosisOfPlan({.transfer = 0.2})), "");
}

TEST(SlowdownTest, ARankThatWaitsForAnUnseenOneIsNotNamed) {
  const TrainingPlan plan = Slowed({.ranks_per_host = 2}, {1}, 1.3);
  const auto first_host_of = [](const TrainingPlan& whole) {
    Evidence evidence = Train(whole).job.Record(true);
    evidence.processes.resize(2);
    return JobScript::DiagnosisOf(evidence);
  };
  EXPECT_EQ(SlowdownIn(first_host_of(plan)).ranks, Ranks{1});
  EXPECT_EQ(SummaryIn(first_host_of(Slowed(plan, {3}, 2))), "");
}

TEST(SlowdownTest, ARankThatWasSampledLongBeforeIsLeftOutWithAGap) {
  Evidence evidence = Train(Slowed({.steps = 600}, {1}, 1.3)).job.Record(false);
  evidence.processes[3] = Train({.steps = 50}).job.Record(false).processes[3];
  evidence.processes[3].memberships = evidence.processes[2].memberships;
  for (Membership& membership : evidence.processes[3].memberships) membership.rank = 3;
  const Diagnosis diagnosis = JobScript::DiagnosisOf(evidence);
  EXPECT_EQ(SlowdownIn(diagnosis).ranks, Ranks{1});
  EXPECT_THAT(diagnosis, HasGap("The speed of rank 3 was not compared"));
}

TEST(SlowdownTest, AThousandOrdinaryJobsHaveNone) {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    const Diagnosis diagnosis = DiagnosisOfPlan(OrdinaryPlan(seed), seed % 2 == 0);
    EXPECT_EQ(SummaryIn(diagnosis), "") << seed;
    EXPECT_THAT(diagnosis.findings, IsEmpty()) << seed;
    EXPECT_THAT(diagnosis.gaps, ::testing::Each(HasSubstr("no record or hash"))) << seed;
  }
}

TEST(SlowdownTest, InOrdinaryJobsARankThatIsSlowedIsFoundAndNoOther) {
  constexpr int kJobs = 200;
  int found = 0;
  for (uint64_t seed = 5000; seed < 5000 + kJobs; ++seed) {
    const TrainingPlan plan = OrdinaryPlan(seed);
    const int slow = static_cast<int>(seed % plan.ranks());
    const Diagnosis diagnosis = DiagnosisOfPlan(Slowed(plan, {slow}, 1.5));
    for (const Finding& finding : diagnosis.findings) EXPECT_EQ(finding.ranks, Ranks{slow}) << seed;
    found += diagnosis.slowdown.has_value();
  }
  RecordProperty("found", found);
  EXPECT_GE(found, 0.95 * kJobs);
}

}  // namespace
}  // namespace ncclspy::testing
