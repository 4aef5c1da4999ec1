#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "collector/sources/log/attribute/limits.h"

namespace ncclspy {

// All that one line tells about who wrote it. A process usually appears as several speakers.
struct Speaker {
  int file = 0;
  uint64_t stream = 0;
  int task = -1;
  int local_rank = -1;
  int rank = -1;          // Stated as global.
  int claimed_rank = -1;  // A rank within some group, which is usually the whole job.
  int host = 0;           // From SpeakerTable::HostNumber; 0 when not known.
  int pid = 0;
  int device = -1;  // Known on NCCL's own lines only.

  // The lines that were written to one place and tagged alike.
  auto channel() const { return std::tuple(file, stream, task, local_rank); }

  bool operator==(const Speaker&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Speaker& s) {
    return Hash::combine(std::move(hash), s.stream, s.file, s.task, s.local_rank, s.rank,
                         s.claimed_rank, s.host, s.pid, s.device);
  }
};

// A process's global rank, according to a launcher's report or to NCCL.
struct RankHint {
  int host = 0;
  int pid = 0;
  int device = -1;
  int rank = -1;
};

class SpeakerTable {
 public:
  explicit SpeakerTable(LogLimits& limits);

  // Past a limit on memory, new speakers and hosts become number 0, of which nothing is known.
  int Number(const Speaker& speaker);
  int HostNumber(std::string_view name);
  // For the name in NCCL's header, which may begin with the end of another writer's text, as in
  // "loss=2.3node1". `is_glued` says that there is such text before it.
  int NcclHostNumber(std::string_view name, int pid, bool is_glued);

  const Speaker& operator[](int number) const { return speakers_[number]; }
  int size() const { return static_cast<int>(speakers_.size()); }
  const std::string& HostName(int host) const { return hosts_[host]; }

  // A launcher such as torchrun wrote to this speaker's channel.
  void NoteLauncher(int speaker) { launchers_[speaker] = true; }
  // Local ranks are then global.
  void NoteOneNode() { on_one_node_ = true; }
  // The file's name says whose it is.
  void NoteRankOfFile(int file, int rank) { rank_of_file_[file] = rank; }

  // Works out each speaker's global rank. Earlier hints win over later ones.
  void Resolve(const std::vector<RankHint>& hints);

  // These need Resolve, and give -1 when the logs do not settle it.
  int RankOf(int speaker) const { return ranks_[speaker]; }
  int RankOfTask(int task) const { return tasks_are_ranks_ ? task : -1; }
  int RankOfLocalProcess(const Speaker& launcher, int local_rank, int pid) const;

 private:
  bool TasksAreRanks() const;
  void ApplyHints(const std::vector<RankHint>& hints);
  void SpreadWithinChannels();

  std::vector<Speaker> speakers_;
  absl::flat_hash_map<Speaker, int> numbers_;
  std::vector<std::string> hosts_;
  absl::flat_hash_map<std::string, int> host_numbers_;
  absl::flat_hash_set<std::pair<int, int>> processes_;  // Host and pid.
  std::vector<bool> launchers_;
  absl::flat_hash_map<int, int> rank_of_file_;
  std::vector<int> ranks_;
  bool on_one_node_ = false;
  bool tasks_are_ranks_ = false;
  LogLimits& limits_;
};

// Collects the values offered for something that should have only one.
class SoleValue {
 public:
  void Offer(int value) {
    if (value < 0) return;
    conflict_ |= value_ >= 0 && value_ != value;
    value_ = value;
  }
  int get() const { return conflict_ ? -1 : value_; }
  bool conflict() const { return conflict_; }

 private:
  int value_ = -1;
  bool conflict_ = false;
};

}  // namespace ncclspy
