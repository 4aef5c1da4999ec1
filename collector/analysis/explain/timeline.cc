#include "collector/analysis/explain/timeline.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "collector/analysis/match/twin_calls.h"
#include "collector/model/queries.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

constexpr uint64_t kRowsBefore = 2;
constexpr uint64_t kRowsAfter = 2;

using MemberSequence = std::pair<const Member*, SequenceKey>;

std::vector<MemberSequence> ParticipantsIn(const Job& job, const Divergence& position) {
  const auto& members = job.communicators[position.communicator].members;
  std::vector<MemberSequence> participants;
  if (!position.sender) {
    for (const Member& member : members) participants.emplace_back(&member, SequenceKey{});
    return participants;
  }
  const auto sender = std::ranges::find(members, *position.sender, &Member::rank);
  const auto receiver = std::ranges::find(members, *position.receiver, &Member::rank);
  if (sender == members.end() || receiver == members.end()) return participants;
  return {{&*sender, {SequenceKey::kSends, job.MembershipOf(*receiver).rank}},
          {&*receiver, {SequenceKey::kReceives, job.MembershipOf(*sender).rank}}};
}

// A log's counters show a call that nothing else describes. In the marked row, a stall's sides know
// best whether it finished.
std::optional<CallView> CellOf(const Job& job, const Verdict& verdict, TwinCalls& twins,
                               const MemberSequence& participant, const Timeline::Row& row) {
  const auto& [member, key] = participant;
  std::optional<CallView> cell = twins.At(*member, key, row.index);
  if (!cell && IssuedBy(job.MembershipOf(*member), key).Includes(row.index))
    cell = CallView{.call = {.index = row.index}};
  if (cell && row.marked) {
    const std::vector<Side>& sides = verdict.first_divergence->sides;
    if (!sides.empty() && sides[0].call) cell->differing_tensor = sides[0].call->differing_tensor;
  }
  if (!cell || !row.marked || verdict.code != Code::kOperationStalled) return cell;
  for (const Side& side : verdict.first_divergence->sides) {
    if (side.call && !IsPending(cell->call.progress) &&
        std::ranges::binary_search(side.ranks, member->rank)) {
      const Progress progress = side.call->call.progress;
      if (cell->call.op == Op::kUnknown) cell = side.call;
      cell->call.progress = IsPending(progress) ? Progress::kUnfinished : progress;
    }
  }
  return cell;
}

Divergence LatestPosition(const Job& job) {
  Divergence latest;
  for (int c = 0; c < std::ssize(job.communicators); ++c) {
    for (const Member& member : job.communicators[c].members) {
      const uint64_t issued = job.MembershipOf(member).collectives.issued;
      if (issued > latest.index) latest = {.communicator = c, .index = issued};
    }
  }
  return latest;
}

}  // namespace

std::optional<Timeline> DrawTimeline(const Job& job, const Verdict& verdict,
                                     const std::vector<Nanos>& offsets) {
  const Divergence position = verdict.first_divergence.value_or(LatestPosition(job));
  if (position.index == 0 || position.last_index) return std::nullopt;
  const uint64_t first = position.index - std::min(kRowsBefore, position.index - 1);
  Timeline timeline{.communicator = position.communicator};
  for (uint64_t row = 0; row <= position.index - first + kRowsAfter; ++row) {
    timeline.rows.push_back({.index = first + row,
                             .marked = verdict.first_divergence && first + row == position.index});
  }

  std::vector<MemberSequence> participants = ParticipantsIn(job, position);
  const auto is_culprit = [&](const MemberSequence& p) {
    return std::ranges::binary_search(verdict.culprits, p.first->rank);
  };
  std::ranges::stable_partition(participants, is_culprit);
  TwinCalls twins(job);
  std::map<std::string, size_t> column_of_calls;
  for (const MemberSequence& participant : participants) {
    const Member* member = participant.first;
    std::vector<std::optional<CallView>> cells;
    std::string calls = is_culprit(participant) ? "!" : "";
    for (Timeline::Row& row : timeline.rows) {
      const auto& cell = cells.emplace_back(CellOf(job, verdict, twins, participant, row));
      const bool shows_progress = cell && (row.marked || IsPending(cell->call.progress));
      absl::StrAppend(&calls, cell ? Describe(*cell) : "",
                      shows_progress ? Name(cell->call.progress) : "", "\n");
      if (!cell || cell->call.entered == 0) continue;
      const Nanos time = cell->call.entered + offsets[member->process];
      row.time = std::min(row.time.value_or(time), time);
    }
    const auto [at, is_new] = column_of_calls.try_emplace(calls, timeline.columns.size());
    if (is_new) {
      timeline.columns.emplace_back();
      for (size_t r = 0; r < cells.size(); ++r)
        timeline.rows[r].cells.push_back(std::move(cells[r]));
    }
    timeline.columns[at->second].push_back(member->rank);
  }
  for (std::vector<int>& ranks : timeline.columns) ranks = Ascending(std::move(ranks));

  const std::optional<Nanos> origin = timeline.rows[position.index - first].time;
  std::erase_if(timeline.rows, [](const Timeline::Row& row) {
    return std::ranges::none_of(row.cells, [&](const auto& cell) {
      return cell && (row.marked || cell->call.op != Op::kUnknown);
    });
  });
  for (Timeline::Row& row : timeline.rows) {
    row.time = row.time && origin ? std::optional(*row.time - *origin) : std::nullopt;
  }
  if (timeline.rows.empty()) return std::nullopt;
  return timeline;
}

}  // namespace ncclspy
