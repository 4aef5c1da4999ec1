#pragma once

#include <iconv.h>

#include <string>
#include <string_view>

#include "collector/sources/byte_stream.h"

namespace ncclspy {

// A file's bytes as UTF-8, without a byte order mark. Only such a mark makes a file UTF-16; any
// other bytes pass through, valid or not.
class TextDecoder : public ByteStream {
 public:
  explicit TextDecoder(ByteStream& bytes);
  ~TextDecoder() override;

  uint64_t declared_size() const override { return bytes_.declared_size(); }

 private:
  std::string_view Produce(size_t wanted) override;
  std::string_view FromUtf16(std::string_view piece);

  ByteStream& bytes_;
  size_t mark_size_ = 0;  // Of a UTF-8 mark that is still to be dropped.
  iconv_t from_utf16_ = nullptr;
  std::string undecoded_;  // A character may span two pieces.
  std::string text_;
};

}  // namespace ncclspy
