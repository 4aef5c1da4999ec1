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
  const auto found =
      std::ranges::lower_bound(communicator.members, rank_in_communicator, {}, rank_of);
  if (found == communicator.members.end() || rank_of(*found) != rank_in_communicator)
    return nullptr;
  return &*found;
}

}  // namespace ncclspy
