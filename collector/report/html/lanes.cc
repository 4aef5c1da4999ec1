#include "collector/report/html/lanes.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "collector/model/wording.h"
#include "collector/report/drawing.h"
#include "collector/report/phrases.h"
#include "collector/report/rank_facts.h"

namespace ncclspy {
namespace {

constexpr size_t kMostUnfoldedRanks = 16;
constexpr size_t kMostLanes = 32;
constexpr size_t kCallsPerLane = 1000;
constexpr size_t kCallsCompared = 32;

struct Lane {
  const Rank* first = nullptr;  // Its calls and times stand for all.
  std::vector<int> ranks;
  bool blamed = false;
  const Side* side = nullptr;
  std::vector<DrawnCall> calls;
};

absl::flat_hash_map<int, const Side*> SidesByRank(const Verdict& verdict) {
  absl::flat_hash_map<int, const Side*> sides;
  if (!verdict.first_divergence) return sides;
  for (const Side& side : verdict.first_divergence->sides) {
    for (const int rank : side.ranks) sides.try_emplace(rank, &side);
  }
  return sides;
}

// Leaves out communicators and partners, so that ranks with one role in different groups fold.
uint64_t HashOfLatestCalls(const DiagnosedJob& diagnosed, const Rank& rank) {
  if (rank.process < 0) return 0;
  const Process& process = diagnosed.job.processes[rank.process];
  uint64_t hash = 1 + static_cast<uint64_t>(process.liveness);
  for (const DrawnCall& drawn : CallsToDraw(diagnosed, rank, kCallsCompared)) {
    const Call& call = drawn.call;
    const Stack* stack = process.StackOf(call);
    for (const uint64_t part : {static_cast<uint64_t>(call.op), static_cast<uint64_t>(call.dtype),
                                call.count, call.index, stack != nullptr ? stack->site : 0}) {
      hash = (hash ^ hash >> 29 ^ part) * 0x9e3779b97f4a7c15;
    }
  }
  return hash;
}

std::vector<Lane> FoldIntoLanes(const DiagnosedJob& diagnosed) {
  const Verdict& verdict = diagnosed.diagnosis.verdict;
  const bool fold = diagnosed.job.ranks.size() > kMostUnfoldedRanks;
  absl::flat_hash_map<int, const Side*> side_of_rank = SidesByRank(verdict);
  std::vector<Lane> lanes;
  std::map<std::tuple<bool, const Side*, uint64_t>, size_t> position_of_alike;
  for (const Rank& rank : diagnosed.job.ranks) {
    const bool blamed = std::ranges::binary_search(verdict.culprits, rank.rank);
    const Side* side = side_of_rank[rank.rank];
    const auto [alike, is_new] = position_of_alike.try_emplace(
        {blamed, side, fold ? HashOfLatestCalls(diagnosed, rank) : rank.rank}, lanes.size());
    if (is_new) lanes.push_back({.first = &rank, .blamed = blamed, .side = side});
    lanes[alike->second].ranks.push_back(rank.rank);
  }
  if (fold) {
    std::ranges::stable_sort(lanes, std::greater(), [](const Lane& lane) {
      return std::tuple(lane.blamed, lane.side != nullptr, lane.ranks.size());
    });
  }
  return lanes;
}

class LaneWriter {
 public:
  LaneWriter(JsonWriter& json, const Job& job, StackTable& stacks, Nanos origin)
      : json_(json), job_(job), stacks_(stacks), origin_(origin) {}

  void WriteLane(const Lane& lane) {
    json_.Field("name", FormatRanks(lane.ranks, 2));
    json_.Field("first", lane.first->rank);
    json_.Field("size", lane.ranks.size());
    json_.Field("process", DescribeProcess(job_, lane.first->rank));
    json_.Field("blamed", lane.blamed);
    json_.Field("absent", lane.side != nullptr && !lane.side->call);
    json_.Array("calls", [&] {
      for (const DrawnCall& drawn : lane.calls) WriteCall(lane, drawn);
    });
  }

  // Training repeats a few calls, so what they share is written once.
  void WriteKinds() {
    json_.Objects("kinds", kinds_, [&](const CallKind& kind) {
      const auto& [op, label, text, communicator, stack, state] = kind;
      json_.Field("op", Name(op));
      json_.Field("label", label);
      json_.Field("text", text);
      json_.Field("communicator", communicator < 0 ? "" : job_.communicators[communicator].name);
      json_.Field("stack", stack);
      json_.Field("state", state);
    });
  }

 private:
  using CallKind = std::tuple<Op, std::string, std::string, int, int, std::string>;

  // Short, and the most telling first, as a narrow box drops the last words.
  static std::string Label(const CallView& view) {
    std::string label = Name(view.call.op);
    if (view.peer_rank >= 0)
      absl::StrAppend(&label, view.call.op == Op::kRecv ? " from " : " to ", view.peer_rank, ",");
    if (view.call.count != kUnknownCount) absl::StrAppend(&label, " ", view.call.count);
    return label;
  }

  static std::string DescribeState(const Call& call) {
    if (call.outcome == Outcome::kInCall) return "has not returned";
    if (call.outcome != Outcome::kReturned) return Name(call.outcome);
    const bool settled = call.progress == Progress::kUnknown || call.progress == Progress::kDone;
    return settled ? "" : Name(call.progress);
  }

  // [kind, index, match, start, duration, at the divergence], with times in microseconds.
  void WriteCall(const Lane& lane, const DrawnCall& drawn) {
    const CallView view = ViewOf(job_, lane.first->process, drawn.call);
    const auto [kind, is_new] = kind_positions_.try_emplace(
        {view.call.op, Label(view), Describe(view), drawn.communicator,
         stacks_.PositionOf(view.stack.get()), DescribeState(view.call)},
        kinds_.size());
    if (is_new) kinds_.push_back(kind->first);
    const size_t match = drawn.has_match()
                             ? matches_.try_emplace(drawn.match, matches_.size() + 1).first->second
                             : 0;
    json_.Array("", [&] {
      json_.Field("", kind->second);
      json_.Field("", view.call.index);
      json_.Field("", match);
      json_.Field("", (drawn.start - origin_) / 1000);
      json_.Field("", (drawn.end - drawn.start) / 1000);
      json_.Field("", drawn.at_divergence ? 1 : 0);
    });
  }

  JsonWriter& json_;
  const Job& job_;
  StackTable& stacks_;
  Nanos origin_;
  std::vector<CallKind> kinds_;
  std::map<CallKind, size_t> kind_positions_;
  std::map<MatchKey, size_t> matches_;
};

}  // namespace

void WriteLanes(JsonWriter& json, const DiagnosedJob& diagnosed, StackTable& stacks) {
  std::vector<Lane> lanes = FoldIntoLanes(diagnosed);
  lanes.resize(std::min(lanes.size(), kMostLanes));
  size_t ranks_left_out = diagnosed.job.ranks.size();
  Nanos origin = std::numeric_limits<Nanos>::max();
  bool timed = true;
  for (Lane& lane : lanes) {
    ranks_left_out -= lane.ranks.size();
    lane.calls = CallsToDraw(diagnosed, *lane.first, kCallsPerLane);
    for (const DrawnCall& drawn : lane.calls) {
      origin = std::min(origin, drawn.start);
      timed = timed && drawn.call.entered != 0;
    }
  }
  json.Object("timeline", [&] {
    LaneWriter writer(json, diagnosed.job, stacks, origin);
    json.Field("timed", timed);
    json.Field("ranksLeftOut", ranks_left_out);
    json.Objects("lanes", lanes, [&](const Lane& lane) { writer.WriteLane(lane); });
    writer.WriteKinds();
  });
}

}  // namespace ncclspy
