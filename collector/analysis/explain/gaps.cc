#include "collector/analysis/explain/gaps.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "collector/model/queries.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

std::string UnseenRanks(const Job& job, const std::vector<int>& unseen) {
  const size_t seen = job.ranks.size() - unseen.size();
  const std::string share = absl::StrCat(seen, " of ", job.ranks.size(), " ranks");
  const std::string others = FormatRanks(unseen);
  switch (job.processes.front().source) {
    case Source::kSegment:
      return absl::StrCat("This is recording ", share, ". Not seen: ", others,
                          " (on other nodes, without the preload, or yet to call NCCL).");
    case Source::kFlightRecorder:
      return absl::StrCat("There are dumps of ", share, "; none of ", others, ".");
    case Source::kLog:
      break;
  }
  return absl::StrCat("The log shows ", share, "; nothing of ", others, ".");
}

// Its ranks then seem to lack each other, although all were seen.
bool HasStaleId(const Job& job) {
  return std::ranges::any_of(job.processes, [](const Process& process) {
    return std::ranges::any_of(process.memberships, &Membership::id_is_stale);
  });
}

}  // namespace

std::vector<std::string> ListGaps(const Job& job) {
  std::vector<std::string> gaps = job.gaps;
  std::vector<int> unseen;
  std::map<std::string, std::vector<int>> losses;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) {
      unseen.push_back(rank.rank);
      continue;
    }
    const Process& process = job.processes[rank.process];
    for (const std::string& loss : process.losses) losses[loss].push_back(rank.rank);
    if (std::ranges::any_of(process.memberships, &Membership::unseen_graph_launches)) {
      losses
          ["some calls, such as CUDA graph launches, could not be counted, so nobody is blamed for "
           "a count that differs"]
              .push_back(rank.rank);
    }
  }
  if (!unseen.empty() && !job.processes.empty()) {
    gaps.push_back(UnseenRanks(job, unseen));
  } else if (const auto partial = std::ranges::find_if(job.communicators, UnseenMembers);
             partial != job.communicators.end() && !HasStaleId(job) &&
             job.processes.front().source == Source::kSegment) {
    gaps.push_back(absl::StrCat("This is recording ", partial->members.size(), " of ",
                                partial->size, " ranks of communicator \"", partial->name, "\"."));
  }
  for (const auto& [loss, ranks] : losses)
    gaps.push_back(absl::StrCat("On ", FormatRanks(Ascending(ranks)), ", ", loss, "."));
  return gaps;
}

}  // namespace ncclspy
