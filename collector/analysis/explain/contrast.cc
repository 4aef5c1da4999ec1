#include "collector/analysis/explain/contrast.h"

#include <algorithm>

#include "collector/model/queries.h"

namespace ncclspy {
namespace {

std::vector<SideState::Moment> MomentsOf(const Job& job, const SideState& state,
                                         const std::vector<int>& ranks, int communicator) {
  std::vector<SideState::Moment> moments;
  // Calls that move no data block their rank.
  if (!state.call || (!MovesData(state.call->call.op) && state.call->call.op != Op::kUnknown)) {
    for (const int rank : ranks) {
      if (const Process* process = job.ProcessOfRank(rank))
        moments.push_back({nullptr, process, std::max(process->sampled, process->last_alive)});
    }
    return moments;
  }
  const Call& call = state.call->call;
  for (const Member& member : job.communicators[communicator].members) {
    if (!std::ranges::binary_search(ranks, member.rank)) continue;
    const std::optional<CallView> own =
        CallAt(job, member, SequenceKeyOf(call).value_or(SequenceKey{}), call.index);
    moments.push_back({&member, &job.ProcessOf(member), own ? own->call.entered : 0});
  }
  return moments;
}

std::optional<uint32_t> AgreedPasses(const std::vector<SideState::Moment>& moments) {
  std::optional<uint32_t> agreed;
  for (const SideState::Moment& moment : moments) {
    const auto pass = LatestPassAt(*moment.process->training, moment.time);
    if (!pass || agreed.value_or(pass->number) != pass->number) return std::nullopt;
    agreed = pass->number;
  }
  return agreed;
}

SideState StateOfSide(const Job& job, const Verdict& verdict, const Side& side) {
  SideState state{.ranks = side.ranks, .call = side.call};
  int communicator = verdict.first_divergence ? verdict.first_divergence->communicator : 0;
  if (const Wait* wait = WaitInsteadOfCall(verdict, side)) {
    state.call = wait->call;
    communicator = wait->communicator;
  }
  const std::vector<int> asked = RanksToAsk(state.ranks);
  state.moments = MomentsOf(job, state, asked, communicator);
  if (state.moments.size() == asked.size()) state.backward_passes = AgreedPasses(state.moments);
  return state;
}

}  // namespace

std::vector<int> RanksToAsk(const std::vector<int>& side) {
  constexpr size_t kMost = 1024;
  if (side.size() <= kMost) return side;
  // A fixed stride could meet only one place in every tensor or pipeline group.
  std::vector<int> asked;
  for (size_t i = 0; i < kMost; ++i) {
    const size_t from = side.size() * i / kMost, to = side.size() * (i + 1) / kMost;
    asked.push_back(side[from + i % (to - from)]);
  }
  return asked;
}

Contrast ContrastSides(const Job& job, const Verdict& verdict) {
  if (!verdict.first_divergence || verdict.first_divergence->sides.empty())
    return {.odd = StateOfSide(job, verdict, {.ranks = verdict.culprits})};
  const std::vector<Side>& sides = verdict.first_divergence->sides;
  Contrast contrast{.odd = StateOfSide(job, verdict, sides.front())};
  const auto rest = std::max_element(sides.begin() + 1, sides.end(), [](auto& a, auto& b) {
    const auto standing = [](const Side& side) {
      return std::tuple(!side.diverged, side.call.has_value(), side.ranks.size());
    };
    return standing(a) < standing(b);
  });
  if (rest != sides.end() && !rest->diverged) contrast.rest = StateOfSide(job, verdict, *rest);
  return contrast;
}

}  // namespace ncclspy
