#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "collector/operate/run/incident_tracker.h"
#include "collector/operate/run/save_folder.h"

// The watchers of one job take turns through a small file in the save folder. One that wants a
// job-wide look claims the next round and posts it; every other one saves its snapshot; the first
// merges them, tells the user if there is news, and posts where the job stands.
//
// No name is known to be equal on all nodes of one attempt and on no others. So all attempts of a
// job share a board, as do all jobs without a launcher, and a posting lists whom it concerns.
namespace ncclspy {

enum class Phase : uint8_t {
  kClosed,
  kSave,
  kSaveInDepth,  // There is a verdict to tell: add stacks, logs and the host's state.
};

struct Posting {
  uint64_t round = 0;
  Phase phase = Phase::kClosed;
  Standing standing;
  // The attempt that `standing` is about: the keys of its processes, at least one on each node.
  std::vector<uint64_t> members;

  bool Concerns(const std::set<uint64_t>& processes) const;
  bool operator==(const Posting&) const = default;
};

std::string FormatPosting(const Posting& posting);
std::optional<Posting> ParsePosting(const std::string& text);

class Board {
 public:
  Board(SaveFolder& folder, std::string job_key);

  // What another watcher has posted since the last call, if anything.
  std::optional<Posting> Poll();
  // Whether --kill-after has run out for these processes, by what is posted now. Leaves that
  // posting for Poll.
  bool ShowsKill(const std::set<uint64_t>& processes);
  // Claims no round for a moment, so that another job's watchers can read what was posted for them.
  void HoldBack(Nanos now);

  // Whether this watcher may lead a round now. Where the folder fails, each leads its own.
  bool Claim(Nanos now);
  void Post(Phase phase, const Standing& standing, const std::vector<uint64_t>& members);

  // For when the job has ended everywhere.
  void Remove();

 private:
  std::string ClaimName(uint64_t round) const;

  SaveFolder& folder_;
  std::string name_;
  std::string stale_;  // What an earlier run of the same name left posted.
  Posting latest_;
  uint64_t own_round_ = 0;
  std::optional<Nanos> refused_since_;
  Nanos held_back_until_ = 0;
};

}  // namespace ncclspy
