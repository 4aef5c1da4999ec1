#include "collector/sources/segment/activity.h"

#include <algorithm>
#include <bit>
#include <map>
#include <ranges>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "collector/sources/segment/exclusions.h"
#include "collector/sources/segment/records.h"
#include "collector/sources/segment/timing.h"
#include "collector/sources/segment/transports.h"

namespace ncclspy {
namespace {

template <typename Record>
std::vector<const Record*> SortedBy(const std::vector<Record>& records, auto key) {
  std::vector<const Record*> sorted;
  sorted.reserve(records.size());
  for (const Record& record : records) sorted.push_back(&record);
  std::ranges::stable_sort(sorted, {}, [&](const Record* record) { return key(*record); });
  return sorted;
}

// Those of a sequence, among records sorted by their sequence.
template <typename Record>
auto RecordsOf(const std::vector<const Record*>& sorted, uint32_t sequence) {
  return std::ranges::equal_range(sorted, sequence, {}, &Record::sequence);
}

bool IsUnreturned(const segment::Call& call) {
  return call.state == segment::CallState::kInCall || call.state == segment::CallState::kInGroup;
}

// A checkpoint is missing when the block size doubled during the copy.
void FillPrefixHashes(const segment::Sequence& recorded, segment::Aspect aspect,
                      const auto& checkpoints, History& history) {
  if (!std::has_single_bit(recorded.block_size)) return;
  for (uint64_t size = recorded.block_size; size != 0 && size <= recorded.accepted; size *= 2) {
    std::vector<uint64_t> hashes;
    for (const segment::Checkpoint* checkpoint : checkpoints) {
      const segment::Prefix& prefix = checkpoint->prefix;
      if (prefix.index == (hashes.size() + 1) * size && prefix.index <= recorded.accepted) {
        hashes.push_back(prefix.hash[aspect]);
      }
    }
    // Only the last may be absent for another reason: the writer was about to store it.
    if (!hashes.empty() && hashes.size() + 1 >= recorded.accepted / size) {
      history.block_size = size;
      history.prefix_hashes = std::move(hashes);
      return;
    }
  }
}

// The segment has the running hash of the arguments. Taking the latest calls out of it again gives
// earlier ones, so that ranks which have got to different calls still have a hash in common.
void FillLatestHashes(const segment::Sequence& recorded, std::span<const segment::Call* const> ring,
                      History& history) {
  constexpr size_t kMostBesideExactHistory = 8;
  const segment::Prefix& latest = recorded.latest[recorded.accepted % 2];
  if (latest.index != recorded.accepted || latest.index == 0) return;
  const bool is_exact = history.exact_through == recorded.accepted;
  std::vector<uint64_t> hashes = {latest.hash[segment::kArguments]};
  for (const segment::Call* call : ring | std::views::reverse) {
    if (call->index > latest.index) continue;
    if (call->index != latest.index + 1 - hashes.size() || call->index == 1 ||
        (is_exact && hashes.size() == kMostBesideExactHistory))
      break;
    hashes.push_back(segment::Unmix(hashes.back(), HashForMatching(*call, HashArguments(*call))));
  }
  history.latest_hashes.assign(hashes.rbegin(), hashes.rend());
  history.hashed_through = latest.index;
}

// Tells the sequences of a process apart, as a call and a Sequence both give it.
auto SequenceIdentity(const segment::Call* call) {
  using enum segment::Direction;
  if (segment::IsCollective(call->op)) return std::tuple(call->communicator, kCollective, -1);
  return std::tuple(call->communicator, call->op == segment::Op::kSend ? kSend : kRecv, call->peer);
}

class ActivityBuilder {
 public:
  ActivityBuilder(const segment::Image& image, SegmentStacks& stacks, Process& process)
      : image_(image), stacks_(stacks), process_(process) {}

  void Build() {
    AddMemberships();
    AddSequences();
    AddCalls();
    for (size_t i = 0; i < peers_.size(); ++i) {
      for (auto& [peer, traffic] : peers_[i]) {
        traffic.peer = peer;
        process_.memberships[i].peers.push_back(std::move(traffic));
      }
    }
    AllowForAnySource();
    AddSiteCounts();
    AddErrors();
    AddExceptions();
    const auto membership_of = [&](uint32_t communicator) { return MembershipOf(communicator); };
    AddTransports(image_, membership_of, process_);
    process_.timing = ReadTiming(
        image_, [&](uint16_t stack) { return stacks_.LatestPlace(stack); }, membership_of);
  }

 private:
  uint16_t MembershipOf(uint32_t communicator) const {
    const auto found = membership_by_id_.find(communicator);
    return found == membership_by_id_.end() ? kNoMembership : found->second;
  }

  Sequence& SequenceOf(uint16_t membership, segment::Direction direction, int peer) {
    if (direction == segment::Direction::kCollective) {
      return process_.memberships[membership].collectives;
    }
    PeerTraffic& traffic = peers_[membership][peer];
    return direction == segment::Direction::kSend ? traffic.sends : traffic.receives;
  }

  void AddMemberships() {
    for (const auto* recorded : SortedBy(image_.communicators, [](auto& c) { return c.id; })) {
      if (process_.memberships.size() == kNoMembership) {
        process_.memberships_incomplete = true;
        break;
      }
      if (membership_by_id_.try_emplace(recorded->id, process_.memberships.size()).second) {
        process_.memberships.push_back(ModelMembership(*recorded));
        const uint16_t parent = MembershipOf(recorded->parent_id);
        if (recorded->origin == segment::Origin::kShrink && parent != kNoMembership)
          process_.memberships.back().excluded =
              ExcludedRanks(recorded->detail, process_.memberships[parent].size);
      }
    }
    peers_.resize(process_.memberships.size());
  }

  Call LinkedCall(const segment::Call& recorded) {
    Call call = ModelCall(recorded);
    call.membership = MembershipOf(recorded.communicator);
    call.stack = stacks_.Place(recorded.stack, recorded.earlier_python_stack);
    if (process_.BackendOf(call.membership) == Backend::kGloo) call.stream = 0;
    return call;
  }

  void FillDepartures(const segment::Sequence& recorded, segment::Aspect aspect,
                      const auto& departures, History& history) {
    const uint64_t inexact_from = recorded.inexact_from[aspect];
    history.exact_through =
        inexact_from == 0 ? recorded.accepted : std::min(inexact_from - 1, recorded.accepted);
    for (const segment::Departure* departure : departures) {
      if (departure->distance[aspect] == 0 || departure->call.index > history.exact_through)
        continue;
      segment::Call accepted = departure->call;
      accepted.state = segment::CallState::kAccepted;
      accepted.flags &= ~segment::kUnfinished;  // It was, when this copy was made.
      history.departures.push_back({LinkedCall(accepted), departure->distance[aspect]});
    }
  }

  void AddSequences() {
    const auto departures =
        SortedBy(image_.departures, [](auto& d) { return std::pair(d.sequence, d.call.index); });
    const auto checkpoints =
        SortedBy(image_.checkpoints, [](auto& c) { return std::pair(c.sequence, c.prefix.index); });
    std::vector<const segment::Call*> accepted;
    for (const segment::Call& call : image_.calls) {
      if (call.state == segment::CallState::kAccepted && call.index != 0 &&
          segment::MovesData(call.op))
        accepted.push_back(&call);
    }
    std::ranges::sort(accepted, {},
                      [](auto* call) { return std::pair(SequenceIdentity(call), call->index); });
    uint32_t previous_id = 0;
    for (const auto* recorded : SortedBy(image_.sequences, [](auto& s) { return s.id; })) {
      const uint16_t membership = MembershipOf(recorded->communicator);
      if (std::exchange(previous_id, recorded->id) == recorded->id || membership == kNoMembership ||
          recorded->direction > segment::Direction::kRecv) {
        continue;
      }
      Sequence& sequence = SequenceOf(membership, recorded->direction, recorded->peer);
      sequence.issued = std::max(recorded->issued, recorded->accepted);
      accepted_[&sequence] = recorded->accepted;
      Histories& histories = sequence.EditHistories();
      for (const segment::Aspect aspect : {segment::kArguments, segment::kSites}) {
        History& history = aspect == segment::kArguments ? histories.arguments : histories.sites;
        FillDepartures(*recorded, aspect, RecordsOf(departures, recorded->id), history);
        FillPrefixHashes(*recorded, aspect, RecordsOf(checkpoints, recorded->id), history);
      }
      const std::tuple identity(recorded->communicator, recorded->direction, recorded->peer);
      FillLatestHashes(*recorded,
                       std::ranges::equal_range(accepted, identity, {}, SequenceIdentity),
                       histories.arguments);
    }
  }

  // The ring's calls, and those that threads are inside and the ring lacks, in order of entry.
  std::vector<segment::Call> RecentCalls() const {
    std::vector<segment::Call> calls = image_.calls;
    const auto order = [](const segment::Call& call) {
      return std::pair(call.entered, call.thread);
    };
    std::ranges::sort(calls, {}, order);
    const auto in_ring = static_cast<ptrdiff_t>(calls.size());
    for (const segment::Call& call : image_.thread_calls) {
      // A group's end or a graph's launch only repeats its last call.
      if (IsUnreturned(call) && ModelOp(call.op) != Op::kUnknown &&
          !std::ranges::binary_search(calls.begin(), calls.begin() + in_ring, order(call), {},
                                      order)) {
        calls.push_back(call);
      }
    }
    if (std::ssize(calls) > in_ring) std::ranges::sort(calls, {}, order);
    return calls;
  }

  void AddCalls() {
    absl::flat_hash_map<std::pair<uint32_t, uint16_t>, const segment::GpuProgress*> markers;
    if (image_.process.gpu_tracking == segment::GpuTracking::kOn) {
      for (const auto& gpu : image_.gpu_progress) markers[{gpu.communicator, gpu.stream}] = &gpu;
    }
    // A thread is in an open group from a call in it until it enters ncclGroupEnd.
    absl::flat_hash_map<uint16_t, uint32_t> open_group_of_thread;
    for (const segment::Call& call : image_.thread_calls) {
      if (IsUnreturned(call) && call.group != 0 && ModelOp(call.op) != Op::kUnknown)
        open_group_of_thread[call.thread] = call.group;
    }
    const std::vector<segment::Call> recent = RecentCalls();
    process_.calls.Edit().reserve(recent.size());
    for (const segment::Call& recorded : recent) {
      Call call = LinkedCall(recorded);
      if (call.op == Op::kUnknown ||
          (call.membership == kNoMembership && !IsUnreturned(recorded))) {
        continue;
      }
      if (recorded.flags & segment::kGpuTracked) {
        const auto marker = markers.find(std::pair(recorded.communicator, recorded.stream));
        if (marker != markers.end()) call.progress = ProgressOf(recorded, *marker->second);
      }
      if (call.membership == kNoMembership) call.index = 0;
      if (const auto open = open_group_of_thread.find(recorded.thread);
          open != open_group_of_thread.end() && open->second == recorded.group) {
        if (call.index != 0 && MovesData(call.op)) Uncount(call);
        call.outcome = Outcome::kInOpenGroup;
        call.index = 0;
      }
      if (call.index != 0) CountCall(call);
      process_.calls.Edit().push_back(call);
    }
  }

  static Progress ProgressOf(const segment::Call& call, const segment::GpuProgress& gpu) {
    if (call.entered <= gpu.finished) return Progress::kDone;
    if (call.entered > gpu.marked) return Progress::kUnknown;
    return call.entered <= gpu.started ? Progress::kStarted : Progress::kQueued;
  }

  Sequence& SequenceOf(const Call& call) {
    using enum segment::Direction;
    return SequenceOf(call.membership,
                      IsCollective(call.op)  ? kCollective
                      : call.op == Op::kSend ? kSend
                                             : kRecv,
                      call.peer);
  }

  // Takes back the provisional index of a call that was never launched, and those after it.
  void Uncount(const Call& call) {
    Sequence& sequence = SequenceOf(call);
    const auto accepted = accepted_.find(&sequence);
    sequence.issued = std::min(
        {sequence.issued, call.index - 1, accepted == accepted_.end() ? 0 : accepted->second});
    // The preload counts a very long group's calls as accepted, so where it began is then lost.
    if (image_.process.losses[segment::kGroupsOverflowed] != 0)
      sequence = {.issued_is_minimum = true};
  }

  // Calls are copied after the counters, and so may be ahead of them.
  void CountCall(const Call& call) {
    if (call.op == Op::kSplit) {
      uint64_t& splits = process_.memberships[call.membership].splits;
      splits = std::max(splits, call.index);
    }
    if (!MovesData(call.op)) return;
    Sequence& sequence = SequenceOf(call);
    sequence.issued = std::max(sequence.issued, call.index);
    if (call.progress == Progress::kDone) {
      sequence.completed = std::max(sequence.completed.value_or(0), call.index);
    } else if (call.progress != Progress::kUnknown && call.index == 1 && !sequence.completed) {
      sequence.completed = 0;
    }
  }

  // A receive from any source may have taken a send of any peer's.
  void AllowForAnySource() {
    for (const segment::Communicator& recorded : image_.communicators) {
      const uint16_t membership = MembershipOf(recorded.id);
      if ((recorded.flags & segment::kAnySource) == 0 || membership == kNoMembership) continue;
      for (PeerTraffic& traffic : process_.memberships[membership].peers)
        traffic.receives.issued_is_minimum = true;
    }
  }

  void AddExceptions() {
    for (const auto* recorded : SortedBy(image_.exceptions, [](auto& e) { return e.time; })) {
      const uint32_t stack = stacks_.Place(recorded->stack, 0);
      process_.exceptions.push_back({static_cast<Nanos>(recorded->time),
                                     static_cast<PythonException::Occasion>(recorded->occasion),
                                     segment::TextOf(recorded->type),
                                     segment::TextOf(recorded->message),
                                     stack != kNoStack ? process_.stacks[stack] : nullptr});
    }
  }

  void AddSiteCounts() {
    for (const auto* site : SortedBy(image_.site_counts, [](auto& s) { return s.first_entered; })) {
      const uint16_t membership = MembershipOf(site->communicator);
      if (membership == kNoMembership) continue;
      process_.memberships[membership].site_counts.Edit().push_back(
          {stacks_.LatestPlace(site->stack), site->calls});
    }
  }

  void AddErrors() {
    for (const auto* error : SortedBy(image_.errors, [](auto& e) { return e.time; })) {
      process_.errors.push_back({static_cast<Nanos>(error->time), error->result, OpOf(*error),
                                 MembershipOf(error->communicator), segment::TextOf(error->text)});
    }
  }

  // The model has no op for a group's end, so its error goes to the last call that it failed.
  Op OpOf(const segment::Error& error) const {
    if (error.op != segment::Op::kGroupEnd && error.op != segment::Op::kGraphLaunch) {
      return ModelOp(error.op);
    }
    const auto& calls = process_.calls;
    const auto after =
        std::ranges::upper_bound(calls, static_cast<Nanos>(error.time), {}, &Call::entered);
    const bool failed = after != calls.begin() && (after - 1)->outcome == Outcome::kFailed;
    return failed ? (after - 1)->op : Op::kUnknown;
  }

  const segment::Image& image_;
  SegmentStacks& stacks_;
  Process& process_;
  absl::flat_hash_map<uint32_t, uint16_t> membership_by_id_;
  absl::flat_hash_map<const Sequence*, uint64_t> accepted_;
  std::vector<std::map<int, PeerTraffic>> peers_;  // Per membership.
};

}  // namespace

void FillActivity(const segment::Image& image, SegmentStacks& stacks, Process& process) {
  ActivityBuilder(image, stacks, process).Build();
}

}  // namespace ncclspy
