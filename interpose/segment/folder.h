#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>

#include "interpose/base/open_file.h"
#include "interpose/segment_format.h"

namespace ncclspy::preload {

// Ends the name of a segment that is still being made.
inline constexpr char kPartialSuffix[] = ".partial";

using FileName = char[NAME_MAX + 1];
void NameSegment(const segment::Process& process, const char* suffix, FileName& name);

// A segment folder that is known to be this user's.
class Folder {
 public:
  // Makes it if it is missing. Returns why it cannot be used, or null.
  const char* Open(const char* path, bool is_default);

  int descriptor() const { return file_.descriptor(); }

  // Of its file system; UINT64_MAX when that has no limit.
  uint64_t TotalBytes() const;

  // The chosen size, or the default for 0, shrunk to leave the job its room. 0 if too little fits.
  size_t AffordableSize(size_t chosen_size) const;
  // The same, were the file system empty.
  size_t LargestSize(size_t chosen_size) const;

  // The name of its file system, if a mapped file on that can harm the job. Else null.
  const char* UnsafeFileSystem() const;

 private:
  OpenFile file_;
};

}  // namespace ncclspy::preload
