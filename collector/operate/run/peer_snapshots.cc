#include "collector/operate/run/peer_snapshots.h"

#include <algorithm>
#include <set>
#include <span>

#include "absl/strings/str_cat.h"
#include "collector/analysis/join/jobs.h"
#include "collector/base/clock.h"
#include "collector/base/parallel.h"
#include "collector/operate/activity.h"
#include "collector/sources/normalise.h"
#include "collector/sources/snapshot/snapshot.h"

namespace ncclspy {
namespace {

constexpr Nanos kWaitForKnownPeer = 15 * kSecond;
// Nodes save once when they start, so one that never has probably does not share the folder.
constexpr Nanos kWaitForUnknownPeer = 3 * kSecond / 2;
// A file's inode may stay the same, as on a mounted bucket. So those of silent nodes are also
// opened.
constexpr Nanos kOpeningPeriod = kSecond;
constexpr size_t kFirstSample = 8;
constexpr size_t kReadTogether = 16;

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

Evidence DecodeOtherSnapshot(const std::shared_ptr<const std::string>& bytes,
                             const std::string& name, const LocalJob& job, Pools& pools) {
  Evidence evidence = DecodeSnapshots(bytes, name, pools);
  // This node's own, under the name that it had before.
  std::erase_if(evidence.processes,
                [&](const Process& process) { return job.processes.contains(KeyOf(process)); });
  if (evidence.processes.empty()) evidence.events.clear();
  return evidence;
}

// Notes which files have been replaced, each as an answer.
void PeerSnapshots::Refresh(bool trust_inodes) {
  auto listing = folder_.ListInodes(job_.file_prefix);
  if (!listing.ok()) return;
  // A node renames its snapshot if a rank that started earlier shows up late.
  std::erase_if(files_, [&](const auto& file) { return !listing->contains(file.first); });
  std::erase_if(*listing, [&](const auto& entry) {
    const auto file = files_.find(entry.first);
    return !IsOtherSnapshot(entry.first, job_) ||
           (file != files_.end() && file->second.inode == entry.second &&
            (trust_inodes || file->second.answered));
  });
  for (const auto& [name, stamp] : folder_.StampNew(*listing).value_or(SaveFolder::Listing())) {
    File& file = files_[name];
    if (file.stamp != stamp) file = {.stamp = stamp, .answered = true};
    file.inode = listing->at(name);
  }
}

// Reads and decodes up to `most` of the wanted files that are not at hand, and returns how many.
size_t PeerSnapshots::Load(size_t most, absl::FunctionRef<bool(const File&)> is_wanted) {
  std::vector<std::pair<const std::string*, File*>> loading;
  std::vector<std::string> unread;
  for (auto& [name, file] : files_) {
    if (file.evidence || file.read_failed || !is_wanted(file) || loading.size() == most) continue;
    loading.emplace_back(&name, &file);
    if (file.bytes == nullptr) unread.push_back(name);
  }
  for (size_t first = 0; first < unread.size(); first += kReadTogether) {
    const auto names =
        std::span(unread).subspan(first, std::min(kReadTogether, unread.size() - first));
    const auto contents = folder_.ReadEach({names.begin(), names.end()});
    for (size_t i = 0; i < names.size(); ++i) {
      File& file = files_[names[i]];
      file.bytes = contents[i].bytes;
      file.read_failed = file.bytes == nullptr;
      // The answer may have come since the folder was listed.
      if (!file.read_failed)
        file.answered |= std::exchange(file.stamp, contents[i].stamp) != contents[i].stamp;
    }
  }
  ParallelFor(loading.size(), [&](size_t i) {
    File& file = *loading[i].second;
    if (file.read_failed) return;
    const auto& processes =
        file.evidence.emplace(DecodeOtherSnapshot(file.bytes, *loading[i].first, job_, pools_))
            .processes;
    file.ended = std::ranges::all_of(processes, &Process::ended);
    if (!processes.empty()) file.host = processes.front().host;
  });
  return loading.size();
}

bool PeerSnapshots::AwaitsKnownPeer() const {
  return std::ranges::any_of(files_, [](const auto& named) { return named.second.is_awaited(); });
}

// Returns whether the job lacks ranks even with them.
bool PeerSnapshots::FindPeers(const Evidence& own) {
  Evidence outlines;
  AddOutlines(own, outlines);
  for (const auto& [name, file] : files_) {
    if (file.evidence) AddOutlines(*file.evidence, outlines);
  }
  for (const Job& job : JoinJobs(std::move(outlines))) {
    std::set<uint64_t> keys;
    for (const Process& process : job.processes) keys.insert(KeyOf(process));
    if (std::ranges::none_of(job_.processes, [&](uint64_t key) { return keys.contains(key); }))
      continue;
    for (auto& [name, file] : files_) {
      if (!file.evidence) continue;
      const auto member = std::ranges::find_if(
          file.evidence->processes, [&](const Process& p) { return keys.contains(KeyOf(p)); });
      file.member = member == file.evidence->processes.end() ? 0 : KeyOf(*member);
    }
    return LacksRanks(job);
  }
  return false;
}

void PeerSnapshots::ExpectAnswers() {
  for (auto& [name, file] : files_) file.answered = false;
  Refresh(/*trust_inodes=*/false);
  for (auto& [name, file] : files_) file.answered = false;
}

Evidence PeerSnapshots::Await(const Evidence& own) {
  const auto any = [](const File&) { return true; };
  const Nanos asked = SteadyNow();
  Nanos next_opening = asked + kOpeningPeriod;
  size_t sample = kFirstSample;
  bool lacks_ranks = true;
  bool has_news = true;
  for (;; SleepFor(50 * kMillisecond)) {
    const bool opens = SteadyNow() >= next_opening;
    if (opens) next_opening = SteadyNow() + kOpeningPeriod;
    Refresh(/*trust_inodes=*/!opens);
    for (auto& [name, file] : files_) file.read_failed = false;
    has_news |= Load(files_.size(), [](const File& file) { return file.answered; }) > 0;
    // A silent node may have seemed a peer only for want of the others' files.
    if (opens && std::exchange(has_news, false)) lacks_ranks = FindPeers(own);
    // Only its old file shows whether a silent node is worth waiting for. One such node is enough.
    while (!AwaitsKnownPeer() && (Load(sample, any) > 0 || has_news)) {
      lacks_ranks = FindPeers(own);
      has_news = false;
      sample = std::min(2 * sample, files_.size() + 1);
    }
    const Nanos patience = AwaitsKnownPeer()               ? kWaitForKnownPeer
                           : lacks_ranks && !asked_before_ ? kWaitForUnknownPeer
                                                           : 0;
    if (SteadyNow() - asked >= patience) break;
  }
  asked_before_ = true;
  if (Load(files_.size(), any) > 0 || has_news) FindPeers(own);

  // Other attempts are kept too: they show which ranks are not of this one.
  Evidence merged;
  for (auto& [name, file] : files_) {
    Evidence evidence = std::exchange(file.evidence, std::nullopt).value_or(Evidence());
    file.given_up = !file.is_current();
    if (!file.given_up || !file.may_be_peer()) {
      merged.Append(std::move(evidence));
    } else if (file.answered) {
      merged.gaps.push_back(SkippedInput(name, "it could not be read"));
    } else {
      merged.gaps.push_back(absl::StrCat(
          "Node ", file.host, " did not save when asked, so it may be down. Its last snapshot is ",
          name, "."));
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
