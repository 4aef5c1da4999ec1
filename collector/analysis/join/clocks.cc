#include "collector/analysis/join/clocks.h"
#include "absl/container/flat_hash_map.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>

namespace ncclspy {
namespace {

Nanos Median(std::vector<Nanos> values) {
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

// How much later the member typically enters the same collectives as `anchor`, by their clocks.
std::optional<Nanos> Lag(const Job& job, const std::map<uint64_t, Nanos>& anchor,
                         const Member& member) {
  std::vector<Nanos> lags;
  for (const Call& call : LatestCollectives(job, member)) {
    if (const auto at = anchor.find(call.index); at != anchor.end())
      lags.push_back(call.entered - at->second);
  }
  if (lags.empty()) return std::nullopt;
  return Median(std::move(lags));
}

}  // namespace

std::vector<Call> LatestCollectives(const Job& job, const Member& member) {
  std::vector<Call> latest;
  size_t seen = 0;
  for (const Call& call : job.ProcessOf(member).calls.Backwards()) {
    if (call.membership == member.membership && IsCollective(call.op) && call.index != 0 &&
        call.entered != 0 && call.outcome == Outcome::kReturned) {
      latest.push_back(call);
    }
    if (++seen == kLatestCalls) break;
  }
  return latest;
}

std::vector<Nanos> AlignClocks(const Job& job) {
  absl::flat_hash_map<std::string_view, Nanos> offsets;
  const auto clock_of = [&](const Member& member) -> const std::string& {
    return job.ProcessOf(member).clock;
  };
  if (!job.processes.empty())
    offsets[job.processes.front().clock] = job.processes.front().unix_offset;
  for (size_t known = 0; known != offsets.size();) {
    known = offsets.size();
    for (const Communicator& communicator : job.communicators) {
      const auto is_aligned = [&](const Member& m) { return offsets.contains(clock_of(m)); };
      const auto anchor = std::ranges::find_if(communicator.members, is_aligned);
      if (anchor == communicator.members.end() ||
          std::ranges::all_of(communicator.members, is_aligned))
        continue;
      std::map<uint64_t, Nanos> entered;
      for (const Call& call : LatestCollectives(job, *anchor)) entered[call.index] = call.entered;
      for (const Member& member : communicator.members) {
        if (entered.empty() || is_aligned(member)) continue;
        if (const auto lag = Lag(job, entered, member))
          offsets.emplace(clock_of(member), offsets.at(clock_of(*anchor)) - *lag);
      }
    }
  }
  std::vector<Nanos> per_process;
  for (const Process& process : job.processes) {
    const auto offset = offsets.find(process.clock);
    per_process.push_back(offset != offsets.end() && !process.clock.empty() ? offset->second
                                                                            : process.unix_offset);
  }
  return per_process;
}

}  // namespace ncclspy
