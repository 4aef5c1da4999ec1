#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "collector/analysis/activity/activity.h"
#include "collector/model/queries.h"

// A job's latest calls, laid out for replay. A rank index is a position in Job::ranks.
namespace ncclspy {

// One rank's part in a Pairing.
struct Participant {
  int rank_index = 0;
  SequenceKey key;
  const Member* member = nullptr;  // Null for a rank that has not joined the communicator.
  CallCount issued;
  uint64_t started = 0;    // During replay: the highest index that its GPU can have reached.
  uint64_t completed = 0;  // The highest index known to have finished.
};

// Calls that must pair up: a communicator's collectives, its splits, its creation, a shrink or its
// teardown, the waits on the store, or the traffic from one sender (the first participant, if seen)
// to one receiver.
struct Pairing {
  int communicator = 0;
  SequenceKey::Kind kind = SequenceKey::kCollectives;  // kSends for a pair.
  bool has_unseen = false;    // Some who take part were not seen, or their counts prove nothing.
  bool is_uncounted = false;  // Its indices number only the unfinished calls.
  bool is_guessed = false;    // Who is absent was inferred rather than counted.
  bool is_ordered = true;     // Calls pair by their order. Gloo's transfers pair by their tags.
  int sender = -1;            // With `receiver`, ranks of the communicator.
  int receiver = -1;
  absl::InlinedVector<Participant, 2> participants;

  // Whether the waiters need just one of the absent ranks, and it is not known which.
  bool awaits_any() const { return kind == SequenceKey::kStore && is_guessed; }
  bool can_be_compared() const {
    return is_ordered && (kind == SequenceKey::kCollectives || kind == SequenceKey::kSends);
  }
};

// The rank's part in the pairing, or null if it has none.
const Participant* FindParticipant(const Pairing& pairing, int rank_index);

// One call of one rank, as the replay takes it.
struct ReplayStep {
  const Call* call = nullptr;  // Null when only a counter shows it.
  uint64_t index = 0;
  int pairing = 0;
  int participant : 31 = 0;
  bool is_unfinished : 1 = false;  // Known to be.
};
static_assert(sizeof(Participant) == 40 && sizeof(ReplayStep) == 24, "a large job has millions");

struct Pairings {
  std::vector<Pairing> pairings;
  std::vector<std::vector<ReplayStep>> steps;  // By rank index, in the order issued.
};

Pairings PairCalls(const Context& context);

// A position on a pairing, without sides.
Divergence PositionOn(const Job& job, const Pairing& pairing, uint64_t index);

// Ranks without a call at a position, by their last call.
std::vector<Side> AbsentSides(const Job& job, const std::vector<int>& ranks, bool diverged);

int RankIndexOf(const Job& job, int rank);
std::vector<int> RanksOf(const Job& job, const std::vector<int>& rank_indices);

constexpr bool IsKnownUnfinished(const Call& call) {
  return call.outcome != Outcome::kReturned || IsPending(call.progress);
}

}  // namespace ncclspy
