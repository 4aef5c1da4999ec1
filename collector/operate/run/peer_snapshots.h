#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "collector/model/evidence.h"
#include "collector/operate/run/own_segments.h"
#include "collector/operate/run/save_folder.h"
#include "collector/sources/pools.h"

namespace ncclspy {

// Whether a file with the job's key is a snapshot, and not this node's.
bool IsOtherSnapshot(const std::string& name, const LocalJob& job);
// Without this node's processes.
Evidence DecodeOtherSnapshot(const std::shared_ptr<const std::string>& bytes,
                             const std::string& name, const LocalJob& job, Pools& pools);

// The other nodes' snapshots of a job, for the leader of one round. Names cannot tell one attempt's
// from another's, so all with the job's key are read, and the peers are those that join its ranks.
// An answer is read once, and what it replaces hardly ever.
class PeerSnapshots {
 public:
  PeerSnapshots(SaveFolder& folder, const LocalJob& job) : folder_(folder), job_(job) {}

  // Call this just before asking them to save: only what is written afterwards is an answer.
  void ExpectAnswers();

  // Waits for the answers, and returns all that was read. A peer that does not answer is a gap,
  // since an old sample of a rank at rest would look like a rank that is stuck.
  Evidence Await(const Evidence& own);

  // The keys of this node's processes, and of one process of each peer.
  std::vector<uint64_t> Members() const;
  // A pattern that fits the snapshots of this node and its peers. Empty if it has no peer.
  std::string NamePattern() const;

 private:
  struct File {
    std::string inode;
    std::string stamp;
    std::shared_ptr<const std::string> bytes;  // Null until it is read.
    std::optional<Evidence> evidence;          // From its decoding until Await hands it over.
    std::string host;
    uint64_t member = 0;  // The key of one of its processes that is in our job; 0 if none is.
    bool ended = false;   // All its processes have, so it stays true.
    bool answered = false;
    bool given_up = false;
    bool read_failed = false;  // In this poll.

    bool is_current() const { return bytes != nullptr && (answered || ended); }
    // An answer that could not be read may be a peer's.
    bool may_be_peer() const { return member != 0 || (answered && bytes == nullptr); }
    bool is_awaited() const { return may_be_peer() && !is_current() && !given_up; }
  };

  void Refresh(bool trust_inodes);
  size_t Load(size_t most, absl::FunctionRef<bool(const File&)> is_wanted);
  bool FindPeers(const Evidence& own);
  bool AwaitsKnownPeer() const;

  SaveFolder& folder_;
  const LocalJob& job_;
  std::map<std::string, File> files_;  // By name.
  Pools pools_;
  bool asked_before_ = false;
};

}  // namespace ncclspy
