#include "collector/analysis/explain/contrast.h"

#include <algorithm>

#include "collector/model/queries.h"

namespace ncclspy {
namespace {

std::vector<Conduct::Moment> MomentsOf(const Job& job, const Conduct& conduct, int communicator) {
  std::vector<Conduct::Moment> moments;
  if (!conduct.call || !MovesData(conduct.call->call.op)) {
    for (const int rank : conduct.ranks) {
      if (const Process* process = job.ProcessOfRank(rank))
        moments.push_back({nullptr, process, std::max(process->sampled, process->last_alive)});
    }
    return moments;
  }
  const Call& call = conduct.call->call;
  for (const Member& member : job.communicators[communicator].members) {
    if (!std::ranges::binary_search(conduct.ranks, member.rank)) continue;
    const std::optional<CallView> own =
        CallAt(job, member, SequenceKeyOf(call).value_or(SequenceKey{}), call.index);
    moments.push_back({&member, &job.ProcessOf(member), own ? own->call.entered : 0});
  }
  return moments;
}

std::optional<uint32_t> AgreedPasses(const std::vector<Conduct::Moment>& moments) {
  std::optional<uint32_t> agreed;
  for (const Conduct::Moment& moment : moments) {
    const auto pass = LatestPassAt(moment.process->training, moment.time);
    if (!pass || agreed.value_or(pass->number) != pass->number) return std::nullopt;
    agreed = pass->number;
  }
  return agreed;
}

Conduct ConductOf(const Job& job, const Verdict& verdict, const Side& side) {
  Conduct conduct{.ranks = side.ranks, .call = side.call};
  int communicator = verdict.first_divergence ? verdict.first_divergence->communicator : 0;
  if (const Wait* wait = WaitInsteadOfCall(verdict, side)) {
    conduct.call = wait->call;
    communicator = wait->communicator;
  }
  conduct.moments = MomentsOf(job, conduct, communicator);
  if (conduct.moments.size() == conduct.ranks.size())
    conduct.backward_passes = AgreedPasses(conduct.moments);
  return conduct;
}

}  // namespace

Contrast ContrastSides(const Job& job, const Verdict& verdict) {
  if (!verdict.first_divergence || verdict.first_divergence->sides.empty())
    return {.odd = ConductOf(job, verdict, {.ranks = verdict.culprits})};
  const std::vector<Side>& sides = verdict.first_divergence->sides;
  Contrast contrast{.odd = ConductOf(job, verdict, sides.front())};
  const auto rest = std::max_element(sides.begin() + 1, sides.end(), [](auto& a, auto& b) {
    const auto standing = [](const Side& side) {
      return std::tuple(!side.diverged, side.call.has_value(), side.ranks.size());
    };
    return standing(a) < standing(b);
  });
  if (rest != sides.end() && !rest->diverged) contrast.rest = ConductOf(job, verdict, *rest);
  return contrast;
}

}  // namespace ncclspy
