#include "collector/model/job.h"
#include "absl/strings/str_cat.h"
#include "collector/model/wording.h"

#include <algorithm>

namespace ncclspy {

std::string Describe(const Communicator& communicator) {
  if (communicator.backend == Backend::kStore) return "the store";
  return absl::StrCat("communicator \"", communicator.name, "\"",
                      communicator.size > 0 ? " (" + Counted(communicator.size, "rank") + ")" : "");
}

const Process* Job::ProcessOfRank(int rank) const {
  const auto found = std::ranges::lower_bound(ranks, rank, {}, &Rank::rank);
  if (found == ranks.end() || found->rank != rank || found->process < 0) return nullptr;
  return &processes[found->process];
}

const Member* Job::MemberAt(const Communicator& communicator, int rank_in_communicator) const {
  const auto rank_of = [&](const Member& member) { return MembershipOf(member).rank; };
  // That is its place if all members were seen, once each.
  const auto place = static_cast<size_t>(rank_in_communicator);
  if (place < communicator.members.size() &&
      rank_of(communicator.members[place]) == rank_in_communicator &&
      (place == 0 || rank_of(communicator.members[place - 1]) != rank_in_communicator))
    return &communicator.members[place];
  const auto found =
      std::ranges::lower_bound(communicator.members, rank_in_communicator, {}, rank_of);
  if (found == communicator.members.end() || rank_of(*found) != rank_in_communicator)
    return nullptr;
  return &*found;
}

}  // namespace ncclspy
