#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "collector/model/time.h"
#include "collector/sources/archive/packing.h"
#include "collector/sources/byte_stream.h"

struct archive;

namespace ncclspy {

// Undoes one layer of packing with libarchive. Compressed data is an archive of one member.
class ArchiveReader {
 public:
  struct Member {
    std::string path;
    Nanos written = 0;                  // Unix time.
    std::string link_target;            // Of a symbolic link.
    std::unique_ptr<ByteStream> bytes;  // Null unless it is a file. Valid until the next member.
  };

  ArchiveReader(ByteStream& source, Packing packing);
  ArchiveReader(const ArchiveReader&) = delete;
  ArchiveReader& operator=(const ArchiveReader&) = delete;
  ~ArchiveReader();

  std::optional<Member> Next();

  // Why members may be missing, as a clause. Empty if none is.
  const std::string& problem() const { return problem_; }

 private:
  class MemberStream;

  std::string DescribeError() const;
  void CheckEnd();

  ByteStream& source_;
  Packing packing_;
  archive* archive_;
  bool ended_ = false;
  std::string problem_;
};

}  // namespace ncclspy
