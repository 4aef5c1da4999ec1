#include "collector/analysis/explain/gaps.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/model/queries.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

std::string UnseenRanks(const Job& job, const std::vector<int>& unseen) {
  const size_t seen = job.ranks.size() - unseen.size();
  const std::string share = absl::StrCat(seen, " of ", job.ranks.size(), " ranks");
  const std::string others = FormatRanks(unseen);
  switch (std::ranges::min_element(job.processes, {}, &Process::source)->source) {
    case Source::kSegment:
      return absl::StrCat("This is recording ", share, ". Not seen: ", others,
                          " (on other nodes, without the preload, or yet to start).");
    case Source::kFlightRecorder:
      return absl::StrCat("There are dumps of ", share, "; none of ", others, ".");
    case Source::kLog:
      break;
  }
  return absl::StrCat("The log shows ", share, "; nothing of ", others, ".");
}

// With a stale id, one communicator looks like two that each lack ranks, although all were seen.
bool HasStaleId(const Job& job) {
  return std::ranges::any_of(job.processes, [](const Process& process) {
    return std::ranges::any_of(process.memberships, &Membership::id_is_stale);
  });
}

}  // namespace

std::vector<std::string> ListGaps(const Job& job, const std::vector<std::string>& from_passes) {
  std::vector<std::string> gaps;
  std::set<std::string_view> listed;
  for (const auto* list : {&job.gaps, &from_passes}) {
    std::ranges::copy_if(*list, std::back_inserter(gaps),
                         [&](const std::string& gap) { return listed.insert(gap).second; });
  }
  const bool is_recorded = AnyHas(job, Facet::kEveryCall);
  std::vector<int> unseen;
  std::map<std::string, std::vector<int>> losses;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) {
      unseen.push_back(rank.rank);
      continue;
    }
    const Process& process = job.processes[rank.process];
    if (is_recorded && !process.has(Facet::kEveryCall))
      losses["no segment was read, so only a dump or a log shows the calls"].push_back(rank.rank);
    for (const std::string& loss : process.losses) losses[loss].push_back(rank.rank);
    if (process.packed != nullptr && !process.packed->loss().empty())
      losses[process.packed->loss()].push_back(rank.rank);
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
             job.MembershipOf(partial->members.front()).has(Facet::kEveryCall) && AllSeen(job)) {
    gaps.push_back(absl::StrCat("This is recording ", partial->members.size(), " of ",
                                partial->size, " ranks of communicator \"", partial->name, "\"."));
  }
  for (const auto& [loss, ranks] : losses)
    gaps.push_back(absl::StrCat("On ", FormatRanks(Ascending(ranks)), ", ", loss, "."));
  return gaps;
}

}  // namespace ncclspy
