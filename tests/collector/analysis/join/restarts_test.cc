// Telling the attempts of a restarted job apart, and what was reported of each.
#include <gmock/gmock.h>

#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// Four ranks, which crashed after a few steps.
JobScript CrashedAttempt(int ranks_per_host) {
  JobScript job(4, ranks_per_host);
  job.Train(3);
  job.Kill({3});
  job.Wait(1);
  job.Kill({0, 1, 2});
  return job;
}

// The ranks start in the given order, and have no communicator yet. Only the host of rank 3 counts.
JobScript AttemptAfter(const JobScript& earlier, int ranks_per_host, const Ranks& order) {
  JobScript job(4, ranks_per_host);
  job.now = earlier.now + 2 * kSecond;
  for (const int rank : order) {
    Process& process = job.at(rank);
    process.started = job.now += 100 * kMillisecond;
    process.pid += 50;
    process.memberships.clear();
    if (process.host == job.at(3).host)
      process.launch.restart_count = process.launch.agent_restarts = 1;
  }
  return job;
}

void WaitToJoin(JobScript& job, int rank, const std::string& id) {
  Process& process = job.at(rank);
  process.memberships.push_back(
      {.id = id, .size = 4, .rank = rank, .state = CommState::kCreating, .created = job.now});
  process.calls.Edit().push_back(
      {.entered = job.now, .membership = 0, .op = Op::kInit, .outcome = Outcome::kInCall});
}

// The second host's calendar is `skew` ahead.
std::vector<Job> JoinAttempts(const JobScript& first, Evidence second, Nanos skew = 0) {
  second.Append(first.Sample());
  for (Process& process : second.processes)
    process.unix_offset = process.host == "host1" ? skew : 0;
  return JoinJobs(std::move(second));
}

Ranks PidsOf(const Job& job) {
  Ranks pids;
  for (const Process& process : job.processes) pids.push_back(process.pid);
  return pids;
}

TEST(Restarts, RanksWithTheOldIdBelongToTheNewAttemptAndNoneIsBlamed) {
  for (const int ranks_per_host : {4, 2, 1}) {
    for (const Ranks& stale : {Ranks{1}, {2, 3}, {1, 2, 3}}) {
      for (const Ranks& order : {Ranks{0, 1, 2, 3}, {3, 2, 1, 0}}) {
        for (const Nanos skew : {Nanos{0}, 300 * kSecond}) {
          SCOPED_TRACE(testing::PrintToString(std::tuple(ranks_per_host, stale, order, skew)));
          const JobScript first = CrashedAttempt(ranks_per_host);
          JobScript second = AttemptAfter(first, ranks_per_host, order);
          for (const int rank : order)
            WaitToJoin(second, rank, std::ranges::count(stale, rank) > 0 ? "world" : "new");
          second.Wait(60);
          const std::vector<Job> jobs = JoinAttempts(first, second.Sample(), skew);
          ASSERT_EQ(jobs.size(), 2U);
          EXPECT_THAT(PidsOf(jobs[0]), ElementsAre(150, 151, 152, 153));
          EXPECT_EQ(jobs[0].attempt, 1);
          const Verdict verdict = Diagnose(jobs[0], {}).verdict;
          ExpectVerdict(verdict, Kind::kInit, {});
          EXPECT_EQ(verdict.code, Code::kStaleUniqueId);
        }
      }
    }
  }
}

TEST(Restarts, AStaleIdJoinsNoAttemptWhileTheOtherHostHasNotCalledNccl) {
  const JobScript first = CrashedAttempt(2);
  JobScript second = AttemptAfter(first, 2, {2, 3});
  for (const int rank : {2, 3}) WaitToJoin(second, rank, "world");
  Evidence seen = second.Sample();
  seen.processes.erase(seen.processes.begin(), seen.processes.begin() + 2);
  const std::vector<Job> jobs = JoinAttempts(first, seen);
  ASSERT_EQ(jobs.size(), 2U);
  EXPECT_THAT(PidsOf(jobs[0]), ElementsAre(152, 153));
}

TEST(Restarts, AnIdIsStaleAlthoughItsReadersNeverUsedItBefore) {
  JobScript first(4, 2);
  first.evidence.processes.resize(2);
  for (const int rank : {0, 1}) first.at(rank).memberships[0].state = CommState::kCreating;
  first.Kill({0, 1});
  JobScript second = AttemptAfter(first, 2, {2, 3, 0, 1});
  for (const int rank : second.everyone) WaitToJoin(second, rank, rank < 2 ? "new" : "world");
  const std::vector<Job> jobs = JoinAttempts(first, second.Sample());
  ASSERT_EQ(jobs.size(), 2U);
  EXPECT_THAT(PidsOf(jobs[0]), ElementsAre(150, 151, 152, 153));
}

TEST(Restarts, HostsWithOnlyTheirOwnGroupsAreOneAttemptWhateverTheirCounts) {
  const JobScript first = CrashedAttempt(2);
  JobScript second = AttemptAfter(first, 2, {0, 1, 2, 3});
  second.Group("a", {0, 1});
  second.Group("b", {2, 3});
  const std::vector<Job> jobs = JoinAttempts(first, second.Sample());
  ASSERT_EQ(jobs.size(), 2U);
  EXPECT_THAT(PidsOf(jobs[0]), ElementsAre(150, 151, 152, 153));
}

TEST(Restarts, RanksThatWereStoppedAreNotTakenForTheNextAttemptsDead) {
  JobScript first(4, 2);
  first.evidence.processes.resize(2);  // The other host failed before it called NCCL.
  first.Kill({0, 1});
  JobScript second = AttemptAfter(first, 2, {2, 3});
  for (const int rank : {2, 3}) WaitToJoin(second, rank, "new");
  Evidence seen = second.Sample();
  seen.processes.erase(seen.processes.begin(), seen.processes.begin() + 2);
  EXPECT_EQ(JoinAttempts(first, seen).size(), 2U);
}

TEST(Restarts, AnEventStaysWithItsOwnAttemptUnlessItIsFromAWholeLog) {
  JobScript first = CrashedAttempt(4);
  JobScript second = AttemptAfter(first, 4, {0, 1, 2, 3});
  second.Group("new", second.everyone);
  second.evidence.events = {
      {.text = "first", .job_of_process = KeyOf(first.at(0)), .covers_earlier_attempts = false},
      {.text = "second", .job_of_process = KeyOf(second.at(1)), .covers_earlier_attempts = false},
      {.text = "of a job that was left out", .job_of_process = 2},
      {.text = "log"}};
  second.evidence.gaps = {"first"};
  second.evidence.processes_by_gap["first"] = {KeyOf(first.at(2))};
  const std::vector<Job> jobs = JoinAttempts(first, second.Sample());
  const auto says = [](const char* text) { return testing::Field(&Event::text, text); };
  EXPECT_THAT(jobs.at(0).events, testing::UnorderedElementsAre(says("second"), says("log")));
  EXPECT_THAT(jobs.at(1).events, testing::UnorderedElementsAre(says("first"), says("log")));
  EXPECT_THAT(jobs[0].gaps, IsEmpty());
  EXPECT_THAT(jobs[1].gaps, ElementsAre("first"));
}

}  // namespace
}  // namespace ncclspy
