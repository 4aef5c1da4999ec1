#include "collector/sources/log/attribute/process_groups.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"

namespace ncclspy {

constexpr size_t kMostWatchdogLines = 1 << 17;
constexpr size_t kMostWatchdogLinesEach = 48;

void ProcessGroups::AddWatchdogLine(WatchdogLine line, int speaker) {
  std::vector<WatchdogLine>& lines = lines_[speaker];
  if (!line.timed_out && !line.enqueued && !lines.empty()) return;
  if (!limits_.Admit(lines.size(), kMostWatchdogLinesEach, "watchdog lines of one rank") ||
      !limits_.Admit(line_count_, kMostWatchdogLines, "watchdog lines"))
    return;
  lines.push_back(std::move(line));
  ++line_count_;
}

void ProcessGroups::AddStack(Stack stack, int speaker) {
  constexpr size_t kMostStacks = 256;
  std::vector<WatchdogLine>& lines = lines_[speaker];
  const auto latest = std::find_if(lines.rbegin(), lines.rend(),
                                   [](const WatchdogLine& line) { return line.work.has_value(); });
  if (latest == lines.rend() || latest->work->stack) return;
  const auto same = std::find_if(stacks_.begin(), stacks_.end(),
                                 [&](const StackRef& other) { return *other == stack; });
  if (same != stacks_.end()) {
    latest->work->stack = *same;
  } else if (limits_.Admit(stacks_.size(), kMostStacks, "different stacks of timed-out calls")) {
    latest->work->stack = stacks_.emplace_back(std::make_shared<Stack>(std::move(stack)));
  }
}

void ProcessGroups::AddFingerprints(const std::vector<Fingerprint>& fingerprints, int speaker) {
  if (!fingerprints.empty()) fingerprints_.try_emplace(speaker, fingerprints);
}

// False if the line contradicts what the rank said before.
bool ProcessGroups::Apply(const WatchdogLine& line, View& view) {
  view.timed_out |= line.timed_out;
  if (view.rank < 0 || !line.group.id.empty()) view.rank = line.group.rank;
  if (!line.group.name.empty()) view.name = line.group.name;
  if (line.enqueued) {
    view.enqueued = std::max(view.enqueued.value_or(0), *line.enqueued);
    // After a timeout the watchdog counts the failed work as completed.
    view.completed = std::min(view.completed.value_or(line.completed), line.completed);
  }
  if (!line.work) return true;
  const Call& call = line.work->call;
  view.size = std::max(view.size, line.work->group_size);
  if (!IsCollective(call.op) || call.index == 0) {
    view.sends_or_receives = true;
    return true;
  }
  TimedOutWork& known = view.unfinished.try_emplace(call.index, *line.work).first->second;
  if (!known.stack) known.stack = line.work->stack;
  return known.call == call;
}

std::optional<ProcessGroups::Groups> ProcessGroups::Rebuild(const SpeakerTable& speakers) const {
  Groups groups;
  // The line about a work names no group. The rank's next line does, with the work's number.
  std::map<std::pair<int, uint64_t>, std::string> group_of_work;
  std::vector<std::pair<int, const WatchdogLine*>> works;
  for (const auto& [speaker, lines] : lines_) {
    const int rank = speakers.RankOf(speaker);
    for (const WatchdogLine& line : lines) {
      if (rank < 0) continue;
      if (line.group.id.empty()) {
        if (line.work) works.emplace_back(rank, &line);
        continue;
      }
      if (!line.timed_out && !line.enqueued) continue;
      Apply(line, groups[line.group.id][rank]);
      if (line.work) group_of_work.try_emplace({rank, line.work->call.index}, line.group.id);
      if (line.failed_index) group_of_work.try_emplace({rank, *line.failed_index}, line.group.id);
    }
  }
  const auto identity = [](const WatchdogLine& line) {
    return std::pair(line.work->call.index, line.work->timeout_ms);
  };
  std::set<std::pair<uint64_t, uint64_t>> default_works;
  std::erase_if(works, [&](const auto& work) {
    const auto named = group_of_work.find({work.first, work.second->work->call.index});
    if (named == group_of_work.end()) return false;
    if (named->second == kDefaultGroupId) default_works.insert(identity(*work.second));
    Apply(*work.second, groups[named->second][work.first]);
    return true;
  });
  // Up to PyTorch 2.2 no line names it. Works with one timeout are taken for one group, among the
  // ranks that number themselves globally; another rank's group cannot be known.
  for (const auto& [rank, line] : works) {
    std::string id = absl::StrCat("timeout:", line->work->timeout_ms);
    if (line->group.rank != rank) {
      absl::StrAppend(&id, ":", rank);
    } else if (default_works.contains(identity(*line))) {
      id = kDefaultGroupId;
    }
    if (!Apply(*line, groups[id][rank])) return std::nullopt;
  }
  return groups;
}

int ProcessGroups::WorldSize(const SpeakerTable& speakers) const {
  int size = 0;
  Groups groups = Rebuild(speakers).value_or(Groups());
  for (const auto& [rank, view] : groups[std::string(kDefaultGroupId)]) {
    size = std::max(size, view.size);
  }
  return size;
}

bool ProcessGroups::ShowSubgroups(const SpeakerTable& speakers) const {
  return std::any_of(lines_.begin(), lines_.end(), [&](const auto& said) {
    return std::any_of(said.second.begin(), said.second.end(), [&](const WatchdogLine& line) {
      return line.group.rank >= 0 && line.group.rank != speakers.RankOf(said.first);
    });
  });
}

void ProcessGroups::AddMembership(const std::string& id, const View& view, int size,
                                  Process& process) {
  Membership membership{.id = id, .name = view.name, .size = size, .rank = view.rank};
  if (membership.rank >= size && size > 0) membership.rank = -1;
  membership.timed_out = view.timed_out;
  Sequence& sequence = membership.collectives;
  sequence.issued_is_minimum = true;
  // The counters hold the number of the last work, and sends and receives are numbered apart.
  if (view.enqueued && !view.sends_or_receives) {
    sequence = {.issued = *view.enqueued, .completed = std::min(*view.completed, *view.enqueued)};
  }
  std::vector<Call> calls;
  for (const auto& [index, work] : view.unfinished) {
    calls.push_back(work.call);
    if (work.stack) {
      calls.back().stack = process.stacks.size();
      process.stacks.Edit().push_back(work.stack);
    }
    if (index > sequence.issued)
      sequence = {.issued = index, .issued_is_minimum = true, .completed = sequence.completed};
    if (sequence.completed >= index) sequence.completed = index - 1;
  }
  AddLoggedMembership(process, std::move(membership), std::move(calls));
}

void ProcessGroups::Fill(const SpeakerTable& speakers, LogRoster& roster) const {
  FillFingerprints(speakers, roster);
  std::optional<Groups> groups = Rebuild(speakers);
  if (!groups) {
    roster.gaps.emplace_back(
        "Several processes report timeouts under one rank number, which this PyTorch counts "
        "within each group, so their calls were not compared.");
    return;
  }
  for (auto& [id, views] : *groups) {
    std::set<int> ranks_within;
    int size = 0;
    bool numbered_globally = true;
    bool mixed = false;
    for (const auto& [rank, view] : views) {
      ranks_within.insert(view.rank);
      size = std::max(size, view.size);
      numbered_globally &= view.rank == rank;
      mixed |= view.sends_or_receives;
    }
    // No group but the job itself holds most of its ranks under their global numbers.
    const int members = static_cast<int>(views.size());
    const bool is_world =
        id == kDefaultGroupId ||
        (id.starts_with("timeout:") && numbered_globally && (size == 0 || roster.world_size == 0) &&
         (2 * members > roster.world_size || roster.world_size == 2));
    if (is_world && (roster.world_size > 0 || id == kDefaultGroupId)) size = roster.world_size;
    // Sibling groups can share a name, and then their members' numbers repeat.
    const bool siblings = !is_world && ranks_within.size() < views.size();
    if (size < members && !siblings) size = 0;
    for (auto& [rank, view] : views) {
      view.sends_or_receives = mixed;
      if (is_world) view.name = "world";
      AddMembership(siblings ? absl::StrCat(id, ":", rank) : id, view, size,
                    roster.processes[rank]);
    }
  }
}

void ProcessGroups::FillFingerprints(const SpeakerTable& speakers, LogRoster& roster) const {
  std::map<int, Call> calls;
  for (const auto& [speaker, fingerprints] : fingerprints_) {
    // In a subgroup, neither the other members nor the group can be identified.
    if (speakers.RankOf(speaker) != fingerprints[0].rank || fingerprints[0].rank < 0) return;
    calls[fingerprints[0].rank] = fingerprints[0].call;
    if (fingerprints.size() > 1 && fingerprints[1].rank >= 0) {
      calls.try_emplace(fingerprints[1].rank, fingerprints[1].call);
    }
  }
  // The ranks compared these with each other, so they lie at one position whatever their numbers.
  uint64_t index = 1;
  for (const auto& [rank, call] : calls) index = std::max(index, call.index);
  for (auto& [rank, call] : calls) {
    if (!IsCollective(call.op)) continue;
    call.index = index;
    call.progress = Progress::kUnfinished;
    Membership membership{.id = "fingerprints", .name = "checked group", .rank = rank};
    membership.collectives = {index, true};
    AddLoggedMembership(roster.processes[rank], std::move(membership), {call});
  }
}

}  // namespace ncclspy
