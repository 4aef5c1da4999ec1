#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "collector/model/diagnosis.h"
#include "collector/model/job.h"

// Questions about a job that the analysis, the reports and the commands all ask.
namespace ncclspy {

// Empty for a call that pairs with nothing.
[[gnu::always_inline]] inline std::optional<SequenceKey> SequenceKeyOf(const Call& call) {
  if (call.membership == kNoMembership) return std::nullopt;
  if (IsCollective(call.op) || (call.op == Op::kUnknown && call.index != 0)) return SequenceKey{};
  if (call.op == Op::kSend) return SequenceKey{SequenceKey::kSends, call.peer};
  if (call.op == Op::kRecv) return SequenceKey{SequenceKey::kReceives, call.peer};
  if (call.op == Op::kSplit) return SequenceKey{SequenceKey::kSplits};
  if (call.op == Op::kInit) return SequenceKey{SequenceKey::kCreation};
  return std::nullopt;
}

// Whether NCCL took the call on. One that blocked until an abort made it fail was taken on too,
// as was one of Gloo's that broke.
inline bool WasIssued(const Call& call) {
  constexpr uint32_t kBlockedMicroseconds = 500'000;
  return call.outcome == Outcome::kReturned || call.outcome == Outcome::kInCall ||
         (call.outcome == Outcome::kFailed &&
          (call.duration_us >= kBlockedMicroseconds || call.progress == Progress::kStarted));
}

// Null for splits, creation, and a peer without traffic.
const Sequence* SequenceOf(const Membership& membership, SequenceKey key);
// Records can show transfers with a peer that has no counters, and so no history.
const Sequence& SequenceOrEmpty(const Membership& membership, SequenceKey key);

// The only place that knows when a count of 0 means "none" and when it means "not counted".
CallCount IssuedBy(const Membership& membership, SequenceKey key);

// The member's latest record on its communicator that is accepted, or null.
const Call* LatestCallOn(const Job& job, const Member& member,
                         absl::FunctionRef<bool(const Call&)> accept);

// The call site's id; 0 when the call or its stack is not known.
uint64_t SiteOf(const Process& process, const Call* call);

// The record of the call at `index`, or null when it is no longer kept.
const Call* FindRecord(const Job& job, const Member& member, SequenceKey key, uint64_t index);

// The call at `index`, from its record or else rebuilt from history.
std::optional<CallView> CallAt(const Job& job, const Member& member, SequenceKey key,
                               uint64_t index);

CallView ViewOf(const Job& job, int process, const Call& call);

enum class Teardown : uint8_t { kLeftOut, kIncluded };
std::optional<CallView> LastCallOf(const Job& job, int rank, Teardown teardown);

// The global rank of a communicator's member, seen or not; -1 when that is not known.
int GlobalRank(const Job& job, const Communicator& communicator, int rank_in_communicator);

// Whether every rank was seen, and none in less detail than another.
bool AllSeen(const Job& job);

// "NCCL", "Gloo" or "NCCL or Gloo".
const char* LibrariesOf(const Job& job);

bool HasTransportCounters(const Job& job);

bool AnyHas(const Job& job, Facet facet);

// Every member's global rank, ascending.
std::vector<int> RanksOf(const Communicator& communicator);

// How many of its members were not seen.
int UnseenMembers(const Communicator& communicator);

// " at train.py:263", or nothing when the site is not known.
std::string AtSite(const std::optional<CallView>& view);

// The tensors of the collective at `index`, or null where its count says it all.
const TensorList* TensorListAt(const Membership& membership, uint64_t index);

}  // namespace ncclspy
