#include <gmock/gmock.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "collector/analysis/explain/corroborate.h"
#include "collector/analysis/explain/suspect_hosts.h"
#include "tests/collector/analysis/job_script.h"

namespace ncclspy {
namespace {

using Hosts = std::vector<std::string>;

// Two ranks on each of three hosts, which have the same PCI addresses.
class HostsTest : public ::testing::Test {
 protected:
  HostsTest() {
    for (const int rank : job_.everyone) {
      job_.at(rank).memberships[0].gpu = {.uuid = absl::StrCat("GPU-", rank),
                                          .pci_address = absl::StrCat("0000:", rank % 2, "B:00.0")};
    }
    job_.Train(5);
  }

  void Report(const char* host, Code code, const std::string& text,
              Severity severity = Severity::kWarning) {
    job_.evidence.events.push_back(
        {.code = code, .severity = severity, .text = text, .host = host});
  }
  void ReportXid(const char* host, const char* bus, int number) {
    Report(host, Code::kGpuXid, absl::StrCat("NVRM: Xid (PCI:0000:", bus, ":00): ", number, ", x"));
  }
  void FailInNccl(const Ranks& ranks, const std::string& text = "") {
    for (const int rank : ranks)
      job_.at(rank).errors.push_back({.time = job_.now, .result = 2, .text = text});
    job_.Wait(20);
  }
  Diagnosis Judge() const { return JobScript::DiagnosisOf(job_.Sample()); }

  // What the passes add to a stalled verdict with these suspects.
  std::string QuoteFor(const Ranks& suspects, Kind kind = Kind::kStalled) const {
    const Job job = JoinJobs(job_.Sample()).at(0);
    Verdict verdict{.kind = kind, .suspects = suspects};
    Corroborate(job, SuspectHosts(job, verdict), verdict);
    EXPECT_LE(verdict.reasons.size(), 1);
    return absl::StrJoin(verdict.reasons, "");
  }

  JobScript job_{6, 2};
};

TEST_F(HostsTest, SuspectsAndCulpritsBothGiveTheirHosts) {
  const Job job = JoinJobs(job_.Sample()).at(0);
  EXPECT_EQ(SuspectHosts(job, {.kind = Kind::kStalled, .suspects = {1, 2, 3}}),
            (Hosts{"host0", "host1"}));
  EXPECT_EQ(SuspectHosts(job, {.kind = Kind::kStalled, .culprits = {5}, .suspects = {0}}),
            (Hosts{"host0", "host2"}));
}

TEST_F(HostsTest, DeviceReportsAloneConvictNobody) {
  const auto expect_no_change = [&](Kind kind, const Ranks& culprits, const Hosts& hosts) {
    job_.evidence.events.clear();
    const Verdict without = Judge().verdict;
    ReportXid("host1", "1b", 79);
    for (const Code code : {Code::kGpuLost, Code::kGpuEcc, Code::kGpuNeedsReset, Code::kIbPortDown,
                            Code::kIbErrorsRose, Code::kDriverTimeout, Code::kNvswitchXid})
      Report("host1", code, "GPU-3");
    const Diagnosis with = Judge();
    ExpectVerdict(with.verdict, kind, culprits);
    EXPECT_EQ(std::tie(with.verdict.confidence, with.verdict.code, with.verdict.reasons),
              std::tie(without.confidence, without.code, without.reasons));
    EXPECT_EQ(with.suspect_hosts, hosts);
    EXPECT_EQ(std::ranges::count(with.findings, Severity::kError, &Finding::severity),
              IsFault(kind));
  };
  expect_no_change(Kind::kHealthy, {}, {});
  job_.at(0).calls.Edit().back().progress = Progress::kStarted;
  job_.Wait(60);
  expect_no_change(Kind::kStalled, {}, {});
  job_.at(0).calls.Edit().back().progress = Progress::kDone;
  job_.Kill({0});
  job_.AllReduce({1, 2, 3, 4, 5}, 10, 1000);
  job_.Wait(60);
  expect_no_change(Kind::kCrashed, {0}, {"host0"});
}

TEST_F(HostsTest, OnlyASuspectHostsReportsAreQuotedWithTheRankOnThatGpu) {
  ReportXid("host1", "1b", 79);
  EXPECT_EQ(QuoteFor({1, 2}),
            "Also, on host1, for the GPU of rank 3, the driver logged a fault of the device: "
            "\"NVRM: Xid (PCI:0000:1b:00): 79, x\".");
  EXPECT_EQ(QuoteFor({1, 4}), "");
  EXPECT_EQ(QuoteFor({3}, Kind::kMismatch), "");
  EXPECT_THAT(Judge().findings,
              ::testing::ElementsAre(::testing::Field(&Finding::ranks, Ranks{3})));
}

TEST_F(HostsTest, AnotherJobsGpuAndHarmlessReportsAreNotQuoted) {
  ReportXid("host1", "7b", 79);
  Report("host1", Code::kGpuLost, "NVML says that GPU-9 is lost");
  Report("host1", Code::kIbErrorsRose, "counters are full", Severity::kInfo);
  EXPECT_EQ(QuoteFor({2, 3}), "");
  FailInNccl({2});
  EXPECT_EQ(Judge().suspect_hosts, Hosts{});
}

TEST_F(HostsTest, ABrokenDeviceIsQuotedFirstAndTheRestAreCounted) {
  for (const char* text : {"a", "b", "c"}) Report("host0", Code::kIbErrorsRose, text);
  Report("host1", Code::kIbPortDown, "a port is DOWN");
  EXPECT_EQ(QuoteFor({1, 2}), "Also, on host1, a port is DOWN; on host0, a; and 2 more warnings.");
}

TEST_F(HostsTest, AnErrorInNcclIsLaidToTheHostWithABrokenGpu) {
  FailInNccl({0});
  ReportXid("host0", "0b", 31);
  Report("host0", Code::kGpuEccHistory, "GPU-0 has had errors");
  Report("host2", Code::kIbPortDown, "a port is DOWN");
  Report("host2", Code::kDriverTimeout, "no answer");
  ExpectVerdict(Judge().verdict, Kind::kEnvironment, {});
  EXPECT_EQ(Judge().suspect_hosts, Hosts{});
  Report("host1", Code::kGpuLost, "NVML says that GPU-2 is lost");
  ExpectVerdict(Judge().verdict, Kind::kEnvironment, {});
  EXPECT_EQ(Judge().suspect_hosts, Hosts{"host1"});
  EXPECT_THAT(Judge().verdict.reasons, ::testing::Contains(::testing::HasSubstr("GPU-2 is lost")));
  Report("host0", Code::kGpuLost, "NVML says that GPU-0 is lost");
  Report("host2", Code::kGpuLost, "NVML says that GPU-4 is lost");
  EXPECT_EQ(Judge().suspect_hosts, Hosts{});
}

TEST_F(HostsTest, APortThatIsDownDecidesBetweenTheEndsOfALink) {
  const auto from = [](const char* peer) {
    return absl::StrCat("NET/IB: Got completion from peer ", peer, "<7> with status=12 opcode=0");
  };
  FailInNccl({1}, from("10.0.0.2"));
  FailInNccl({2}, from("10.0.0.1"));
  Report("host2", Code::kIbPortDown, "a port is DOWN");
  EXPECT_EQ(Judge().suspect_hosts, (Hosts{"host0", "host1"}));
  Report("host1", Code::kIbPortDown, "a port is DOWN");
  EXPECT_EQ(Judge().suspect_hosts, Hosts{"host1"});
}

}  // namespace
}  // namespace ncclspy
