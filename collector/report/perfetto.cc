// A trace in Chrome's JSON format, which Perfetto opens: a process for each rank, a track for each
// of its communicators, and a flow through each set of matched calls.
#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collector/model/wording.h"
#include "collector/report/drawing.h"
#include "collector/report/formats.h"
#include "collector/report/json/calls.h"
#include "collector/report/phrases.h"
#include "collector/report/rank_facts.h"

namespace ncclspy {
namespace {

// Keeps a trace to about 80 MB, which a browser still opens.
constexpr size_t kMostSlices = 300'000;

struct Slice {
  DrawnCall drawn;
  const Rank* rank = nullptr;
  int pid = 0;
  int tid = 0;
};

class TraceWriter {
 public:
  explicit TraceWriter(JsonWriter& json) : json_(json) {}

  void AddJob(const DiagnosedJob& diagnosed, const std::string& name_prefix, size_t most_slices) {
    const Job& job = diagnosed.job;
    const size_t most_per_rank = most_slices / std::max<size_t>(job.ranks.size(), 1) + 1;
    std::vector<Slice> slices;
    for (const Rank& rank : job.ranks) {
      if (rank.process < 0) continue;
      const bool blamed =
          std::ranges::binary_search(diagnosed.diagnosis.verdict.culprits, rank.rank);
      const int pid =
          AddProcess(absl::StrCat(name_prefix, "rank ", rank.rank, " (",
                                  DescribeProcess(job, rank.rank), ")", blamed ? " CULPRIT" : ""));
      AddTracks(job, rank, pid, CallsToDraw(diagnosed, rank, most_per_rank), slices);
    }
    std::ranges::stable_sort(slices, {}, [](const Slice& slice) { return slice.drawn.start; });
    origin_ = slices.empty() ? 0 : slices.front().drawn.start;
    WriteSlices(job, slices);
    WriteVerdictMark(diagnosed.diagnosis.verdict, slices);
  }

 private:
  void WriteName(const char* kind, int pid, int tid, const std::string& name) {
    json_.Object("", [&] {
      json_.Field("ph", "M");
      json_.Field("name", kind);
      json_.Field("pid", pid);
      json_.Field("tid", tid);
      json_.Object("args", [&] { json_.Field("name", name); });
    });
  }

  int AddProcess(const std::string& name) {
    const int pid = ++last_id_;
    WriteName("process_name", pid, pid, name);
    return pid;
  }

  // Slices on one track may not overlap, as grouped calls do: each ends where the next starts.
  void AddTracks(const Job& job, const Rank& rank, int pid, const std::vector<DrawnCall>& calls,
                 std::vector<Slice>& slices) {
    constexpr Nanos kShortest = 100;
    std::map<int, size_t> last_slice_by_communicator;
    for (const DrawnCall& drawn : calls) {
      Slice slice = {drawn, &rank, pid};
      const auto [last, is_first] = last_slice_by_communicator.try_emplace(drawn.communicator);
      if (is_first) {
        slice.tid = ++last_id_;
        WriteName("thread_name", pid, slice.tid,
                  drawn.communicator < 0 ? "other" : job.communicators[drawn.communicator].name);
      } else {
        Slice& previous = slices[last->second];
        slice.tid = previous.tid;
        slice.drawn.start = std::max(drawn.start, previous.drawn.start + 2 * kShortest);
        previous.drawn.end = std::min(previous.drawn.end, slice.drawn.start - kShortest);
      }
      slice.drawn.end = std::max(drawn.end, slice.drawn.start + kShortest);
      last->second = slices.size();
      slices.push_back(slice);
    }
  }

  void WriteSlices(const Job& job, const std::vector<Slice>& slices) {
    struct Flow {
      uint64_t id = 0;  // 0 until its first slice is written.
      size_t remaining = 0;
    };
    std::map<MatchKey, Flow> flows;
    for (const Slice& slice : slices) {
      if (slice.drawn.has_match()) ++flows[slice.drawn.match].remaining;
    }
    for (const Slice& slice : slices) {
      json_.Object("", [&] {
        WriteSliceFields(job, slice);
        if (!slice.drawn.has_match()) return;
        Flow& flow = flows[slice.drawn.match];
        const bool comes_in = flow.id != 0;
        const bool goes_out = --flow.remaining > 0;
        if (!comes_in && !goes_out) return;
        if (!comes_in) flow.id = ++last_flow_;
        json_.Field("bind_id", absl::StrCat("0x", absl::Hex(flow.id)));
        if (comes_in) json_.Field("flow_in", true);
        if (goes_out) json_.Field("flow_out", true);
      });
    }
  }

  void WriteSliceFields(const Job& job, const Slice& slice) {
    const DrawnCall& drawn = slice.drawn;
    json_.Field("ph", "X");
    json_.Field("name", absl::StrCat(Name(drawn.call.op),
                                     drawn.at_divergence ? " (first divergence)" : ""));
    json_.Field("cat", "nccl");
    json_.Field("pid", slice.pid);
    json_.Field("tid", slice.tid);
    json_.Field("ts", Microseconds(drawn.start - origin_));
    json_.Field("dur", Microseconds(drawn.end - drawn.start));
    json_.Object("args", [&] {
      const CallView view = ViewOf(job, slice.rank->process, drawn.call);
      const auto [site, is_new] = sites_.try_emplace(view.stack.get());
      if (is_new) site->second = DescribeSiteOf(view.stack);
      WriteBriefCallFields(json_, view, site->second);
    });
  }

  // At the first divergence, or else at the last call.
  void WriteVerdictMark(const Verdict& verdict, const std::vector<Slice>& slices) {
    auto marked = std::ranges::find_if(slices, [](auto& s) { return s.drawn.at_divergence; });
    if (marked == slices.end() && !slices.empty()) --marked;
    json_.Object("", [&] {
      json_.Field("ph", "i");
      json_.Field("s", "g");
      json_.Field("name", absl::StrCat(Name(verdict.kind), ": ", verdict.summary));
      json_.Field("cat", "verdict");
      json_.Field("pid", 0);
      json_.Field("tid", 0);
      json_.Field("ts", slices.empty() ? 0 : Microseconds(marked->drawn.start - origin_));
      json_.Object("args", [&] {
        json_.Field("confidence", Name(verdict.confidence));
        json_.Field("culprits", FormatRanks(verdict.culprits));
      });
    });
  }

  static double Microseconds(Nanos time) { return static_cast<double>(time) / 1000; }

  JsonWriter& json_;
  Nanos origin_ = 0;
  std::map<const Stack*, std::string> sites_;
  int last_id_ = 0;  // Processes and tracks share one numbering, as on Linux.
  uint64_t last_flow_ = 0;
};

}  // namespace

std::string PerfettoReport(std::span<const DiagnosedJob> jobs, const ReportOptions& options) {
  const std::vector<const DiagnosedJob*> traced = JobsInFull(jobs, options);
  JsonWriter json(/*indented_levels=*/2);
  json.Object("", [&] {
    json.Array("traceEvents", [&] {
      TraceWriter trace(json);
      for (const DiagnosedJob* diagnosed : traced) {
        const Job& job = diagnosed->job;
        trace.AddJob(*diagnosed,
                     traced.size() > 1 ? absl::StrCat(job.id, "/", job.attempt, " ") : "",
                     kMostSlices / traced.size());
      }
    });
    json.Field("displayTimeUnit", "ms");
  });
  return std::move(json).Finish();
}

}  // namespace ncclspy
