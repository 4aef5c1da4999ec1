#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "collector/model/diagnosis.h"
#include "collector/model/job.h"

// Finding a member's calls by their position.
namespace ncclspy {

// One of the orders in which NCCL pairs a communicator's calls.
struct SequenceKey {
  enum Kind : uint8_t { kCollectives, kSends, kReceives, kSplits, kCreation };
  Kind kind = kCollectives;
  int peer = -1;  // For sends and receives: a rank of the communicator.

  bool operator==(const SequenceKey&) const = default;
};

// Empty for a call that pairs with nothing.
std::optional<SequenceKey> SequenceKeyOf(const Call& call);

// Whether NCCL took the call on. One that blocked until an abort made it fail was taken on too.
bool WasIssued(const Call& call);

// Null for splits, creation, and a peer without traffic.
const Sequence* SequenceOf(const Membership& membership, SequenceKey key);

// The record of the call at `index`, or null when it is no longer kept.
const Call* FindRecord(const Job& job, const Member& member, SequenceKey key, uint64_t index);

// The call at `index`, from its record or else rebuilt from history.
std::optional<CallView> CallAt(const Job& job, const Member& member, SequenceKey key,
                               uint64_t index);

CallView ViewOf(const Job& job, int process, const Call& call);

// The last call of a rank, teardown aside.
std::optional<CallView> LastCallOf(const Job& job, int rank);

// The global rank of a communicator's member, seen or not; -1 when that is not known.
int GlobalRank(const Job& job, const Communicator& communicator, int rank_in_communicator);

bool AllSeen(const Job& job);

// How many of its members were not seen.
int UnseenMembers(const Communicator& communicator);

// 'communicator "world" (4 ranks)'.
std::string Mention(const Communicator& communicator);

// " at train.py:263", or nothing when the site is not known.
std::string AtSite(const std::optional<CallView>& view);

// The ranks in ascending order, each once.
std::vector<int> Ascending(std::vector<int> ranks);

// "Rank 3 has" or "Ranks 1-2 have".
std::string RanksThat(const std::vector<int>& ranks, const char* singular, const char* plural);

}  // namespace ncclspy
