#include "collector/sources/archive/decompress.h"

#include <zlib.h>

#include <algorithm>
#include <new>

#include "collector/sources/archive/archive_reader.h"

namespace ncclspy {
namespace {

class LibarchiveStream : public ByteStream {
 public:
  LibarchiveStream(ByteStream& source, Packing packing)
      : reader_(source, packing), member_(reader_.Next()) {
    if (!member_ || !member_->bytes) End(reader_.problem());
  }

 private:
  std::string_view Produce(size_t /*wanted*/) override {
    const std::string_view piece = member_->bytes->Take();
    if (piece.empty()) End(member_->bytes->problem());
    return piece;
  }

  ArchiveReader reader_;
  std::optional<ArchiveReader::Member> member_;
};

// libarchive does not check gzip's checksum, and drops up to 64 KiB before a cut. Those are the
// last lines of a killed job that logged through gzip.
class GzipStream : public ByteStream {
 public:
  explicit GzipStream(ByteStream& source) : source_(source) {
    constexpr int kExpectGzipHeader = 16;
    if (inflateInit2(&zlib_, MAX_WBITS + kExpectGzipHeader) != Z_OK) throw std::bad_alloc();
  }
  ~GzipStream() override { inflateEnd(&zlib_); }

 private:
  std::string_view Produce(size_t wanted) override {
    const size_t room = std::min(wanted, kPieceSize);
    zlib_.next_out = reinterpret_cast<Bytef*>(piece_.get());
    zlib_.avail_out = room;
    while (zlib_.avail_out > 0 && Inflate()) continue;
    return {piece_.get(), room - zlib_.avail_out};
  }

  bool Inflate() {
    if (zlib_.avail_in == 0) {
      const std::string_view packed = source_.Take();
      zlib_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
      zlib_.avail_in = packed.size();
    }
    if (result_ == Z_STREAM_END) {
      // Appending to a compressed log adds members. Zeros are padding.
      if (zlib_.avail_in == 0 || *zlib_.next_in == 0) {
        End(source_.problem());
        return false;
      }
      inflateReset(&zlib_);
    }
    result_ = inflate(&zlib_, Z_NO_FLUSH);
    if (result_ == Z_OK || result_ == Z_STREAM_END) return true;
    End(source_.problem().empty() ? DescribeDamage(zlib_.msg) : source_.problem());
    return false;
  }

  ByteStream& source_;
  z_stream zlib_{};
  int result_ = Z_OK;
  std::unique_ptr<char[]> piece_ = std::make_unique_for_overwrite<char[]>(kPieceSize);
};

}  // namespace

std::unique_ptr<ByteStream> Decompress(ByteStream& source, Packing packing) {
  if (packing == Packing::kGzip) return std::make_unique<GzipStream>(source);
  return std::make_unique<LibarchiveStream>(source, packing);
}

}  // namespace ncclspy
