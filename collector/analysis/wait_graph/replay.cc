#include "collector/analysis/wait_graph/replay.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "collector/analysis/wait_graph/components.h"
#include "collector/analysis/wait_graph/cycles.h"
#include "collector/model/hash.h"

namespace ncclspy {
namespace {

constexpr uint64_t kEndless = std::numeric_limits<uint64_t>::max();
// NCCL buffers 4 MiB in each channel, and may spread a transfer over 32. Sockets add their own.
constexpr uint64_t kChannelBufferBytes = 4 << 20;
constexpr uint64_t kNcclBufferBytes = 32 * kChannelBufferBytes;
constexpr uint64_t kAlwaysBufferedBytes = 32 << 10;

// Whether the operation cannot finish on any rank until every rank has started it.
bool Synchronises(Op op) {
  return op == Op::kAllReduce || op == Op::kAllGather || op == Op::kReduceScatter ||
         op == Op::kAllToAll;
}

// The replay first assumes that a rank starts each launch only when the one before it has finished.
// If rank 0 issued A, B and rank 1 issued B, A, that gives a cycle. The replay then lets B overtake
// A where they are on different streams, or A finish alone where NCCL buffers it.
class Replayer {
 public:
  Replayer(const Context& context, Pairings& paired, const std::vector<Mismatch>& mismatches)
      : context_(context),
        job_(context.job),
        pairings_(paired.pairings),
        steps_(paired.steps),
        states_(pairings_.size()),
        next_(steps_.size()) {
    for (const Mismatch& mismatch : mismatches) states_[mismatch.pairing].mismatch = mismatch.index;
  }

  WaitGraph Run() && {
    for (size_t t = 0; t < pairings_.size(); ++t) Recount(t);
    for (int rank_index = 0; rank_index < std::ssize(steps_); ++rank_index)
      runnable_.push_back(rank_index);
    do {
      while (!runnable_.empty()) {
        const int rank_index = runnable_.back();
        runnable_.pop_back();
        Advance(rank_index);
      }
      DrawGraph();
    } while (LoosenCycles());
    Conclude();
    return std::move(result_);
  }

 private:
  struct PairingState {
    uint64_t open_through = 0;  // Every seen participant has started the calls up to this.
    int holding = 0;            // How many participants have started no more.
    bool has_sleepers = false;
    uint64_t completed = 0;  // The most that any participant has finished.
    uint64_t mismatch = 0;
  };

  static uint64_t Reach(const Participant& participant) {
    return !participant.issued.is_exact && participant.started >= participant.issued.at_least
               ? kEndless
               : participant.started;
  }
  Participant& ParticipantOf(const ReplayStep& step) const {
    return pairings_[step.pairing].participants[step.participant];
  }

  void Recount(size_t t) {
    PairingState& state = states_[t];
    state.open_through = kEndless;
    for (const Participant& participant : pairings_[t].participants) {
      state.completed = std::max(state.completed, participant.completed);
      if (Reach(participant) < state.open_through) state.holding = 0;
      state.open_through = std::min(state.open_through, Reach(participant));
      state.holding += Reach(participant) == state.open_through;
    }
    if (!std::exchange(state.has_sleepers, false)) return;
    const auto sleepers = sleepers_.extract(t);
    runnable_.insert(runnable_.end(), sleepers.mapped().begin(), sleepers.mapped().end());
  }

  void Start(int pairing, Participant& participant, uint64_t index) {
    if (index <= participant.started) return;
    const bool was_holding = Reach(participant) == states_[pairing].open_through;
    participant.started = index;
    if (was_holding && --states_[pairing].holding == 0) Recount(pairing);
  }

  // The calls that the rank launches next: one, a group, or all whose records and order are lost.
  std::span<const ReplayStep> Launch(int rank_index) const {
    const auto rest = std::span(steps_[rank_index]).subspan(next_[rank_index]);
    if (rest.empty()) return rest;
    const Call* first = rest.front().call;
    size_t size = 1;
    while (first == nullptr && size < rest.size() && rest[size].call == nullptr) ++size;
    while (first != nullptr && first->group != 0 && size < rest.size() &&
           rest[size].call != nullptr && rest[size].call->group == first->group &&
           rest[size].call->thread == first->thread) {
      ++size;
    }
    return rest.first(size);
  }

  // Rank 0 has finished all-reduce #8, which needs rank 1, yet rank 1 reports #7 as unfinished. So
  // rank 1's GPU has failed. Only a framework's works show that, as NCCL's #7 and #8 may be one
  // launch.
  bool IsLeftBehind(const ReplayStep& step) const {
    const uint64_t completed = states_[step.pairing].completed;
    // If rank 1 does not even show #8 as issued, its dump is merely older than rank 0's.
    return completed > step.index && !ParticipantOf(step).issued.Lacks(completed) &&
           Synchronises(step.call->op) &&
           job_.MembershipOf(*ParticipantOf(step).member).has(Facet::kWorkStatus);
  }

  StopPoint::State StateOf(const ReplayStep& step) const {
    const PairingState& state = states_[step.pairing];
    if (step.index <= ParticipantOf(step).completed) return StopPoint::kFree;
    if (step.index == state.mismatch) return StopPoint::kMismatched;
    const bool unfinished = step.is_unfinished;
    if (unfinished && step.call != nullptr &&
        (step.call->progress == Progress::kQueued || IsLeftBehind(step))) {
      return step.call->outcome == Outcome::kReturned ? StopPoint::kStreamStuck
             : state.open_through < step.index        ? StopPoint::kWaiting
                                                      : StopPoint::kHeld;
    }
    if (state.open_through < step.index) return StopPoint::kWaiting;
    return unfinished || pairings_[step.pairing].kind == SequenceKey::kCreation ? StopPoint::kHeld
                                                                                : StopPoint::kFree;
  }

  void Advance(int rank_index) {
    for (auto launch = Launch(rank_index); !launch.empty(); launch = Launch(rank_index)) {
      for (const ReplayStep& step : launch) {
        if (StateOf(step) != StopPoint::kStreamStuck || step.call->progress != Progress::kQueued) {
          Start(step.pairing, ParticipantOf(step), step.index);
        }
      }
      for (const ReplayStep& step : launch) {
        if (StateOf(step) == StopPoint::kFree) continue;
        states_[step.pairing].has_sleepers = true;
        sleepers_[step.pairing].push_back(rank_index);
        return;
      }
      next_[rank_index] += launch.size();
    }
  }

  StopPoint StopPointOf(int rank_index) const {
    static constexpr int kWeight[] = {0, 2, 1, 3, 4};  // By StopPoint::State.
    StopPoint stop;
    for (const ReplayStep& step : Launch(rank_index)) {
      const StopPoint::State state = StateOf(step);
      if (kWeight[state] > kWeight[stop.state]) stop = {state, step};
    }
    return stop;
  }

  // Whether a send that exceeds one channel's buffer was buffered all the same. That takes
  // evidence: the work has finished, or the line's first send needed buffering too and the rank has
  // reached that line again.
  bool SeemsToFit(int rank_index, const Call& call) const {
    const int p = job_.ranks[rank_index].process;
    if (EndedCleanly(job_.processes[p])) return context_.activities[p].aborted == 0;
    if (context_.WatchdogCovers(p, call)) return context_.activities[p].unfinished < kShortestHang;
    if (buffered_lines_.contains({rank_index, call.stack})) return true;
    const auto from_line = [&](const ReplayStep& step) {
      return step.call != nullptr && step.call->stack == call.stack;
    };
    const std::span steps(steps_[rank_index]);
    return std::ranges::none_of(steps.first(next_[rank_index]), from_line) &&
           std::ranges::any_of(steps.subspan(next_[rank_index] + Launch(rank_index).size()),
                               from_line);
  }

  // Whether nothing shows that the rank is really held up by its launch.
  bool MayBeBuffered(int rank_index) const {
    const int p = job_.ranks[rank_index].process;
    const bool is_last = next_[rank_index] + Launch(rank_index).size() == steps_[rank_index].size();
    if (is_last && context_.activities[p].unfinished >= kShortestHang) return false;
    // How much NCCL buffers depends on the transport, so an unanswered call gets less credit.
    const auto is_vouched_for = [&](const Call& call) {
      return context_.WatchdogCovers(p, call) || EndedCleanly(job_.processes[p]);
    };
    return std::ranges::all_of(Launch(rank_index), [&](const ReplayStep& step) {
      const auto has_it = [&](const Participant& participant) {
        return participant.issued.Includes(step.index);
      };
      return StateOf(step) == StopPoint::kFree ||
             (MayFinishAlone(job_, ParticipantOf(step), step.call) &&
              (Bytes(*step.call) <= kChannelBufferBytes || SeemsToFit(rank_index, *step.call)) &&
              (is_vouched_for(*step.call) || Bytes(*step.call) <= kAlwaysBufferedBytes ||
               std::ranges::all_of(pairings_[step.pairing].participants, has_it)));
    });
  }

  // Whether a step without a record may really have been issued after the step `other`, which
  // counts from the rank's next one. It is replayed first, but only its own sequence shows its
  // place.
  bool MayComeLater(int rank_index, const ReplayStep& step, ptrdiff_t other) const {
    if (step.call != nullptr ||
        !job_.MembershipOf(*ParticipantOf(step).member).has(Facet::kEveryCall))
      return false;
    const auto later = std::span(steps_[rank_index]).subspan(next_[rank_index]);
    return other < std::ssize(later) && std::ranges::none_of(
                                            later.first(other + 1),
                                            [&](const ReplayStep& kept) {
                                              return kept.call != nullptr &&
                                                     &ParticipantOf(kept) == &ParticipantOf(step);
                                            });
  }

  // Whether the launch that the participant's rank waits in is known to keep it from the pairing's
  // next call.
  bool IsKeptFrom(int pairing, const Participant& participant) const {
    const auto launch = Launch(participant.rank_index);
    const Process& process = job_.processes[job_.ranks[participant.rank_index].process];
    if (launch.empty() || MayBeBuffered(participant.rank_index)) return false;
    const auto later =
        std::span(steps_[participant.rank_index]).subspan(next_[participant.rank_index]);
    const auto needed = std::ranges::find_if(later, [&](const ReplayStep& step) {
      return step.pairing == pairing && &ParticipantOf(step) == &participant &&
             step.index > participant.started;
    });
    const Call* wanted = needed == later.end() ? nullptr : needed->call;
    if (wanted != nullptr && wanted->progress == Progress::kQueued) return true;
    if (wanted != nullptr && EndedCleanly(process) &&
        context_.activities[job_.ranks[participant.rank_index].process].aborted == 0)
      return false;
    return std::ranges::any_of(launch, [&](const ReplayStep& step) {
      if (StateOf(step) == StopPoint::kFree ||
          MayComeLater(participant.rank_index, step, needed - later.begin()))
        return false;
      if (pairings_[step.pairing].communicator == pairings_[pairing].communicator) return true;
      if (step.call == nullptr) return false;
      if (wanted == nullptr) return step.call->outcome != Outcome::kReturned;
      return wanted->stream != 0 && wanted->stream == step.call->stream;
    });
  }

  // Vertices are the ranks, then the blocked calls.
  void DrawGraph() {
    const int rank_indices = static_cast<int>(steps_.size());
    blocked_calls_.clear();
    graph_.assign(rank_indices, {});
    std::map<int, int> blocked_call_of_pairing;
    for (int rank_index = 0; rank_index < rank_indices; ++rank_index) {
      if (StopPointOf(rank_index).state != StopPoint::kWaiting) continue;
      for (const ReplayStep& step : Launch(rank_index)) {
        if (StateOf(step) != StopPoint::kWaiting) continue;
        const auto [at, is_new] =
            blocked_call_of_pairing.try_emplace(step.pairing, blocked_calls_.size());
        if (is_new)
          blocked_calls_.push_back(
              {.pairing = step.pairing, .index = states_[step.pairing].open_through + 1});
        auto& waiters = blocked_calls_[at->second].waiters;
        if (!waiters.empty() && waiters.back().rank_index == rank_index) continue;
        waiters.push_back({rank_index, step});
        graph_[rank_index].push_back(rank_indices + at->second);
      }
    }
    for (BlockedCall& blocked : blocked_calls_) {
      for (const Participant& participant : pairings_[blocked.pairing].participants) {
        if (Reach(participant) < blocked.index) blocked.absent.push_back(participant.rank_index);
      }
      graph_.push_back(blocked.absent);
    }
    components_ = StrongComponents(graph_);
  }

  int ComponentOfCall(size_t blocked) const { return components_[steps_.size() + blocked]; }

  BlockedCall Judged(BlockedCall blocked) const {
    blocked.proven &= !pairings_[blocked.pairing].awaits_any();
    for (const Participant& participant : pairings_[blocked.pairing].participants) {
      const StopPoint::State state = Reach(participant) < blocked.index
                                         ? StopPointOf(participant.rank_index).state
                                         : StopPoint::kFree;
      if (state == StopPoint::kFree || state == StopPoint::kStreamStuck) continue;
      const ReplayStep held_at = StopPointOf(participant.rank_index).step;
      const bool may_be_past =
          MayFinishAlone(job_, ParticipantOf(held_at), held_at.call) &&
          context_.activities[job_.ranks[participant.rank_index].process].unfinished <
              kShortestHang;
      // A step without a record stands for all earlier lost ones, and the rank may be in any of
      // them.
      const bool may_be_before = held_at.call == nullptr && held_at.is_unfinished &&
                                 held_at.index > ParticipantOf(held_at).completed + 1;
      if (may_be_past || may_be_before || !IsKeptFrom(blocked.pairing, participant))
        blocked.proven = false;
    }
    return blocked;
  }

  // A hash of who waits at which line, whatever the order of one component's blocked calls.
  uint64_t ShapeOf(const std::vector<size_t>& component) const {
    uint64_t shape = 0;
    for (const size_t k : component) {
      for (const BlockedCall::Waiter& waiter : blocked_calls_[k].waiters) {
        if (components_[waiter.rank_index] != ComponentOfCall(k)) continue;
        const uint32_t stack = waiter.step.call != nullptr ? waiter.step.call->stack : kNoStack;
        shape += Mix(Mix(Mix(1, waiter.rank_index), blocked_calls_[k].pairing), stack);
      }
    }
    return shape;
  }

  void NoteHazard(const std::vector<size_t>& component) {
    const uint64_t shape = ShapeOf(component);
    if (const auto known = hazard_of_shape_.find(shape); known != hazard_of_shape_.end()) {
      result_.hazards[known->second].recurs = true;
      return;
    }
    std::vector<BlockedCall> judged;
    judged.reserve(component.size());
    for (const size_t k : component) judged.push_back(Judged(blocked_calls_[k]));
    WaitComponent cyclic = std::move(CyclicComponents(judged).front());
    const auto is_lost = [](const BlockedCall::Waiter& member) {
      return member.step.call == nullptr;
    };
    if (std::ranges::any_of(WaitersIn(cyclic), is_lost)) return;
    hazard_of_shape_[shape] = result_.hazards.size();
    result_.hazards.push_back({std::move(cyclic)});
  }

  bool LoosenCycles() {
    std::vector<std::pair<int, Participant*>> overtaking;
    std::set<int> buffered;
    std::set<int> loosened;
    std::map<int, std::vector<size_t>> calls_of_component;
    for (size_t k = 0; k < blocked_calls_.size(); ++k)
      calls_of_component[ComponentOfCall(k)].push_back(k);
    for (size_t k = 0; k < blocked_calls_.size(); ++k) {
      for (Participant& participant : pairings_[blocked_calls_[k].pairing].participants) {
        if (Reach(participant) >= blocked_calls_[k].index ||
            components_[participant.rank_index] != ComponentOfCall(k))
          continue;
        if (MayBeBuffered(participant.rank_index)) {
          buffered.insert(participant.rank_index);
        } else if (participant.issued.Includes(blocked_calls_[k].index) &&
                   !IsKeptFrom(blocked_calls_[k].pairing, participant)) {
          overtaking.emplace_back(blocked_calls_[k].pairing, &participant);
        } else {
          continue;
        }
        if (loosened.insert(ComponentOfCall(k)).second)
          NoteHazard(calls_of_component.at(ComponentOfCall(k)));
      }
    }
    // Buffering is the smaller assumption, so a cycle gets that first.
    std::set<int> drained;
    for (const int rank_index : buffered) {
      drained.insert(components_[rank_index]);
      for (const ReplayStep& step : Launch(rank_index)) {
        if (step.call != nullptr) buffered_lines_.emplace(rank_index, step.call->stack);
      }
      next_[rank_index] += Launch(rank_index).size();
      runnable_.push_back(rank_index);
    }
    for (const auto& [pairing, participant] : overtaking) {
      if (drained.contains(components_[participant->rank_index])) continue;
      // Counters may show more calls than are kept; those are skipped in one go.
      const auto later =
          std::span(steps_[participant->rank_index]).subspan(next_[participant->rank_index]);
      const auto step = std::ranges::find_if(
          later, [&, t = pairing, s = participant](const ReplayStep& candidate) {
            return candidate.pairing == t && &ParticipantOf(candidate) == s &&
                   candidate.index > s->started;
          });
      Start(pairing, *participant,
            step != later.end() ? step->index : participant->issued.at_least);
    }
    return !loosened.empty();
  }

  void Conclude() {
    for (int rank_index = 0; rank_index < std::ssize(steps_); ++rank_index)
      result_.stops.push_back(StopPointOf(rank_index));
    // If ranks 0 and 1 are in an assumed cycle and also wait for rank 2, rank 2 explains the hang.
    std::set<int> leads_out;
    for (size_t vertex = 0; vertex < graph_.size(); ++vertex) {
      for (const int next : graph_[vertex]) {
        if (components_[next] != components_[vertex]) leads_out.insert(components_[vertex]);
      }
    }
    std::multimap<int, size_t, std::greater<>> farthest_first;
    for (size_t k = 0; k < blocked_calls_.size(); ++k)
      farthest_first.emplace(ComponentOfCall(k), k);
    for (const auto& [component, k] : farthest_first)
      result_.blocked_calls.push_back(Judged(blocked_calls_[k]));
    for (WaitComponent& component : CyclicComponents(result_.blocked_calls)) {
      if (!leads_out.contains(components_[component.front().absent.front()]) ||
          HasProvenCycle(component))
        result_.deadlocks.push_back(std::move(component));
    }
  }

  const Context& context_;
  const Job& job_;
  std::vector<Pairing>& pairings_;
  const std::vector<std::vector<ReplayStep>>& steps_;
  std::vector<PairingState> states_;
  absl::flat_hash_map<size_t, absl::InlinedVector<int, 8>> sleepers_;  // By pairing.
  std::vector<size_t> next_;
  std::vector<int> runnable_;
  std::vector<BlockedCall> blocked_calls_;
  std::vector<std::vector<int>> graph_;
  std::vector<int> components_;
  std::map<uint64_t, size_t> hazard_of_shape_;
  std::set<std::pair<int, uint32_t>> buffered_lines_;  // Rank index and stack.
  WaitGraph result_;
};

}  // namespace

bool IsAlwaysBuffered(const Call& call) {
  return call.op == Op::kSend && !IsKnownUnfinished(call) && Bytes(call) <= kAlwaysBufferedBytes;
}

bool MayFinishAlone(const Job& job, const Participant& participant, const Call* call) {
  if (call == nullptr || IsKnownUnfinished(*call) || Bytes(*call) > kNcclBufferBytes) return false;
  if (!HasRoot(call->op)) return call->op == Op::kSend;
  const bool is_root = call->peer == job.MembershipOf(*participant.member).rank;
  return is_root == (call->op == Op::kBroadcast || call->op == Op::kScatter);
}

WaitGraph Replay(const Context& context, Pairings& pairings,
                 const std::vector<Mismatch>& mismatches) {
  return Replayer(context, pairings, mismatches).Run();
}

}  // namespace ncclspy
