#include "collector/analysis/join/clocks.h"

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

// How much later than `a` the member `b` typically enters the same collective, by their clocks.
std::optional<Nanos> Lag(const Job& job, const Member& a, const Member& b) {
  std::map<uint64_t, Nanos> entered;
  for (const Call* call : LatestCollectives(job, a)) entered[call->index] = call->entered;
  std::vector<Nanos> lags;
  for (const Call* call : LatestCollectives(job, b)) {
    if (const auto at = entered.find(call->index); at != entered.end())
      lags.push_back(call->entered - at->second);
  }
  if (lags.empty()) return std::nullopt;
  return Median(std::move(lags));
}

}  // namespace

std::vector<const Call*> LatestCollectives(const Job& job, const Member& member) {
  const std::vector<Call>& calls = job.ProcessOf(member).calls;
  std::vector<const Call*> latest;
  for (size_t i = calls.size(); i > 0 && calls.size() - i < kLatestCalls; --i) {
    const Call& call = calls[i - 1];
    if (call.membership == member.membership && IsCollective(call.op) && call.index != 0 &&
        call.entered != 0 && call.outcome == Outcome::kReturned) {
      latest.push_back(&call);
    }
  }
  return latest;
}

std::vector<Nanos> AlignClocks(const Job& job) {
  std::map<std::string, Nanos> offsets;
  const auto clock_of = [&](const Member& member) -> const std::string& {
    return job.ProcessOf(member).clock;
  };
  if (!job.processes.empty())
    offsets[job.processes.front().clock] = job.processes.front().unix_offset;
  for (size_t known = 0; known != offsets.size();) {
    known = offsets.size();
    for (const Communicator& communicator : job.communicators) {
      const auto anchor = std::ranges::find_if(
          communicator.members, [&](const Member& m) { return offsets.contains(clock_of(m)); });
      if (anchor == communicator.members.end()) continue;
      for (const Member& member : communicator.members) {
        if (offsets.contains(clock_of(member))) continue;
        if (const auto lag = Lag(job, *anchor, member))
          offsets[clock_of(member)] = offsets.at(clock_of(*anchor)) - *lag;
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
