#include <gmock/gmock.h>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "collector/sources/flight_recorder/document.h"
#include "collector/sources/flight_recorder/merge.h"
#include "collector/sources/normalise.h"
#include "collector/sources/pools.h"

namespace ncclspy::testing {
namespace {

using flight_recorder::Dump;
using ::testing::HasSubstr;
using namespace std::string_literals;

struct TraceEntry {
  int record;
  std::string name;
  int collective;
  int p2p = 0;
  int op_id = collective + p2p;
  std::string state = "scheduled";
  std::string inputs = "[[2, 3]]";
  std::string outputs = "[[2, 3]]";
};

// A dump of a two-rank job with the default group, whose entries these are, and an idle group 7.
Dump TraceOf(int rank, int enqueued, int completed, const std::vector<TraceEntry>& entries) {
  const std::string list = absl::StrJoin(entries, ",", [](std::string* out, const TraceEntry& e) {
    absl::StrAppendFormat(out, R"({"record_id": %d, "profiling_name": "%s", "pg_id": 0,
        "process_group": ["0", "default_pg"], "collective_seq_id": %d, "p2p_seq_id": %d,
        "op_id": %d, "state": "%s", "input_sizes": %s, "output_sizes": %s,
        "input_dtypes": ["Half"], "output_dtypes": ["Half"]})",
                          e.record, e.name, e.collective, e.p2p, e.op_id, e.state, e.inputs,
                          e.outputs);
  });
  const std::string text = absl::StrFormat(R"({"version": "2.10", "entries": [%s],
      "pg_config": {"0": {"ranks": "[0, 1]"}, "7": {"desc": "PIPE", "ranks": "[0, 1]"}},
      "pg_status": {"0": {"last_enqueued_collective": "%d", "last_completed_collective": "%d"},
                    "3": {"last_enqueued_collective": "%d"}}})",
                                           list, enqueued, completed, 50 + rank);
  static Pools pools;
  return flight_recorder::ParseDump(text, "trace_" + std::to_string(rank), pools);
}

std::vector<Process> MergedRanks(std::vector<Dump> dumps) {
  return flight_recorder::MergeDumps(std::move(dumps)).processes;
}

std::string DumpProblem(const std::string& bytes, const std::string& path = "trace_0") {
  try {
    Pools pools;
    return "rank " + std::to_string(flight_recorder::ParseDump(bytes, path, pools).rank);
  } catch (const BadInput& problem) {
    return problem.what();
  }
}

TEST(FlightRecorder, CountersSpeakForARankWithoutEntries) {
  const auto ranks =
      MergedRanks({TraceOf(0, 41, 40, {{90, "nccl:all_reduce", 41}}), TraceOf(1, 40, 40, {})});
  EXPECT_EQ(Describe(ranks[0].calls[0]), "AllReduce 6 x float16");
  EXPECT_EQ(ranks[0].memberships[0].collectives, (Sequence{.issued = 41, .completed = 40}));
  EXPECT_EQ(ranks[1].memberships[0].collectives, (Sequence{.issued = 40, .completed = 40}));
  EXPECT_EQ(ranks[1].launch.torch, (RankClaim{1, 2}));
}

TEST(FlightRecorder, WholeNumbersMayHaveAPoint) {
  const TraceEntry entry{.record = 0,
                         .name = "nccl:all_reduce",
                         .collective = 1,
                         .inputs = "[[2.0, 3.0]]",
                         .outputs = "[[2.0, 3.0]]"};
  EXPECT_EQ(Describe(MergedRanks({TraceOf(0, 1, 0, {entry})})[0].calls[0]),
            "AllReduce 6 x float16");
}

TEST(FlightRecorder, TheHooksCountersStartAtZero) {
  const auto ranks =
      MergedRanks({TraceOf(0, 40, 39, {{90, "nccl2:barrier", 41, 0, 40}}), TraceOf(1, 39, 39, {})});
  EXPECT_EQ(Describe(ranks[0].calls[0]), "AllReduce 1");
  EXPECT_EQ(ranks[0].memberships[0].collectives, (Sequence{.issued = 41, .completed = 40}));
  EXPECT_EQ(ranks[1].memberships[0].collectives, (Sequence{.issued = 40, .completed = 40}));
}

TEST(FlightRecorder, CountersThatMayCountSendsAreNotTrusted) {
  const auto ranks = MergedRanks(
      {TraceOf(0, 900, 899, {{990, "nccl:recv 0<-1", 4, 900}}), TraceOf(1, 899, 899, {})});
  EXPECT_EQ(ranks[0].memberships[0].collectives, (Sequence{.issued = 4}));
  EXPECT_EQ(ranks[1].memberships[0].collectives, (Sequence{.issued_is_minimum = true}));
  EXPECT_EQ(ranks[1].memberships[1].collectives, (Sequence{.issued_is_minimum = true}));
  EXPECT_EQ(ranks[0].calls[0].index, 0);
  EXPECT_EQ(ranks[0].calls[0].peer, 1);
  EXPECT_TRUE(ranks[0].memberships[0].peers_incomplete);
}

TEST(FlightRecorder, PairsAreCountedOnlyWhenNoRingHasWrapped) {
  const Dump sender =
      TraceOf(0, 2, 1, {{0, "nccl:send 0->1", 0, 1, 1, "completed"}, {1, "nccl:send 0->1", 0, 2}});
  auto ranks =
      MergedRanks({sender, TraceOf(1, 1, 1, {{0, "nccl:recv 1<-0", 0, 1, 1, "completed"}})});
  EXPECT_EQ(ranks[0].memberships[0].peers.at(0).sends, (Sequence{.issued = 2, .completed = 1}));
  EXPECT_EQ(ranks[1].calls[0].index, 1);

  ranks = MergedRanks({sender, TraceOf(1, 9, 9, {{8, "nccl:recv 1<-0", 0, 9, 9, "completed"}})});
  EXPECT_TRUE(ranks[0].memberships[0].peers.empty());
  EXPECT_EQ(ranks[0].calls[1].index, 0);
}

TEST(FlightRecorder, ArgumentsThatMayDifferAreLeftOut) {
  const auto described = [](const char* name, const char* inputs, const char* outputs) {
    return Describe(
        MergedRanks({TraceOf(0, 1, 0, {{0, name, 1, 0, 1, "", inputs, outputs}})})[0].calls[0]);
  };
  EXPECT_EQ(described("nccl:all_to_all", "[[8]]", "[[5]]"), "AlltoAll float16");
  EXPECT_EQ(described("nccl2:all_gather", "[[2]]", "[[2], [3]]"), "AllGather float16");
  EXPECT_EQ(described("nccl2:all_gather", "[[2]]", "[[2], [2]]"), "AllGather 2 x float16");
  EXPECT_EQ(described("nccl:_reduce_scatter_base", "[[8]]", "[[4]]"), "ReduceScatter 4 x float16");
  EXPECT_EQ(described("nccl:all_reduce", "[[2, null]]", "[[2, 3]]"), "AllReduce");
  EXPECT_EQ(described("nccl2:scatter", "[]", "[[2]]"), "Scatter 2 x float16");
  EXPECT_EQ(described("nccl:scatter", "[[2]]", "[[0]]"), "Scatter 2 x float16");
}

TEST(FlightRecorder, ABatchHasTheProgressOfTheEntryThatClosesIt) {
  const auto calls = MergedRanks({TraceOf(0, 1, 1,
                                          {{0, "nccl:send 0->1", 0, 1, 1},
                                           {1, "nccl:recv 0<-1", 0, 1, 2},
                                           {2, "nccl:coalesced", 0, 1, 2, "completed"},
                                           {3, "nccl:_broadcast_oop", 1, 1, 3},
                                           {4, "nccl:_broadcast_oop", 1, 1, 4},
                                           {5, "nccl:ALLGATHER_coalesced", 1, 1, 4}})})[0]
                         .calls;
  ASSERT_EQ(calls.size(), 3);
  EXPECT_EQ(calls[0].progress, Progress::kDone);
  EXPECT_NE(calls[0].group, 0);
  EXPECT_EQ(calls[0].group, calls[1].group);
  EXPECT_EQ(Describe(calls[2]), "AllGather");
  EXPECT_EQ(calls[2].progress, Progress::kUnfinished);
}

TEST(FlightRecorder, MembersThatAFinishedBatchLeftBehindAreDone) {
  const auto calls = MergedRanks({TraceOf(0, 6, 5,
                                          {{20, "nccl:send 0->1", 0, 5, 9},
                                           {21, "nccl:recv 0<-1", 0, 5, 10},
                                           {23, "nccl:send 0->1", 0, 6, 11},
                                           {24, "nccl:coalesced", 0, 6, 11}})})[0]
                         .calls;
  ASSERT_EQ(calls.size(), 3);
  EXPECT_EQ(calls[1].progress, Progress::kDone);
  EXPECT_EQ(calls[2].progress, Progress::kUnfinished);
}

TEST(FlightRecorder, TheHooksSendsAndReceivesInARowMayBeABatch) {
  const Process process = MergedRanks(
      {TraceOf(0, 1, -1, {{0, "nccl2:send 0->1", 0, 1, 0}, {1, "nccl2:recv 0<-1", 0, 2, 1}})})[0];
  EXPECT_NE(process.calls[0].group, 0);
  EXPECT_EQ(process.calls[0].group, process.calls[1].group);
  EXPECT_THAT(process.losses, ::testing::ElementsAre(HasSubstr("taken for one batch")));
}

TEST(FlightRecorder, NumbersSkewedByBatchesAreNotUsed) {
  const auto ranks = MergedRanks({TraceOf(0, 3, 2,
                                          {{0, "nccl:all_reduce", 1, 0, 1, "completed"},
                                           {1, "nccl:send 0->1", 2},
                                           {2, "nccl:coalesced", 2, 0, 2, "completed"},
                                           {3, "nccl:all_reduce", 3}})});
  EXPECT_EQ(ranks[0].calls.back().index, 0);
  EXPECT_THAT(ranks[0].losses, ::testing::ElementsAre(HasSubstr("cannot be matched")));
}

TEST(FlightRecorder, TheRankComesFromTheNameOrElseTheGroups) {
  const std::string pair = R"({"version": "2.4", "pg_config": {"1": {"ranks": "[2, 3]"})";
  EXPECT_EQ(DumpProblem(pair + "}}", "run7/nccl_trace_rank_3.v2.json"), "rank 3");
  EXPECT_EQ(DumpProblem(pair + "}}", "host9_dump2.pkl"), "rank 2");
  EXPECT_THAT(DumpProblem(pair + "}}", "run3/dump"), HasSubstr("rank is not known"));
  EXPECT_EQ(DumpProblem(pair + R"(, "2": {"ranks": "[3, 7]"}}})", "pid4711"), "rank 3");
}

TEST(FlightRecorder, JsonMayStartWithAByteOrderMark) {
  const std::string text = "\xef\xbb\xbf{\"version\": \"2.4\", \"pg_config\": {}}";
  EXPECT_TRUE(flight_recorder::LooksLikeDump(text));
  EXPECT_EQ(DumpProblem(text), "rank 0");
}

TEST(FlightRecorder, SaysWhyItCannotBeRead) {
  EXPECT_THAT(DumpProblem(R"({"version": "3.0", "entries": []})"), HasSubstr("version 3.0"));
  EXPECT_EQ(DumpProblem(R"({"version": "2.0", "entr)"), "it is cut short");
  EXPECT_EQ(DumpProblem(R"({"version": "2.0",})"), "its JSON is corrupt at byte 19");
  EXPECT_EQ(DumpProblem("\x80\x02}(X\x07\0\0\0vers"s), "it is cut short");
  EXPECT_THAT(DumpProblem(std::string(5000, '[')), HasSubstr("limit of 1,000"));
  EXPECT_THAT(DumpProblem("\x80\x02" + std::string(5000, '(')), HasSubstr("limit of 1,000"));
  EXPECT_THAT(DumpProblem("\x80\x02]r\xff\xff\xff\x7f."), HasSubstr("corrupt"));
  EXPECT_THAT(DumpProblem("\x80\x02"
                          "cbuiltins\nprint\n)R."),
              HasSubstr("nothing in it was run"));
}

TEST(FlightRecorder, SharedMembersCannotMakeAFileEndless) {
  // One list of 60,000 items, which a second list holds 60,000 times.
  std::string bytes = "\x80\x02]("s + std::string(60000, 'N') + "eq\x01](";
  for (int i = 0; i < 60000; ++i) bytes += "h\x01";
  bytes += "e.";
  flight_recorder::Document document = flight_recorder::ParsePickle(bytes);
  EXPECT_THROW(for (const auto& inner : document.List(document.root)) document.List(inner),
               BadInput);
}

}  // namespace
}  // namespace ncclspy::testing
