#include "collector/analysis/join/event_order.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <map>
#include <tuple>

#include "collector/analysis/thresholds.h"

namespace ncclspy {
namespace {

// By the key of each process: when the first process of its host failed, as Unix time.
std::map<uint64_t, Nanos> FirstFailures(std::span<const Process> processes) {
  std::map<std::string, Nanos> by_host;
  for (const Process& process : processes) {
    Nanos& first =
        by_host.try_emplace(process.host, std::numeric_limits<Nanos>::max()).first->second;
    if (Failed(process)) first = std::min(first, process.last_alive + process.unix_offset);
  }
  std::map<uint64_t, Nanos> by_key;
  for (const Process& process : processes) by_key[KeyOf(process)] = by_host[process.host];
  return by_key;
}

// Snapshots of two nodes, or of two moments, may hold one line twice. The fuller reading stays.
void DropRepeats(std::vector<Event>& events) {
  const auto identity = [](const Event& e) {
    return std::tie(e.file, e.line, e.code, e.text, e.ranks, e.host, e.pid);
  };
  std::ranges::sort(events, [&](const Event& a, const Event& b) {
    const auto worth = [](const Event& e) {
      return std::tuple(e.repeats, e.circumstances ? e.circumstances->steps_at_end : 0,
                        e.job_of_process);
    };
    return identity(a) != identity(b) ? identity(a) < identity(b) : worth(a) > worth(b);
  });
  events.erase(std::ranges::unique(events, {}, identity).begin(), events.end());
}

void Sort(std::vector<Event>& events, std::span<const Process> processes) {
  if (events.size() < 2) return;
  std::map<uint64_t, Nanos> failures = FirstFailures(processes);
  const auto logged = std::ranges::find_if(events, [](const Event& e) { return !e.file.empty(); });
  // Stamps order files among each other; within one, lines do.
  const bool by_stamp = std::ranges::any_of(
      events, [&](const Event& e) { return !e.file.empty() && !InOneFile(e, *logged); });
  std::ranges::stable_sort(events, {}, [&](const Event& e) {
    return std::tuple<int64_t, Nanos, size_t, const std::string&, uint64_t, uint64_t>(
        by_stamp ? e.log_time : 0, failures[e.job_of_process], e.file.size(), e.file,
        e.job_of_process, e.line);
  });
}

}  // namespace

void OrderEvents(std::vector<Event>& events, std::span<const Process> processes) {
  DropRepeats(events);
  Sort(events, processes);
}

// Nodes may each have a file of one name.
bool InOneFile(const Event& a, const Event& b) {
  return a.file == b.file && a.job_of_process == b.job_of_process;
}

bool ComesAfter(const Event& a, const Event& b) {
  const Nanos lead = (a.log_time - b.log_time) * kSecond;
  if (a.circumstances->is_timed && b.circumstances->is_timed && std::abs(lead) > kClockSkew)
    return (lead > 0) == (std::abs(lead) < kHalfYearOfSeconds * kSecond);
  return InOneFile(a, b) && a.line > b.line;
}

bool FollowsAtOnce(const Event& a, const Event& b) {
  return ComesAfter(a, b) &&
         (!InOneFile(a, b) ||
          a.circumstances->steps_at_first < b.circumstances->steps_at_last + kStepsOfProgress);
}

}  // namespace ncclspy
