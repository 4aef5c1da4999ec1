#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "collector/sources/archive/limits.h"
#include "collector/sources/byte_stream.h"
#include "collector/sources/input_files.h"

namespace ncclspy {

// The members of an archive and of those nested in it, in the order of the unpacked folder. An
// archive has an order of its own, and logs must be read in turn, so they wait here.
class ArchiveContents {
 public:
  using ReadLog = absl::FunctionRef<void(InputFile&, ByteStream&)>;

  explicit ArchiveContents(const ArchiveLimits& limits) : room_(limits.held_log_bytes) {}

  // Replaces an earlier member of that path, as unpacking does.
  InputFile& Add(const std::string& path);

  // Holds a member's log. One that does not fit is read now, after the held ones that precede it.
  void HoldLog(InputFile& member, ByteStream& bytes, ReadLog read);

  // Reads the logs that are still held, and gives up the members.
  std::vector<InputFile> Finish(ReadLog read);

  bool read_out_of_order() const { return read_out_of_order_; }

 private:
  struct FolderOrder {
    bool operator()(const std::string& a, const std::string& b) const;
  };

  void ReadFirstHeld(ReadLog read);
  void NoteRead(const std::string& path);

  std::map<std::string, InputFile, FolderOrder> members_;
  std::map<std::string, std::string, FolderOrder> held_;
  uint64_t room_;
  std::string last_read_;
  bool read_out_of_order_ = false;
};

}  // namespace ncclspy
