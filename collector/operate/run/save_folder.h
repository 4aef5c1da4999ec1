#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "collector/operate/run/guarded_calls.h"

namespace ncclspy {

// The folder that takes snapshots, which other nodes may share. No call blocks for long.
class SaveFolder {
 public:
  // File names, each with a stamp that changes whenever the file is replaced.
  using Listing = std::map<std::string, std::string>;

  // Notes the names that are there already. An empty `path` picks the default.
  explicit SaveFolder(const std::string& path);

  const std::string& path() const { return path_; }
  bool is_default() const { return is_default_; }

  // Creates the folder if need be.
  absl::Status Write(const std::string& name, std::string bytes);
  absl::StatusOr<std::string> Read(const std::string& name);
  struct Content {
    std::shared_ptr<const std::string> bytes;  // Null if the file cannot be read.
    std::string stamp;                         // As in a Listing.
  };
  // Several at once, for the time that a server takes to answer.
  std::vector<Content> ReadEach(const std::vector<std::string>& names);
  // AlreadyExists unless this call is the one that created the file, on any node.
  absl::Status CreateFirst(const std::string& name);
  // Also removes the default folder once it is empty.
  void Remove(const std::string& name);

  // Clocks differ between nodes, so only a change tells this run's files from an earlier run's.
  // This notes the state of the files with this prefix that were there at the start. The others are
  // never opened: thousands of wrappers may start at once on a folder with thousands of files.
  void NoteOld(const std::string& prefix);
  bool IsNew(const std::string& name);
  absl::StatusOr<Listing> ListNew(const std::string& prefix);

  // The same in two steps, for polling thousands of files. The first opens none of them, and its
  // stamps change with a replacement on most filesystems.
  absl::StatusOr<Listing> ListInodes(const std::string& prefix);
  absl::StatusOr<Listing> StampNew(const Listing& names);

 private:
  std::string path_;
  bool is_default_;
  GuardedCalls guard_;
  Listing at_start_;  // Without stamps until NoteOld.
};

}  // namespace ncclspy
