#include "collector/sources/log/attribute/speakers.h"

#include <algorithm>
#include <map>
#include <set>

#include "collector/sources/log/lines/scanning.h"

namespace ncclspy {

constexpr size_t kMostSpeakers = 1 << 17;
constexpr size_t kLongestHostName = 128;

SpeakerTable::SpeakerTable(LogLimits& limits)
    : speakers_{{.file = -1}}, hosts_(1), launchers_(1), limits_(limits) {}

int SpeakerTable::Number(const Speaker& speaker) {
  if (const auto known = numbers_.find(speaker); known != numbers_.end()) return known->second;
  if (!limits_.Admit(speakers_.size(), kMostSpeakers, "differently tagged writers")) return 0;
  speakers_.push_back(speaker);
  launchers_.push_back(false);
  processes_.emplace(speaker.host, speaker.pid);
  return numbers_[speaker] = size() - 1;
}

int SpeakerTable::HostNumber(std::string_view name) {
  if (name.empty()) return 0;
  // NCCL leaves out the domain, and launchers do not.
  if (!IsDecimalDigit(name.back())) name = name.substr(0, name.find('.'));
  name = name.substr(0, kLongestHostName);
  const absl::string_view key(name.data(), name.size());
  if (const auto known = host_numbers_.find(key); known != host_numbers_.end()) {
    return known->second;
  }
  if (!limits_.Admit(hosts_.size(), kMostSpeakers, "hosts")) return 0;
  hosts_.push_back(Quotable(name));
  return host_numbers_[key] = static_cast<int>(hosts_.size()) - 1;
}

int SpeakerTable::NcclHostNumber(std::string_view name, int pid, bool is_glued) {
  name.remove_prefix(name.size() - std::min(name.size(), 2 * kLongestHostName));
  const absl::string_view whole(name.data(), name.size());
  const auto exact = host_numbers_.find(whole);
  if (exact != host_numbers_.end() && !is_glued) return exact->second;
  int longest = 0;
  for (size_t skipped = 0; skipped < whole.size(); ++skipped) {
    const auto known = host_numbers_.find(whole.substr(skipped));
    if (known == host_numbers_.end()) continue;
    if (processes_.contains(std::pair(known->second, pid))) return known->second;
    if (longest == 0) longest = known->second;
  }
  return is_glued && longest != 0 ? longest : HostNumber(name);
}

void SpeakerTable::Resolve(const std::vector<RankHint>& hints) {
  tasks_are_ranks_ = TasksAreRanks();
  ranks_.clear();
  for (const Speaker& speaker : speakers_) {
    ranks_.push_back(speaker.rank >= 0 ? speaker.rank : RankOfTask(speaker.task));
  }
  ApplyHints(hints);
  for (int i = 0; i < size(); ++i) {
    if (ranks_[i] < 0 && on_one_node_) ranks_[i] = speakers_[i].local_rank;
    if (ranks_[i] < 0) ranks_[i] = speakers_[i].claimed_rank;
  }
  SpreadWithinChannels();
}

// Under `srun torchrun` a task is a whole node.
bool SpeakerTable::TasksAreRanks() const {
  if (std::find(launchers_.begin(), launchers_.end(), true) != launchers_.end()) return false;
  absl::flat_hash_map<int, SoleValue> pid_of_task;
  for (const Speaker& speaker : speakers_) {
    if (speaker.task < 0) continue;
    if (speaker.local_rank >= 0) return false;
    if (speaker.rank >= 0 ? speaker.rank != speaker.task : speaker.claimed_rank > speaker.task) {
      return false;
    }
    if (speaker.pid != 0) pid_of_task[speaker.task].Offer(speaker.pid);
    if (pid_of_task[speaker.task].conflict()) return false;
  }
  return true;
}

void SpeakerTable::ApplyHints(const std::vector<RankHint>& hints) {
  std::map<std::tuple<int, int, int>, int> by_device;
  std::map<std::pair<int, int>, SoleValue> by_process;
  std::map<int, SoleValue> by_pid;
  for (const RankHint& hint : hints) {
    if (by_device.contains({hint.host, hint.pid, -1})) continue;
    by_device.try_emplace({hint.host, hint.pid, hint.device}, hint.rank);
    by_process[{hint.host, hint.pid}].Offer(hint.rank);
    by_pid[hint.pid].Offer(hint.rank);
  }
  for (int i = 0; i < size(); ++i) {
    const Speaker& speaker = speakers_[i];
    if (ranks_[i] >= 0 || speaker.pid == 0) continue;
    const auto exact = by_device.find({speaker.host, speaker.pid, speaker.device});
    ranks_[i] = exact != by_device.end() ? exact->second
                : speaker.host != 0      ? by_process[{speaker.host, speaker.pid}].get()
                                         : by_pid[speaker.pid].get();
  }
}

// Where a channel carries one process, its unmarked lines belong to the rank of its marked ones.
void SpeakerTable::SpreadWithinChannels() {
  struct Channel {
    SoleValue rank;
    SoleValue pid;
    bool tagged = false;  // A launcher gave it to one process.
    bool has_launcher = false;

    bool shared() const { return rank.conflict() || pid.conflict() || has_launcher; }
  };
  std::map<decltype(Speaker().channel()), Channel> channels;
  for (int i = 1; i < size(); ++i) {
    const Speaker& speaker = speakers_[i];
    Channel& channel = channels[speaker.channel()];
    channel.rank.Offer(ranks_[i]);
    if (speaker.pid != 0) channel.pid.Offer(speaker.pid);
    channel.tagged |= speaker.local_rank >= 0 || (speaker.pid != 0 && speaker.device < 0);
    channel.has_launcher |= launchers_[i] && speaker.local_rank < 0;
  }
  // Untagged files and hosts count as one rank each only if several do and none holds more.
  std::set<int> single;
  bool mixed = false;
  for (const auto& [key, channel] : channels) {
    if (channel.tagged) continue;
    if (channel.rank.get() >= 0 && !channel.shared()) single.insert(channel.rank.get());
    mixed |= channel.rank.conflict() || channel.pid.conflict();
  }
  for (int i = 1; i < size(); ++i) {
    const Channel& channel = channels[speakers_[i].channel()];
    if (ranks_[i] >= 0 || channel.shared()) continue;
    const auto named = rank_of_file_.find(speakers_[i].file);
    if (channel.tagged || (single.size() >= 2 && !mixed)) ranks_[i] = channel.rank.get();
    if (ranks_[i] < 0 && named != rank_of_file_.end() &&
        (channel.rank.get() < 0 || channel.rank.get() == named->second)) {
      ranks_[i] = named->second;
    }
  }
}

int SpeakerTable::RankOfLocalProcess(const Speaker& launcher, int local_rank, int pid) const {
  if (on_one_node_ && local_rank >= 0) return local_rank;
  SoleValue by_pid;
  SoleValue by_tag;
  for (int i = 1; i < size(); ++i) {
    const Speaker& speaker = speakers_[i];
    if (speaker.file != launcher.file || speaker.task != launcher.task) continue;
    if (speaker.stream != launcher.stream) continue;
    if (pid != 0 && speaker.pid == pid) by_pid.Offer(ranks_[i]);
    if (local_rank >= 0 && speaker.local_rank == local_rank) by_tag.Offer(ranks_[i]);
  }
  return by_pid.get() >= 0 ? by_pid.get() : by_tag.get();
}

}  // namespace ncclspy
