// Reading summaries and folding twins gives the report that reading and comparing everything gives.
#include <gmock/gmock.h>
#include <re2/re2.h>

#include <cstdlib>
#include <filesystem>
#include <map>

#include "absl/strings/str_cat.h"
#include "collector/analysis/diagnose.h"
#include "collector/base/files.h"
#include "collector/model/digests.h"
#include "collector/report/report.h"
#include "collector/sources/inputs.h"
#include "collector/sources/snapshot/snapshot.h"
#include "tests/bench/accuracy/judge.h"
#include "tests/collector/scale/all_to_all_job.h"
#include "tests/collector/scale/synthetic_job.h"

namespace ncclspy::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Gives digests under which no two sequences are twins. Collectives keep those of their sites, by
// which the search for a skipped call counts its votes.
Evidence WithoutTwins(Evidence evidence) {
  uint64_t serial = 0;
  for (Process& process : evidence.processes) {
    AddDigests(process);
    for (Membership& membership : process.memberships) {
      membership.collectives.digests.arguments = 0;
      membership.collectives.has_whole_histories = false;
      for (PeerTraffic& traffic : membership.peers) {
        for (Sequence* sequence : {&traffic.sends, &traffic.receives}) {
          sequence->digests = {.sites = ++serial};
          sequence->has_whole_histories = false;
        }
      }
    }
  }
  return evidence;
}

std::string JsonOf(Evidence evidence) {
  const std::vector<DiagnosedJob> jobs = DiagnoseJobs(std::move(evidence));
  return jobs.empty() ? "" : Report(jobs, {.format = Format::kJson, .all = true});
}

Evidence AllRanksOf(const auto& job, int ranks) {
  Evidence evidence;
  for (int rank = 0; rank < ranks; ++rank) evidence.processes.push_back(job.MakeProcess(rank));
  return evidence;
}

class Summaries : public ::testing::Test {
 protected:
  Summaries() { mkdtemp(folder_.data()); }
  ~Summaries() override { std::filesystem::remove_all(folder_); }

  // Saves a file per host, and reads them as those of a large job are read.
  Evidence FromDisk(const Evidence& evidence) {
    std::map<std::string, Evidence> by_host;
    for (const Process& process : evidence.processes)
      by_host[process.host].processes.push_back(process);
    std::vector<std::string> paths;
    for (const auto& [host, own] : by_host)
      EXPECT_TRUE(WriteOutput(paths.emplace_back(PathOf(host)), EncodeSnapshot(own)).ok());
    return ReadInputs(paths, {.large_from_bytes = 0, .leaves_detail_on_disk = true});
  }

  std::string PathOf(const std::string& host) const { return Path(folder_) / (host + ".ncclspy"); }

  std::string folder_ = ::testing::TempDir() + "ncclspy-XXXXXX";
};

// NCCLSPY_PROPERTY_JOBS asks for a longer run.
TEST_F(Summaries, GiveTheReportOfAFullReadForGeneratedJobs) {
  const char* wanted = std::getenv("NCCLSPY_PROPERTY_JOBS");
  const uint64_t jobs = wanted != nullptr ? std::stoull(wanted) : 400;
  uint64_t with_chunks = 0;
  for (uint64_t seed = 1; seed <= jobs; ++seed) {
    const Evidence whole = accuracy::Observe(accuracy::MakeTrial(seed));
    with_chunks += !whole.processes.empty() && whole.processes[0].calls.size() > CallList::kLatest;
    ASSERT_EQ(JsonOf(FromDisk(whole)), JsonOf(WithoutTwins(whole))) << "seed " << seed;
  }
  EXPECT_GT(with_chunks, jobs / 10);
}

TEST_F(Summaries, GiveTheReportOfAFullReadWhereHundredsOfRanksAreTwins) {
  using enum SyntheticJob::Fault;
  constexpr int kRanks = 320;
  for (const auto& [fault, kind] :
       {std::pair(kMissing, "missing"), std::pair(kMismatch, "mismatch"),
        std::pair(kStall, "stalled"), std::pair(kOldMismatch, "mismatch"),
        std::pair(kNone, "healthy")}) {
    const Evidence whole = AllRanksOf(SyntheticJob(kRanks, 8, 2, 400, 2, fault), kRanks);
    const std::string report = JsonOf(FromDisk(whole));
    EXPECT_THAT(report, ::testing::ContainsRegex(absl::StrCat("\"kind\": ?\"", kind, "\"")));
    // The timeline's times of calls that lie far back are those of 256 twins.
    const auto but_for_times = [&](std::string json) {
      if (fault == kOldMismatch) RE2::GlobalReplace(&json, R"("seconds":[-.0-9]+,"marked")", "");
      return json;
    };
    EXPECT_EQ(but_for_times(report), but_for_times(JsonOf(WithoutTwins(whole)))) << kind;
  }
}

TEST_F(Summaries, GiveTheReportOfAFullReadForAnAllToAll) {
  for (const auto fault : {AllToAllJob::Fault::kMissing, AllToAllJob::Fault::kStaleSizes}) {
    const AllToAllJob job(16, fault);
    const Evidence whole = AllRanksOf(job, 16);
    EXPECT_THAT(DiagnoseJobs(FromDisk(whole)).at(0).diagnosis.verdict.culprits,
                ElementsAre(job.culprit()));
    EXPECT_EQ(JsonOf(FromDisk(whole)), JsonOf(WithoutTwins(whole)));
  }
}

TEST_F(Summaries, ReportsLeaveMostHistoriesAndAllTimingPacked) {
  constexpr int kRanks = 320;
  const SyntheticJob job(kRanks, 8, 2, 400, 2, SyntheticJob::Fault::kMismatch);
  const std::vector<DiagnosedJob> jobs = DiagnoseJobs(FromDisk(AllRanksOf(job, kRanks)));
  EXPECT_THAT(jobs.at(0).diagnosis.verdict.culprits, ElementsAre(job.culprit()));
  for (const Format format : {Format::kText, Format::kJson, Format::kHtml, Format::kPerfetto})
    EXPECT_FALSE(Report(jobs, {.format = format}).empty());
  int unpacked = 0;
  for (const Process& process : jobs[0].job.processes) {
    EXPECT_TRUE(process.timing.is_packed());
    for (const Membership& membership : process.memberships) {
      const auto& histories = membership.collectives.histories;
      unpacked += !histories.is_unset() && !histories.is_packed();
    }
  }
  EXPECT_LE(unpacked, 4);
  EXPECT_EQ(jobs[0].job.processes[0].stacks.begin(), jobs[0].job.processes[99].stacks.begin());
}

TEST_F(Summaries, AFileThatIsReplacedMeanwhileIsAGapAndBlamesNobodyElse) {
  const SyntheticJob job(32, 8, 2, 400, 2);
  Evidence read = FromDisk(AllRanksOf(job, 32));
  ASSERT_TRUE(WriteOutput(PathOf("node1"), EncodeSnapshot(AllRanksOf(job, 8))).ok());
  const Evidence saved = DecodeSnapshots(EncodeSnapshot(read), "saved");
  EXPECT_THAT(saved.gaps, ElementsAre(HasSubstr("On node1, earlier calls could not be read")));
  const Diagnosis diagnosis = DiagnoseJobs(std::move(read)).at(0).diagnosis;
  EXPECT_THAT(diagnosis.verdict.culprits, ElementsAre(job.culprit()));
  EXPECT_THAT(diagnosis.gaps,
              Contains(HasSubstr("On ranks 8-15, earlier calls could not be read")));
}

TEST_F(Summaries, ALargeJobsSnapshotsOfFormat1ArePackedAsTheyAreRead) {
  const std::string path = "tests/collector/sources/format1/job.ncclspy";
  const Evidence packed = ReadInputs({path}, {.large_from_bytes = 0});
  EXPECT_TRUE(packed.processes.at(0).memberships.at(0).collectives.histories.is_packed());
  EXPECT_EQ(JsonOf(packed), JsonOf(ReadInputs({path})));
}

}  // namespace
}  // namespace ncclspy::testing
