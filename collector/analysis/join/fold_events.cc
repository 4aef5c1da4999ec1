#include "collector/analysis/join/fold_events.h"

#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"

namespace ncclspy {

std::vector<Event> FoldEvents(std::vector<Event> weighed, std::vector<std::string>& gaps) {
  constexpr size_t kMostEventsOfACode = 8;
  struct Folded {
    size_t event = 0;
    std::set<int> ranks;
    uint64_t raised_namelessly = 0;
  };
  std::vector<Event> events;
  std::map<std::tuple<Code, Role, Severity>, std::map<uint64_t, Folded>> kinds;
  std::set<Code> too_varied;
  std::set<Code> lacking_ranks;
  for (Event& message : weighed) {
    if (!message.circumstances) {
      events.push_back(std::move(message));
      continue;
    }
    const Circumstances around = *std::exchange(message.circumstances, std::nullopt);
    if (message.lacks_ranks) lacking_ranks.insert(message.code);
    auto& shapes = kinds[{message.code, message.role, message.severity}];
    if (shapes.size() == kMostEventsOfACode && !shapes.contains(around.shape)) {
      too_varied.insert(message.code);
      continue;
    }
    const auto [at, is_new] = shapes.try_emplace(around.shape, Folded{events.size()});
    Folded& folded = at->second;
    const std::vector<int> ranks = std::exchange(message.ranks, {});
    if (is_new) events.push_back(message);
    Event& event = events[folded.event];
    if (!is_new) event.repeats += message.repeats;
    if (!event.traceback) event.traceback = message.traceback;
    if (!around.has_ranked_speaker) folded.raised_namelessly += around.times_raised;
    // Slurm may name the lost node only after it has cancelled the job.
    if (message.role >= Role::kDeath || message.code == Code::kNodeFailure)
      event.witnesses.push_back({message.host, ranks.empty() ? -1 : ranks[0], message.text});
    for (const int rank : ranks) {
      if (folded.ranks.insert(rank).second) event.ranks.push_back(rank);
    }
  }
  for (const auto& [kind, shapes] : kinds) {
    for (const auto& [shape, folded] : shapes) {
      Event& event = events[folded.event];
      event.lacks_ranks = lacking_ranks.contains(event.code);
      // If more processes raised it than are named, those named were merely first.
      if (event.role == Role::kDeath &&
          (event.lacks_ranks || folded.raised_namelessly > folded.ranks.size()))
        event.ranks.clear();
    }
  }
  for (const Code code : too_varied) {
    gaps.push_back(absl::StrCat("Only the first ", kMostEventsOfACode,
                                " different messages with the code ", Name(code), " are listed."));
  }
  return events;
}

}  // namespace ncclspy
