#include "collector/operate/run/peer_snapshots.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/analysis/join/jobs.h"
#include "collector/base/clock.h"
#include "collector/operate/activity.h"
#include "collector/sources/snapshot/snapshot.h"

namespace ncclspy {
namespace {

constexpr Nanos kWaitForKnownPeer = 15 * kSecond;
// Nodes save once when they start, so one that never has probably does not share the folder.
constexpr Nanos kWaitForUnknownPeer = 3 * kSecond / 2;

// Adds what decides a process's job. Its calls would be costly to copy.
void AddOutlines(const Evidence& evidence, Evidence& outlines) {
  for (const Process& process : evidence.processes) {
    Process& outline =
        outlines.processes.emplace_back(Process{.host = process.host,
                                                .pid = process.pid,
                                                .pid_namespace = process.pid_namespace,
                                                .start_ticks = process.start_ticks,
                                                .launch = process.launch,
                                                .settings = process.settings,
                                                .clock = process.clock,
                                                .unix_offset = process.unix_offset,
                                                .started = process.started,
                                                .sampled = process.sampled,
                                                .last_alive = process.last_alive,
                                                .liveness = process.liveness});
    for (const Membership& m : process.memberships) {
      // Without its counts, one that was aborted after use would pass for one never joined.
      const bool was_used = m.state != CommState::kDestroyed && !m.never_joined();
      outline.memberships.push_back({.id = m.id,
                                     .alias_id = m.alias_id,
                                     .size = m.size,
                                     .rank = m.rank,
                                     .gpu = m.gpu,
                                     .state = was_used ? CommState::kReady : m.state,
                                     .id_is_stale = m.id_is_stale,
                                     .backend = m.backend});
    }
  }
}

}  // namespace

bool IsOtherSnapshot(const std::string& name, const LocalJob& job) {
  return name != job.snapshot_name && name.ends_with(kSnapshotExtension);
}

std::optional<Evidence> ReadOtherSnapshot(SaveFolder& folder, const std::string& name,
                                          const LocalJob& job) {
  const auto bytes = folder.Read(name);
  if (!bytes.ok()) return std::nullopt;
  Evidence evidence = DecodeSnapshots(*bytes, name);
  // This node's own, under the name that it had before.
  std::erase_if(evidence.processes,
                [&](const Process& process) { return job.processes.contains(KeyOf(process)); });
  if (evidence.processes.empty()) evidence.events.clear();
  return evidence;
}

// Returns whether any file was read.
bool PeerSnapshots::Refresh() {
  const auto listing = folder_.ListNew(job_.file_prefix);
  if (!listing.ok()) return false;
  // A node renames its snapshot if a rank that started earlier shows up late.
  std::erase_if(files_, [&](const auto& file) { return !listing->contains(file.first); });
  bool has_read = false;
  for (const auto& [name, stamp] : *listing) {
    if (!IsOtherSnapshot(name, job_)) continue;
    File& file = files_[name];
    if (file.stamp == stamp) continue;
    std::optional<Evidence> evidence = ReadOtherSnapshot(folder_, name, job_);
    if (!evidence) continue;
    file = {.stamp = stamp, .evidence = *std::move(evidence), .answered = true};
    file.ended = std::ranges::all_of(file.evidence.processes, &Process::ended);
    has_read = true;
  }
  return has_read;
}

// Returns whether the job lacks ranks even with them.
bool PeerSnapshots::FindPeers(const Evidence& own) {
  Evidence outlines;
  AddOutlines(own, outlines);
  for (const auto& [name, file] : files_) AddOutlines(file.evidence, outlines);
  for (const Job& job : JoinJobs(std::move(outlines))) {
    std::set<uint64_t> keys;
    for (const Process& process : job.processes) keys.insert(KeyOf(process));
    if (std::ranges::none_of(job_.processes, [&](uint64_t key) { return keys.contains(key); }))
      continue;
    for (auto& [name, file] : files_) {
      const auto member = std::ranges::find_if(
          file.evidence.processes, [&](const Process& p) { return keys.contains(KeyOf(p)); });
      file.member = member == file.evidence.processes.end() ? 0 : KeyOf(*member);
    }
    return LacksRanks(job);
  }
  return false;
}

void PeerSnapshots::ExpectAnswers() {
  Refresh();
  for (auto& [name, file] : files_) file.answered = file.ended;
}

Evidence PeerSnapshots::Await(const Evidence& own) {
  Refresh();
  bool lacks_ranks = FindPeers(own);
  for (const Nanos asked = SteadyNow();;) {
    const bool expects_known_peer = std::ranges::any_of(files_, [](const auto& named) {
      return named.second.member != 0 && !named.second.answered && !named.second.given_up;
    });
    const Nanos patience = expects_known_peer              ? kWaitForKnownPeer
                           : lacks_ranks && !asked_before_ ? kWaitForUnknownPeer
                                                           : 0;
    if (SteadyNow() - asked >= patience) break;
    SleepFor(50 * kMillisecond);
    if (Refresh()) lacks_ranks = FindPeers(own);
  }
  asked_before_ = true;

  // Other attempts are kept too: they show which ranks are not of this one.
  Evidence merged;
  for (auto& [name, file] : files_) {
    file.given_up = !file.answered;
    if (file.answered || file.member == 0) {
      merged.Append(Evidence(file.evidence));
    } else {
      merged.gaps.push_back(absl::StrCat(
          "Node ", file.evidence.processes.front().host,
          " did not save when asked, so it may be down. Its last snapshot is ", name, "."));
    }
  }
  return merged;
}

std::vector<uint64_t> PeerSnapshots::Members() const {
  std::vector<uint64_t> members(job_.processes.begin(), job_.processes.end());
  for (const auto& [name, file] : files_) {
    if (file.member != 0) members.push_back(file.member);
  }
  return members;
}

std::string PeerSnapshots::NamePattern() const {
  // The job and the attempt, as far as all the names agree on them.
  const std::string& own = job_.snapshot_name;
  std::string shared = own.substr(0, own.find('.', own.find('.') + 1) + 1);
  bool has_peer = false;
  for (const auto& [name, file] : files_) {
    has_peer |= file.member != 0;
    if (file.member != 0 && !name.starts_with(shared)) shared = job_.file_prefix;
  }
  return has_peer ? shared + "*" : "";
}

}  // namespace ncclspy
