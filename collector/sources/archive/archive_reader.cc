#include "collector/sources/archive/archive_reader.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <climits>
#include <clocale>
#include <cstring>
#include <new>

namespace ncclspy {
namespace {

// libarchive answers with a warning where it would run an external program.
bool SupportInProcess(archive* reader, Packing packing) {
  if (packing == Packing::kTar) return archive_read_support_format_tar(reader) == ARCHIVE_OK;
  if (packing == Packing::kZip) {
    return archive_read_support_format_zip_streamable(reader) == ARCHIVE_OK;
  }
  archive_read_support_format_raw(reader);
  archive_read_support_format_empty(reader);
  const auto support_filter = packing == Packing::kZstd ? archive_read_support_filter_zstd
                              : packing == Packing::kXz ? archive_read_support_filter_xz
                                                        : archive_read_support_filter_bzip2;
  return support_filter(reader) == ARCHIVE_OK;
}

la_ssize_t TakeForLibarchive(archive* /*reader*/, void* source, const void** data) {
  const std::string_view piece = static_cast<ByteStream*>(source)->Take();
  *data = piece.data();  // NOLINT(bugprone-suspicious-stringview-data-usage): its size is returned.
  return std::ssize(piece);
}

la_int64_t SkipForLibarchive(archive* /*reader*/, void* source, la_int64_t size) {
  return static_cast<ByteStream*>(source)->Skip(size);
}

// libarchive converts names to the thread's locale, and in "C" loses those that are not ASCII.
int ReadHeaderInUtf8(archive* reader, archive_entry** entry) {
  static const auto utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const auto previous = uselocale(utf8);
  const int result = archive_read_next_header(reader, entry);
  uselocale(previous);
  return result;
}

}  // namespace

class ArchiveReader::MemberStream : public ByteStream {
 public:
  MemberStream(ArchiveReader& reader, archive_entry* entry)
      : reader_(reader), size_(std::max<la_int64_t>(archive_entry_size(entry), 0)) {
    if (archive_entry_is_encrypted(entry) != 0) {
      End("it is encrypted; unpack the archive with its password, and pass the folder");
    }
  }

  uint64_t declared_size() const override { return size_; }

 private:
  // By block, since archive_read_data drops what it has read when it meets an error.
  std::string_view Produce(size_t /*wanted*/) override {
    while (block_.empty() && result_ == ARCHIVE_OK) {
      const void* data = nullptr;
      size_t size = 0;
      result_ = archive_read_data_block(reader_.archive_, &data, &size, &block_offset_);
      if (data != nullptr && result_ >= ARCHIVE_WARN)
        block_ = {static_cast<const char*>(data), size};
    }
    if (reader_.packing_ == Packing::kTar && offset_ < block_offset_) {  // A sparse file's hole.
      static constexpr char kZeros[4096] = {};
      const size_t size = std::min<uint64_t>(block_offset_ - offset_, sizeof kZeros);
      offset_ += size;
      return {kZeros, size};
    }
    if (result_ < ARCHIVE_OK) End(reader_.DescribeError());
    if (result_ == ARCHIVE_EOF && !IsArchive(reader_.packing_)) End(reader_.source_.problem());
    offset_ += block_.size();
    return std::exchange(block_, {});
  }

  ArchiveReader& reader_;
  uint64_t size_;
  int result_ = ARCHIVE_OK;
  std::string_view block_;
  la_int64_t block_offset_ = 0;
  la_int64_t offset_ = 0;
};

ArchiveReader::ArchiveReader(ByteStream& source, Packing packing)
    : source_(source), packing_(packing), archive_(archive_read_new()) {
  if (archive_ == nullptr) throw std::bad_alloc();
  if (!SupportInProcess(archive_, packing)) {
    problem_ = "the installed libarchive lacks its compression; unpack it first";
  } else if (archive_read_open2(archive_, &source, nullptr, TakeForLibarchive, SkipForLibarchive,
                                nullptr) != ARCHIVE_OK) {
    problem_ = DescribeError();
  } else if (!IsArchive(packing) && archive_filter_code(archive_, 0) == ARCHIVE_FILTER_NONE) {
    problem_ = DescribeDamage("bad header");
  }
  ended_ = !problem_.empty();
}

ArchiveReader::~ArchiveReader() { archive_read_free(archive_); }

std::optional<ArchiveReader::Member> ArchiveReader::Next() {
  while (!ended_) {
    archive_entry* entry = nullptr;
    const int result = ReadHeaderInUtf8(archive_, &entry);
    if (result == ARCHIVE_OK || result == ARCHIVE_WARN) {
      const char* path = archive_entry_pathname(entry);
      const char* target = archive_entry_symlink(entry);
      const bool is_file =
          archive_entry_filetype(entry) == AE_IFREG && archive_entry_hardlink(entry) == nullptr;
      return Member{
          .path = path != nullptr ? std::string(path, strnlen(path, PATH_MAX))
                                  : "member " + std::to_string(archive_file_count(archive_)),
          .written = std::clamp<Nanos>(archive_entry_mtime(entry), 0, 1LL << 32) * kSecond,
          .link_target = target != nullptr ? target : "",
          .bytes = is_file ? std::make_unique<MemberStream>(*this, entry) : nullptr};
    }
    ended_ = result != ARCHIVE_RETRY;  // Whole members may follow a damaged header.
    if (result != ARCHIVE_EOF && problem_.empty()) problem_ = DescribeError();
    if (result == ARCHIVE_EOF && problem_.empty()) CheckEnd();
  }
  return std::nullopt;
}

std::string ArchiveReader::DescribeError() const {
  if (!source_.problem().empty()) return source_.problem();
  return DescribeDamage(archive_error_string(archive_));
}

void ArchiveReader::CheckEnd() {
  // libarchive accepts a tar that is cut between two members.
  const bool lacks_end_mark =
      packing_ == Packing::kTar &&
      archive_filter_bytes(archive_, 0) == archive_read_header_position(archive_);
  while (!source_.Take().empty()) continue;  // A compressed source has its checksum last.
  problem_ = source_.problem();
  if (problem_.empty() && lacks_end_mark) problem_ = DescribeDamage("no end mark");
}

}  // namespace ncclspy
