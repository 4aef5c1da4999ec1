#include "interpose/segment/listing.h"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>

#include "interpose/base/clock.h"
#include "interpose/base/text.h"

namespace ncclspy::preload {
namespace {

// A process without its lock counts as alive until it has missed its beats for this long.
constexpr int64_t kSilenceOfTheDead = 2 * kSecond;
constexpr time_t kAbandonedPartialSeconds = 60;

// The start of a segment of any format so far.
struct SegmentFront {
  segment::Header header;
  segment::Section process;
  segment::Section communicators;
};

bool ReadFront(int file, SegmentFront* front) {
  return pread(file, front, sizeof(*front), 0) == sizeof(*front) &&
         std::memcmp(front->header.magic, segment::kMagic, sizeof(segment::kMagic)) == 0 &&
         front->header.format_version <= segment::kFormatVersion &&
         front->process.kind == segment::SectionKind::kProcess &&
         front->communicators.kind == segment::SectionKind::kCommunicators;
}

// Fields that an older release lacks stay 0.
template <typename Record>
bool ReadAt(int file, const segment::Section& section, uint64_t position, Record* record) {
  *record = {};
  const auto size = static_cast<ssize_t>(std::min<size_t>(section.record_size, sizeof(Record)));
  const auto offset = static_cast<off_t>(section.offset + position * section.record_size);
  return position < section.capacity && pread(file, record, size, offset) == size;
}

bool Examine(int folder, const char* name, const segment::Process& self, ListedSegment* listed) {
  const bool partial = EndsWith(name, kPartialSuffix);
  struct stat status;
  if ((!partial && !EndsWith(name, segment::kFileSuffix)) ||
      fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode) ||
      status.st_uid != self.uid) {
    return false;
  }
  const OpenFile file(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  SegmentFront front;
  segment::Process process;
  if (!file || !ReadFront(file.descriptor(), &front) ||
      !ReadAt(file.descriptor(), front.process, 0, &process)) {
    return false;
  }
  // Containers on one host have their own host names, but one boot id.
  const bool same_boot = std::memcmp(process.boot_id, self.boot_id, sizeof(self.boot_id)) == 0;
  if (!same_boot && std::memcmp(process.host, self.host, sizeof(self.host)) != 0) return false;

  *listed = ListingOf(process);
  NameSegment(process, partial ? kPartialSuffix : segment::kFileSuffix, listed->name);
  if (std::strcmp(listed->name, name) != 0) return false;

  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  const bool locked = fcntl(file.descriptor(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  const auto silence = static_cast<int64_t>(self.started - process.heartbeat);
  listed->alive = locked || (same_boot && process.ending == segment::Ending::kNone &&
                             silence < kSilenceOfTheDead);
  listed->abandoned =
      partial && !locked && time(nullptr) - status.st_mtime > kAbandonedPartialSeconds;
  listed->failed = process.ending != segment::Ending::kExit || process.exit_status != 0;
  listed->bytes = status.st_size;
  for (size_t i = 0; i < ListedSegment::kCommunicators; ++i) {
    segment::Communicator record;
    if (!ReadAt(file.descriptor(), front.communicators, i, &record) || record.version == 0) break;
    if (record.rank >= 0) listed->communicators[i] = {record.key, record.rank};
  }
  return !partial || listed->abandoned;
}

}  // namespace

ListedSegment ListingOf(const segment::Process& self) {
  return {.started = static_cast<int64_t>(self.started + self.unix_offset),
          .last_alive = static_cast<int64_t>(self.heartbeat + self.unix_offset),
          .alive = true,
          .launcher = {self.has_launch_rank != 0 ? self.launch_key : 0, self.launch_rank}};
}

size_t ListSegments(const Folder& folder, const segment::Process& self, ListedSegment* listed,
                    size_t most) {
  OpenFile again(folder.descriptor(), ".", O_RDONLY | O_DIRECTORY);
  DIR* entries = again ? fdopendir(again.descriptor()) : nullptr;
  if (entries == nullptr) return 0;
  again.Release();
  size_t count = 0;
  for (const dirent* entry; count < most && (entry = readdir(entries)) != nullptr;) {
    if (Examine(folder.descriptor(), entry->d_name, self, &listed[count])) ++count;
  }
  closedir(entries);
  return count;
}

}  // namespace ncclspy::preload
