// The preload's timing code, at the limits of its tables.
#include <gmock/gmock.h>

#include <memory>

#include "interpose/timing/events.h"
#include "tests/collector/analysis/job_script.h"
#include "tests/slowdown/timed_job.h"

namespace ncclspy::testing {
namespace {

TEST(TimingTablesTest, AQueueThatWasOverrunSaysSoAndGoesOn) {
  using preload::TimingEvent;
  const auto queues = std::make_unique<preload::EventQueues>();
  constexpr uint64_t kPosted = preload::EventQueue::kCapacity + 3;
  preload::EventQueues::Writer writer;
  ASSERT_TRUE(queues->Open(writer));
  for (uint64_t time = 1; time <= kPosted; ++time)
    writer.queue->Post({.time = time}, writer.posted);
  std::vector<std::pair<uint64_t, TimingEvent::Kind>> taken;
  for (TimingEvent event; queues->Take(UINT64_MAX, &event);)
    taken.emplace_back(event.time, event.kind);
  EXPECT_THAT(taken, ::testing::ElementsAre(std::pair(kPosted - 2, TimingEvent::kEventsLost),
                                            std::pair(kPosted - 1, TimingEvent::kLaunch),
                                            std::pair(kPosted, TimingEvent::kLaunch)));
}

// Each step calls from `lines` lines, after `earlier_lines` were used once. Rank 1 is slow.
Diagnosis DiagnosisWithLines(int earlier_lines, int lines) {
  TimedJob job(2);
  double now = 0;
  const auto call = [&](int line, double work, double extra) {
    const double ended = now + work + extra + 1e-5;
    for (const int rank : {0, 1}) {
      const double issued = now + work + rank * extra;
      job.Add(rank, {.line = line, .issued = issued, .started = issued, .ended = ended});
      job.Synchronize(rank, issued, ended);
    }
    now = ended;
  };
  for (int line = 1000; line < 1000 + earlier_lines; ++line) call(line, 1e-5, 0);
  for (int step = 0; step < 60; ++step) {
    for (int line = 1; line < lines; ++line) call(line, 1e-5, 0);
    call(lines, 0.1, 0.05);
    for (const int rank : {0, 1}) job.StepOptimizer(rank, now);
  }
  return JobScript::DiagnosisOf(job.Record(false));
}

TEST(TimingTablesTest, LinesThatAreNoLongerUsedMakeWay) {
  EXPECT_THAT(DiagnosisWithLines(2000, 5).slowdown.value().summary,
              ::testing::HasSubstr("between train.py:4 and train.py:5"));
}

TEST(TimingTablesTest, WithTooManyLinesTheRankIsStillNamed) {
  const Diagnosis diagnosis = DiagnosisWithLines(0, 400);
  EXPECT_EQ(diagnosis.slowdown.value().ranks, Ranks{1});
  EXPECT_THAT(diagnosis, HasGap("Some lines of ranks 0-1 were not timed"));
}

}  // namespace
}  // namespace ncclspy::testing
