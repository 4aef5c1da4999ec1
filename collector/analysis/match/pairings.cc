#include "collector/analysis/match/pairings.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <ranges>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "collector/analysis/match/joiners.h"
#include "collector/analysis/match/lifetime_waits.h"
#include "collector/analysis/match/store_waits.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// Each rank replays its share of this many calls, and always its unmatched ones.
constexpr size_t kReplayBudget = 2'000'000;
constexpr size_t kFewestCalls = CallList::kLatest;

// A number for each sender and receiver of each communicator, 0 at first. An all-to-all has
// millions, so neighbours in either direction share a cache line.
class PairTable {
 public:
  int& At(int communicator, uint32_t sender, uint32_t receiver) {
    return tiles_[{communicator, sender / kSide, receiver / kSide}]
                 [sender % kSide * kSide + receiver % kSide];
  }

 private:
  static constexpr size_t kSide = 4;

  absl::flat_hash_map<std::tuple<int, uint32_t, uint32_t>, std::array<int, kSide * kSide>> tiles_;
};

class PairingBuilder {
 public:
  explicit PairingBuilder(const Context& context) : context_(context), job_(context.job) {}

  Pairings Build() && {
    paired_.steps.resize(job_.ranks.size());
    seats_.resize(job_.processes.size());
    for (size_t p = 0; p < seats_.size(); ++p) seats_[p].resize(job_.seats[p].size());
    ReservePairings();
    for (int c = 0; c < std::ssize(job_.communicators); ++c) AddCommunicator(c);
    first_needed_.assign(job_.processes.size(), std::numeric_limits<size_t>::max());
    for (const Process& process : job_.processes)
      has_only_queued_.push_back(HasOnlyQueuedCalls(process));
    issued_by_all_.resize(paired_.pairings.size());
    for (int t = 0; t < std::ssize(paired_.pairings); ++t) KeepUnmatched(t);
    for (int p = 0; p < std::ssize(job_.processes); ++p) {
      AddSteps(p);
      AddGlooSteps(p);
    }
    for (Pairing& pairing : paired_.pairings) JudgeSilence(pairing);
    return std::move(paired_);
  }

 private:
  struct SeatPairings {
    int first_pairing = 0;  // Collectives, then splits, then creation.
    int participant = 0;
    int rank_index = 0;
  };

  // An all-to-all among 2,048 ranks has 4 million, and a list that doubled would hold them twice.
  void ReservePairings() {
    size_t sequences = 0;
    for (const Process& process : job_.processes) {
      for (const Membership& membership : process.memberships) sequences += membership.peers.size();
    }
    // Pages that stay unused cost nothing. Shrinks, teardowns and the store add theirs later.
    paired_.pairings.reserve(2 * sequences + 6 * job_.communicators.size());
  }

  Participant ParticipantOf(const Member& member, SequenceKey key) const {
    const Membership& membership = job_.MembershipOf(member);
    Participant participant{
        .rank_index = RankIndexOf(job_, member.rank), .key = key, .member = &member};
    participant.issued = IssuedBy(membership, key);
    participant.started = participant.issued.at_least;
    if (const Sequence* sequence = SequenceOf(membership, key))
      participant.completed = sequence->completed.value_or(0);
    return participant;
  }

  void AddCommunicator(int c) {
    const Communicator& communicator = job_.communicators[c];
    const auto& members = communicator.members;
    const int first = static_cast<int>(paired_.pairings.size());
    const bool has_unseen = communicator.size == 0 || UnseenMembers(communicator) > 0;
    for (const SequenceKey::Kind kind :
         {SequenceKey::kCollectives, SequenceKey::kSplits, SequenceKey::kCreation}) {
      Pairing& pairing = paired_.pairings.emplace_back(
          Pairing{.communicator = c, .kind = kind, .has_unseen = has_unseen});
      pairing.participants.reserve(members.size());
      for (const Member& member : members)
        pairing.participants.push_back(ParticipantOf(member, {kind}));
    }
    Pairing& creation = paired_.pairings.back();
    for (const int rank : NotJoined(job_, communicator)) {
      const Process* process = job_.ProcessOfRank(rank);
      if (process != nullptr && !process->memberships_incomplete)
        creation.participants.push_back({.rank_index = RankIndexOf(job_, rank)});
    }
    creation.is_guessed = communicator.size != std::ssize(job_.ranks);
    creation.has_unseen = std::ssize(creation.participants) < communicator.size;

    for (int s = 0; s < std::ssize(members); ++s) {
      const Member& member = members[s];
      seats_[member.process][member.membership] = {first, s, RankIndexOf(job_, member.rank)};
      const Membership& membership = job_.MembershipOf(member);
      for (const PeerTraffic& traffic : membership.peers) {
        if (traffic.sends.issued > 0) TransferPairing(c, membership.rank, traffic.peer);
        if (traffic.receives.issued > 0) TransferPairing(c, traffic.peer, membership.rank);
      }
    }
  }

  int TransferPairing(int c, int sender, int receiver) {
    int& number = pairs_.At(c, sender, receiver);
    if (number != 0) return number;  // Pairing 0 is of collectives.
    number = static_cast<int>(paired_.pairings.size());
    Pairing pairing{
        .communicator = c, .kind = SequenceKey::kSends, .sender = sender, .receiver = receiver};
    if (const Member* member = job_.MemberAt(job_.communicators[c], sender)) {
      pairing.participants.push_back(ParticipantOf(*member, {SequenceKey::kSends, receiver}));
    }
    if (const Member* member = job_.MemberAt(job_.communicators[c], receiver)) {
      pairing.participants.push_back(ParticipantOf(*member, {SequenceKey::kReceives, sender}));
    }
    pairing.has_unseen = pairing.participants.size() < 2;
    pairing.is_ordered = job_.communicators[c].backend == Backend::kNccl;
    paired_.pairings.push_back(std::move(pairing));
    return number;
  }

  // Whether the rank no longer waits on the communicator: it aborted it and went on, or the job has
  // replaced it.
  bool HasMovedOn(int process, int membership) const {
    const Membership& left = job_.processes[process].memberships[membership];
    return context_.recovery.is_abandoned[job_.seats[process][membership].communicator] ||
           ((left.state == CommState::kAborted || left.state == CommState::kFailed) &&
            left.ended != 0 && left.ended < context_.activities[process].last_call);
  }

  // The very last calls may be aborts, or may not have returned.
  static bool HasOnlyQueuedCalls(const Process& process) {
    const auto latest =
        process.calls.latest() | std::views::reverse | std::views::take(kFewestCalls / 4);
    return std::ranges::count(latest, Progress::kQueued, &Call::progress) > 0 &&
           std::ranges::count(process.calls.UnderWay(), Progress::kStarted, &Call::progress) == 0;
  }

  // The host ran so far ahead that every kept call is queued behind one that is no longer kept.
  // Returns that one's index, or 0.
  uint64_t LostUnfinished(const Participant& participant) const {
    const Member& member = *participant.member;
    if (participant.issued.at_least == 0 || !has_only_queued_[member.process]) return 0;
    const auto is_queued = [&](uint64_t index) {
      const Call* call = FindRecord(job_, member, participant.key, index);
      return call != nullptr && call->progress == Progress::kQueued;
    };
    if (!is_queued(participant.issued.at_least)) return 0;
    for (const Call& call : job_.ProcessOf(member).calls.ForwardsOn(member.membership)) {
      if (call.index != 0 && SequenceKeyOf(call) == participant.key)
        return call.progress == Progress::kQueued && WasIssued(call) ? call.index - 1 : 0;
    }
    return 0;
  }

  // A dump shows Gloo's works as it does NCCL's: in order, and finished or not.
  static bool IsRecordedGloo(const Process& process, uint16_t membership) {
    return process.BackendOf(membership) == Backend::kGloo &&
           !process.memberships[membership].has(Facet::kWorkStatus);
  }

  void KeepUnmatched(int t) {
    Pairing& pairing = paired_.pairings[t];
    if (pairing.kind == SequenceKey::kCreation) return;
    uint64_t matched = std::numeric_limits<uint64_t>::max();
    for (const Participant& participant : pairing.participants) {
      if (participant.issued.is_exact) matched = std::min(matched, participant.issued.at_least);
    }
    issued_by_all_[t] = matched;
    if (job_.communicators[pairing.communicator].backend == Backend::kStore) return;
    for (int s = 0; s < std::ssize(pairing.participants); ++s) {
      Participant& participant = pairing.participants[s];
      const Member& member = *participant.member;
      if (IsRecordedGloo(job_.ProcessOf(member), member.membership) ||
          HasMovedOn(member.process, member.membership))
        continue;
      const Sequence* sequence = SequenceOf(job_.MembershipOf(member), participant.key);
      const bool shows_progress = sequence != nullptr && sequence->completed &&
                                  job_.MembershipOf(member).has(Facet::kEveryCall);
      if (const uint64_t lost = shows_progress ? 0 : LostUnfinished(participant)) {
        AddStep(participant.rank_index, {nullptr, lost, t, s, true});
        continue;
      }
      const uint64_t first =
          (shows_progress ? participant.completed : std::max(matched, participant.completed));
      if (participant.issued.at_least <= first) continue;
      if (const Call* call = FindRecord(job_, member, participant.key, first + 1)) {
        const size_t position = job_.ProcessOf(member).calls.Before(*call).size();
        first_needed_[member.process] = std::min(first_needed_[member.process], position);
      } else if (job_.MembershipOf(member).has(Facet::kEveryCall) ||
                 FindRecord(job_, member, participant.key, participant.issued.at_least) ==
                     nullptr) {
        AddStep(participant.rank_index, {nullptr, first + 1, t, s, shows_progress});
      }
    }
  }

  void AddSteps(int p) {
    const Process& process = job_.processes[p];
    const size_t share = std::max(kFewestCalls, kReplayBudget / job_.processes.size());
    const size_t size = process.calls.size();
    const size_t first = process.has(Facet::kEveryCall)
                             ? std::min(first_needed_[p], size - std::min(share, size))
                             : 0;
    if (seats_[p].empty()) return;
    std::vector<ReplayStep>& steps = paired_.steps[seats_[p].front().rank_index];
    steps.reserve(steps.size() + size - first);
    for (auto call = process.calls.UnderWay();
         call != std::default_sentinel && call.position() < first; ++call) {
      if (call->outcome == Outcome::kInCall) AddStepOf(p, process.calls[call.position()]);
    }
    for (size_t i = first; i < size; ++i) AddStepOf(p, process.calls[i]);
  }

  void AddStepOf(int p, const Call& call) {
    const Process& process = job_.processes[p];
    if (MovesData(call.op) && IsRecordedGloo(process, call.membership)) return;
    const std::optional<SequenceKey> key = SequenceKeyOf(call);
    if (!key || !WasIssued(call) || HasMovedOn(p, call.membership)) return;
    const SeatPairings& seat = seats_[p][call.membership];
    ReplayStep step{&call, call.index, seat.first_pairing, seat.participant};
    if (key->kind == SequenceKey::kSplits) {
      step.pairing += 1;
      if (call.outcome == Outcome::kReturned && call.index <= issued_by_all_[step.pairing]) return;
    }
    if (key->kind == SequenceKey::kCreation) {
      const CommState state = process.memberships[call.membership].state;
      if (state != CommState::kCreating && call.outcome == Outcome::kReturned) return;
      step = {&call, 1, seat.first_pairing + 2, seat.participant};
    }
    if (IsSendOrRecv(call.op) && !PlaceOnPair(p, call, step)) return;
    if (step.index != 0) AddStep(seat.rank_index, step);
  }

  // Gloo runs its calls on the host, at once, and each shows whether it has finished. So one that
  // has not is no obstacle to the rank's later calls, and can hold it up only after the last of
  // them.
  void AddGlooSteps(int p) {
    const Process& process = job_.processes[p];
    for (auto at = process.calls.UnderWay(); at != std::default_sentinel; ++at) {
      if (at->progress != Progress::kStarted || at->index == 0 ||
          !IsRecordedGloo(process, at->membership) || HasMovedOn(p, at->membership))
        continue;
      const Call& call = process.calls[at.position()];
      // A rank that has gone on has dealt with a failure, or has a thread that listens for orders.
      const Nanos until = call.entered + Nanos{call.duration_us} * 1000;
      const bool is_outlived = context_.activities[p].last_call > until + kOneBurst;
      if (is_outlived && (call.outcome == Outcome::kFailed || call.op == Op::kRecv)) continue;
      const SeatPairings& seat = seats_[p][call.membership];
      ReplayStep step{&call, call.index, seat.first_pairing, seat.participant, true};
      if (IsSendOrRecv(call.op) && !PlaceOnPair(p, call, step)) continue;
      Participant& participant = paired_.pairings[step.pairing].participants[step.participant];
      participant.completed = std::min(participant.completed, call.index - 1);
      paired_.steps[seat.rank_index].push_back(step);
    }
  }

  bool PlaceOnPair(int p, const Call& call, ReplayStep& step) {
    const int c = job_.seats[p][call.membership].communicator;
    const int self = job_.processes[p].memberships[call.membership].rank;
    const bool sends = call.op == Op::kSend;
    if (self < 0 || call.peer < 0) return false;
    step.pairing =
        sends ? TransferPairing(c, self, call.peer) : TransferPairing(c, call.peer, self);
    auto& participants = paired_.pairings[step.pairing].participants;
    step.participant = sends ? 0 : static_cast<int>(participants.size()) - 1;
    // A dump that cannot count a pair's calls still shows which are unfinished: pair those.
    if (call.index == 0 && IsKnownUnfinished(call)) {
      Participant& participant = participants[step.participant];
      step.index = participant.started = ++participant.issued.at_least;
      paired_.pairings[step.pairing].is_uncounted = true;
    }
    return true;
  }

  // Inlined, the step stays in registers, which halves the time of a large job's millions.
  [[gnu::always_inline]] void AddStep(int rank_index, ReplayStep step) {
    Participant& participant = paired_.pairings[step.pairing].participants[step.participant];
    step.is_unfinished |= step.call != nullptr && IsKnownUnfinished(*step.call);
    const Progress progress = step.call != nullptr ? step.call->progress : Progress::kUnknown;
    participant.issued.at_least = std::max(participant.issued.at_least, step.index);
    if (progress == Progress::kDone)
      participant.completed = std::max(participant.completed, step.index);
    const bool has_started = progress == Progress::kStarted || step.index <= participant.completed;
    participant.started = has_started ? std::max(step.index, participant.completed)
                                      : std::min(participant.started, step.index - 1);
    paired_.steps[rank_index].push_back(step);
  }

  // A rank that printed no timeout is taken as absent from the collective that the others timed
  // out in, unless that finished somewhere or most ranks printed none.
  void JudgeSilence(Pairing& pairing) const {
    if (pairing.kind != SequenceKey::kCollectives) return;
    const auto is_silent = [&](const Participant& participant) {
      return job_.ProcessOf(*participant.member).silent;
    };
    uint64_t pending = std::numeric_limits<uint64_t>::max();
    uint64_t completed = 0;
    for (const Participant& participant : pairing.participants) {
      completed = std::max(completed, participant.completed);
      if (participant.started < participant.issued.at_least)
        pending = std::min(pending, participant.started + 1);
    }
    const auto silent = std::ranges::count_if(pairing.participants, is_silent);
    if (pending == std::numeric_limits<uint64_t>::max() || completed >= pending ||
        2 * silent > std::ssize(pairing.participants)) {
      return;
    }
    for (Participant& participant : pairing.participants) {
      if (!is_silent(participant) || participant.issued.at_least >= pending ||
          participant.issued.is_exact)
        continue;
      participant.issued.at_least = participant.started = pending - 1;
      participant.issued.is_exact = true;
      pairing.is_guessed = true;
    }
  }

  const Context& context_;
  const Job& job_;
  Pairings paired_;
  std::vector<std::vector<SeatPairings>> seats_;
  std::vector<size_t> first_needed_;
  std::vector<bool> has_only_queued_;    // Per process.
  std::vector<uint64_t> issued_by_all_;  // Per pairing.
  PairTable pairs_;
};

}  // namespace

Pairings PairCalls(const Context& context) {
  Pairings pairings = PairingBuilder(context).Build();
  AddShrinks(context, pairings);
  AddTeardowns(context, pairings);
  AddStoreWaits(context, pairings);
  return pairings;
}

Divergence PositionOn(const Job& job, const Pairing& pairing, uint64_t index) {
  const bool is_counted = pairing.kind == SequenceKey::kCollectives ||
                          (pairing.kind == SequenceKey::kSends && !pairing.is_uncounted);
  Divergence divergence{
      .communicator = pairing.communicator, .index = is_counted ? index : 0, .kind = pairing.kind};
  if (pairing.kind == SequenceKey::kSends) {
    const Communicator& communicator = job.communicators[pairing.communicator];
    const int sender = GlobalRank(job, communicator, pairing.sender);
    const int receiver = GlobalRank(job, communicator, pairing.receiver);
    if (sender >= 0 && receiver >= 0)
      std::tie(divergence.sender, divergence.receiver) = std::pair(sender, receiver);
  }
  return divergence;
}

std::vector<Side> AbsentSides(const Job& job, const std::vector<int>& ranks, bool diverged) {
  std::vector<Side> sides;
  std::map<std::pair<Op, uint64_t>, size_t> side_of_call;
  for (const int rank : ranks) {
    std::optional<CallView> last = LastCallOf(job, rank, Teardown::kLeftOut);
    const std::pair key(last ? last->call.op : Op::kUnknown,
                        last && last->stack ? last->stack->site : 0);
    const auto [at, is_new] = side_of_call.try_emplace(key, sides.size());
    if (is_new) sides.push_back({.last_call = std::move(last), .diverged = diverged});
    sides[at->second].ranks.push_back(rank);
  }
  return sides;
}

int RankIndexOf(const Job& job, int rank) {
  return static_cast<int>(std::ranges::lower_bound(job.ranks, rank, {}, &Rank::rank) -
                          job.ranks.begin());
}

std::vector<int> RanksOf(const Job& job, const std::vector<int>& rank_indices) {
  std::vector<int> ranks;
  ranks.reserve(rank_indices.size());
  for (const int rank_index : rank_indices) ranks.push_back(job.ranks[rank_index].rank);
  return Ascending(std::move(ranks));
}

const Participant* FindParticipant(const Pairing& pairing, int rank_index) {
  const auto found = std::ranges::find(pairing.participants, rank_index, &Participant::rank_index);
  return found == pairing.participants.end() ? nullptr : &*found;
}

}  // namespace ncclspy
