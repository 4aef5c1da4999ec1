#include "collector/sources/log/lines/text_decoder.h"

#include <cerrno>
#include <cstdint>

namespace ncclspy {

TextDecoder::TextDecoder(ByteStream& bytes) : bytes_(bytes) {
  const std::string_view start = bytes.Peek(3);
  if (start == "\xef\xbb\xbf") mark_size_ = start.size();
  if (!start.starts_with("\xff\xfe") && !start.starts_with("\xfe\xff")) return;
  from_utf16_ = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(from_utf16_) == -1) {
    from_utf16_ = nullptr;
    End("it is UTF-16, which this system's iconv lacks; save it as UTF-8");
  }
}

TextDecoder::~TextDecoder() {
  if (from_utf16_ != nullptr) iconv_close(from_utf16_);
}

std::string_view TextDecoder::Produce(size_t /*wanted*/) {
  for (std::string_view piece; !(piece = bytes_.Take()).empty();) {
    piece.remove_prefix(std::exchange(mark_size_, 0));
    if (from_utf16_ != nullptr) piece = FromUtf16(piece);
    if (!piece.empty()) return piece;
  }
  End(bytes_.problem());
  return {};
}

std::string_view TextDecoder::FromUtf16(std::string_view piece) {
  undecoded_ += piece;
  text_.resize(undecoded_.size() / 2 * 3);
  char* in = undecoded_.data();
  char* out = text_.data();
  size_t in_left = undecoded_.size();
  size_t out_left = text_.size();
  while (iconv(from_utf16_, &in, &in_left, &out, &out_left) == SIZE_MAX && errno == EILSEQ) {
    in += 2;  // Half of a surrogate pair.
    in_left -= 2;
  }
  undecoded_.erase(0, undecoded_.size() - in_left);
  return {text_.data(), text_.size() - out_left};
}

}  // namespace ncclspy
