#include "collector/operate/run/incident_tracker.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

namespace ncclspy {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr Nanos kTrackerTick = kSecond / 2;
constexpr uint64_t kCheckpointSite = 11, kLoaderSite = 22;

// Two ranks in made-up time, with a watcher that does what the tracker asks.
class TrackedJob {
 public:
  explicit TrackedJob(std::optional<Nanos> kill_after = std::nullopt)
      : tracker_(10 * kSecond, kill_after) {}

  void Move(double seconds) { Pass(seconds, {true, true}, std::nullopt); }
  void Idle(double seconds) { Pass(seconds, {false, false}, std::nullopt); }
  // Rank 1 waits for rank 0.
  void Wait(double seconds, uint64_t site) { Pass(seconds, {false, false}, site); }
  void WaitForBusyRank(double seconds, uint64_t site) { Pass(seconds, {true, false}, site); }

  IncidentTracker& tracker() { return tracker_; }
  Nanos now() const { return now_; }

  std::vector<Pulse> pulses = {{"rank0"}, {"rank1"}};
  std::optional<Assessment> lasting_fault;
  std::vector<Notice> notices;
  std::vector<double> notice_times;
  std::optional<double> killed_at;
  int looks = 0;

 private:
  Assessment AssessWait(std::optional<uint64_t> site) const {
    if (lasting_fault || !site) return lasting_fault.value_or(Assessment{});
    const auto& learned = tracker_.options().patience_at_site;
    const Nanos waited = now_ - last_call_;
    const bool fault = waited >= (learned.contains(*site) ? learned.at(*site) : 10 * kSecond);
    return {fault, fault ? std::vector{0} : std::vector<int>{}, waited, *site};
  }

  void Pass(double seconds, std::pair<bool, bool> moves, std::optional<uint64_t> site) {
    for (const Nanos end = now_ + FromSeconds(seconds); now_ < end;) {
      now_ += kTrackerTick;
      pulses[0].calls += moves.first ? 1 : 0;
      pulses[1].calls += moves.second ? 1 : 0;
      if (moves.second) last_call_ = now_;
      tracker_.Observe(now_, pulses);
      const Look look = tracker_.Due(now_);
      looks += look != Look::kNone ? 1 : 0;
      if (look == Look::kGlance) tracker_.RecordGlance(now_, AssessWait(site));
      if (look != Look::kFull) continue;
      const Decision decision = tracker_.Decide(now_, AssessWait(site));
      tracker_.RecordLook(now_, decision.standing);
      if (decision.standing.kill && !killed_at) killed_at = ToSeconds(now_);
      if (decision.notice == Notice::kNone) continue;
      notices.push_back(decision.notice);
      notice_times.push_back(ToSeconds(now_));
    }
  }

  IncidentTracker tracker_;
  Nanos now_ = 0;
  Nanos last_call_ = 0;
};

TEST(IncidentTracker, NeverLooksAtAMovingJob) {
  TrackedJob job;
  job.Move(3600);
  EXPECT_EQ(job.looks, 0);
}

TEST(IncidentTracker, TellsOfAHangOnceAndOnTime) {
  TrackedJob job;
  job.Move(100);
  job.Wait(3600, kLoaderSite);
  EXPECT_THAT(job.notices, ElementsAre(Notice::kVerdict));
  EXPECT_THAT(job.notice_times, ElementsAre(110));
  EXPECT_FALSE(job.killed_at);
}

TEST(IncidentTracker, LooksAtAnIdleServerEverMoreRarely) {
  TrackedJob job;
  job.Move(1);
  job.Idle(3600);
  EXPECT_THAT(job.notices, IsEmpty());
  EXPECT_LT(job.looks, 25);
}

TEST(IncidentTracker, EqualPausesEarnOneNotice) {
  TrackedJob job;
  for (int pause = 0; pause < 5; ++pause) {
    job.Move(20);
    job.Wait(45, kCheckpointSite);
  }
  job.Move(20);
  EXPECT_THAT(job.notices, ElementsAre(Notice::kVerdict, Notice::kRecovery));
}

TEST(IncidentTracker, PausesThatGrowSlowlyEarnNoNotice) {
  std::mt19937 random(1);
  TrackedJob job;
  for (double longest = 7; longest < 600;) {
    job.Move(1 + random() % 30);
    const double pause = longest * (0.7 + static_cast<double>(random() % 100) / 150);
    job.Wait(longest == 7 ? 7 : pause, kCheckpointSite);
    longest = longest == 7 ? 6.5 : std::max(longest, pause);
  }
  EXPECT_THAT(job.notices, IsEmpty());
}

TEST(IncidentTracker, PatienceIsForOneSiteAndRunsOut) {
  TrackedJob job;
  job.Move(10);
  job.Wait(30, kCheckpointSite);
  job.Move(10);
  job.Wait(20, kLoaderSite);  // From 50.
  job.Move(10);
  job.Wait(500, kCheckpointSite);  // From 80.
  EXPECT_THAT(job.notice_times, ElementsAre(20, 40.5, 60, 70.5, 141));
}

TEST(IncidentTracker, ARankThatMovesElsewhereDoesNotEndTheWait) {
  TrackedJob job;
  job.Move(10);
  for (int burst = 0; burst < 10; ++burst) {
    job.Wait(7, kLoaderSite);
    job.WaitForBusyRank(1, kLoaderSite);
  }
  EXPECT_THAT(job.notice_times, ElementsAre(20));
  EXPECT_THAT(job.tracker().options().patience_at_site, IsEmpty());
}

TEST(IncidentTracker, KillsOnlyAfterTheVerdictHasStood) {
  TrackedJob job(60 * kSecond);
  job.Move(10);
  job.Wait(69, kCheckpointSite);
  job.Move(1);
  EXPECT_FALSE(job.killed_at);
  job.Wait(200, kLoaderSite);  // From 80.
  EXPECT_EQ(job.killed_at, 150);
}

TEST(IncidentTracker, TellsOfAnotherKindOfFaultBeforeKillingForIt) {
  TrackedJob job(60 * kSecond);
  job.lasting_fault = {.fault = true, .kind = Kind::kInit};
  job.Idle(20);
  job.lasting_fault->kind = Kind::kStalled;
  job.Idle(200);
  ASSERT_THAT(job.notices, ElementsAre(Notice::kVerdict, Notice::kVerdict));
  EXPECT_EQ(job.killed_at, job.notice_times.back());
}

TEST(IncidentTracker, NeverKillsAJobThatMoves) {
  TrackedJob job(5 * kSecond);
  job.lasting_fault = {.fault = true, .culprits = {1}};
  job.tracker().Suspect(0);
  job.Move(600);
  job.Idle(12);
  job.Move(600);
  EXPECT_THAT(job.notices, ElementsAre(Notice::kVerdict));
  EXPECT_FALSE(job.killed_at);
}

TEST(IncidentTracker, LooksSoonAfterADeath) {
  TrackedJob job;
  job.Move(10);
  job.pulses[0].alive = false;
  job.pulses[0].failed = true;
  job.lasting_fault = {.fault = true, .culprits = {0}};
  job.Idle(100);
  EXPECT_THAT(job.notice_times, ElementsAre(11.5));
}

TEST(IncidentTracker, TellsAgainOnlyToNameOtherCulprits) {
  IncidentTracker tracker(kSecond, std::nullopt);
  const auto notice_for = [&](const Assessment& assessment) {
    const Decision decision = tracker.Decide(0, assessment);
    tracker.RecordLook(0, decision.standing);
    return decision.notice;
  };
  EXPECT_EQ(notice_for({.fault = true}), Notice::kVerdict);
  EXPECT_EQ(notice_for({.fault = true, .culprits = {3}}), Notice::kVerdict);
  EXPECT_EQ(notice_for({.fault = true, .culprits = {3}}), Notice::kNone);
  EXPECT_EQ(notice_for({.fault = true}), Notice::kNone);
  EXPECT_EQ(notice_for({}), Notice::kNone) << "nothing has moved, so it has not recovered";
  EXPECT_EQ(tracker.Decide(0, {}, /*ended_well=*/true).notice, Notice::kRecovery);
}

TEST(IncidentTracker, ASuspendedJobIsNotStuck) {
  IncidentTracker tracker(10 * kSecond, 0);
  tracker.Observe(0, {{"rank0"}});
  tracker.ForgetSilence(3600 * kSecond);
  EXPECT_EQ(tracker.Due(3601 * kSecond), Look::kNone);
  EXPECT_EQ(tracker.Due(3610 * kSecond), Look::kFull);
}

}  // namespace
}  // namespace ncclspy
