#include "collector/analysis/match/store_waits.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace ncclspy {
namespace {

const Call* StoreCallOf(const Job& job, const Member& member) {
  return FindRecord(job, member, {SequenceKey::kStore}, 0);
}

// PyTorch puts a group's keys under its name and device type, as in "/default_pg/0//cuda//0".
bool IsKeyOfNcclGroup(const std::string& key) { return absl::StrContains(key, "//cuda//"); }
bool IsUniqueIdOfWorld(const std::string& key) { return key.ends_with("/0//cuda//0"); }

bool Connects(const Job& job, const Member& member) {
  const Call* call = StoreCallOf(job, member);
  return call != nullptr && call->op == Op::kStoreConnect;
}

}  // namespace

void AddStoreWaits(const Context& context, Pairings& pairings) {
  const Job& job = context.job;
  const auto store = std::ranges::find(job.communicators, Backend::kStore, &Communicator::backend);
  if (store == job.communicators.end()) return;
  Pairing pairing{.communicator = static_cast<int>(store - job.communicators.begin()),
                  .kind = SequenceKey::kStore};
  std::vector<bool> waits(job.ranks.size());
  for (const Member& member : store->members) {
    const Call* call = StoreCallOf(job, member);
    const int rank_index = RankIndexOf(job, member.rank);
    // A rank that outlives a timeout has caught it, and waits no longer.
    if (call == nullptr || waits[rank_index] ||
        (call->outcome == Outcome::kFailed && !Failed(job.ProcessOf(member))))
      continue;
    pairings.steps[rank_index].push_back({call, 1, static_cast<int>(pairings.pairings.size()),
                                          static_cast<int>(pairing.participants.size()), true});
    pairing.participants.push_back({rank_index, {SequenceKey::kStore}, &member, {1}, 1});
    pairing.is_guessed |= member.rank == 0 || !IsUniqueIdOfWorld(job.MembershipOf(member).name);
    waits[rank_index] = true;
  }
  if (pairing.participants.empty()) return;
  for (int rank_index = 0; rank_index < std::ssize(job.ranks); ++rank_index) {
    const Rank& rank = job.ranks[rank_index];
    if (waits[rank_index] || (!pairing.is_guessed && rank.rank != 0)) continue;
    if (rank.process >= 0) pairing.participants.push_back({.rank_index = rank_index});
    pairing.has_unseen |= rank.process < 0;
  }
  pairings.pairings.push_back(std::move(pairing));
}

bool WaitsToStartGroup(const Job& job, const Member& member) {
  const std::string& key = job.MembershipOf(member).name;
  return Connects(job, member) || IsKeyOfNcclGroup(key) ||
         absl::StrContains(key, "store_based_barrier_key");
}

std::string DescribeStoreWait(const Job& job, const Member& member) {
  const std::string& key = job.MembershipOf(member).name;
  if (Connects(job, member)) return "for the rendezvous at " + key;
  if (IsKeyOfNcclGroup(key)) return "on the store for a group's unique id";
  return absl::StrCat("on the store for the key \"", key, "\"");
}

}  // namespace ncclspy
