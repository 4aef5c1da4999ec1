#include "collector/sources/log/lines/text_decoder.h"

#include <zlib.h>

#include <algorithm>
#include <cstdint>
#include <utility>

namespace ncclspy {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";
constexpr size_t kEncodingSample = 64;

void AppendCodePoint(uint32_t point, std::string& text) {
  if (point < 0x80) {
    text += static_cast<char>(point);
    return;
  }
  const int trailing = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  text += static_cast<char>((0xff80 >> trailing) | (point >> (6 * trailing)));
  for (int i = trailing - 1; i >= 0; --i) {
    text += static_cast<char>(0x80 | ((point >> (6 * i)) & 0x3f));
  }
}

// Whether most pairs have a zero at this place and none at the other, as ASCII has in UTF-16.
bool HasZerosAt(size_t place, std::string_view bytes) {
  const size_t pairs = std::min(bytes.size(), kEncodingSample) / 2;
  size_t zeros = 0;
  for (size_t i = 0; i < pairs; ++i) {
    zeros += bytes[2 * i + place] == 0 && bytes[2 * i + 1 - place] != 0;
  }
  return zeros * 2 > pairs;
}

}  // namespace

TextDecoder::TextDecoder(std::function<void(std::string_view)> on_text)
    : on_text_(std::move(on_text)) {}

TextDecoder::~TextDecoder() {
  if (gzip_) inflateEnd(gzip_.get());
}

void TextDecoder::Feed(std::string_view bytes) {
  if (packing_ != Packing::kUndecided) return Unpack(bytes);
  packed_ += bytes;
  if (packed_.size() < kGzipMagic.size()) return;
  packing_ = packed_.starts_with(kGzipMagic) ? Packing::kGzip : Packing::kPlain;
  if (packing_ == Packing::kGzip) {
    gzip_ = std::make_unique<z_stream>();
    constexpr int kExpectGzipHeader = 16;
    damaged_ = gzip_ended_ = inflateInit2(gzip_.get(), MAX_WBITS + kExpectGzipHeader) != Z_OK;
  }
  Unpack(std::exchange(packed_, {}));
}

void TextDecoder::Finish() {
  damaged_ |= in_gzip_member_;
  Decode(packed_, true);
}

void TextDecoder::Unpack(std::string_view bytes) {
  if (packing_ == Packing::kGzip) return Inflate(bytes);
  Decode(bytes, false);
}

void TextDecoder::Inflate(std::string_view bytes) {
  std::string plain(size_t{1} << 18, '\0');
  gzip_->next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
  gzip_->avail_in = bytes.size();
  bool output_pending = false;
  while (!gzip_ended_ && (gzip_->avail_in > 0 || output_pending)) {
    if (!in_gzip_member_ && *gzip_->next_in == 0) {  // Padding after the last member.
      gzip_ended_ = true;
      return;
    }
    gzip_->next_out = reinterpret_cast<Bytef*>(plain.data());
    gzip_->avail_out = plain.size();
    const int result = inflate(gzip_.get(), Z_NO_FLUSH);
    Decode(std::string_view(plain).substr(0, plain.size() - gzip_->avail_out), false);
    in_gzip_member_ = result != Z_STREAM_END;
    output_pending = in_gzip_member_ && gzip_->avail_out == 0;
    if (result == Z_STREAM_END) {
      inflateReset(gzip_.get());  // Appending to a compressed log adds members.
    } else if (result != Z_OK && result != Z_BUF_ERROR) {
      damaged_ = gzip_ended_ = true;
    }
  }
}

void TextDecoder::Decode(std::string_view bytes, bool last) {
  if (encoding_ == Encoding::kUtf8) return on_text_(bytes);
  encoded_ += bytes;
  if (encoding_ == Encoding::kUndecided) {
    if (encoded_.size() < kEncodingSample && !last) return;
    if (encoded_.starts_with("\xff\xfe") || HasZerosAt(1, encoded_)) {
      encoding_ = Encoding::kUtf16Little;
    } else if (encoded_.starts_with("\xfe\xff") || HasZerosAt(0, encoded_)) {
      encoding_ = Encoding::kUtf16Big;
    } else {
      encoding_ = Encoding::kUtf8;
      if (encoded_.starts_with("\xef\xbb\xbf")) encoded_.erase(0, 3);
      return on_text_(std::exchange(encoded_, {}));
    }
  }
  DecodeUtf16();
}

void TextDecoder::DecodeUtf16() {
  const size_t high = encoding_ == Encoding::kUtf16Little;
  const auto unit_at = [&](size_t at) -> uint32_t {
    return static_cast<uint8_t>(encoded_[at + high]) << 8 |
           static_cast<uint8_t>(encoded_[at + 1 - high]);
  };
  std::string text;
  size_t at = 0;
  for (; at + 2 <= encoded_.size(); at += 2) {
    uint32_t point = unit_at(at);
    if ((point & 0xfc00) == 0xd800) {
      if (at + 4 > encoded_.size()) break;
      if (const uint32_t low = unit_at(at + 2); (low & 0xfc00) == 0xdc00) {
        point = 0x10000 + ((point & 0x3ff) << 10 | (low & 0x3ff));
        at += 2;
      }
    }
    if (point != 0xfeff) AppendCodePoint(point, text);
  }
  encoded_.erase(0, at);
  on_text_(text);
}

}  // namespace ncclspy
