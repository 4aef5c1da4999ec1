#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct z_stream_s;

namespace ncclspy {

// Turns a file's bytes, given in pieces of any size, into UTF-8: undoes gzip and UTF-16, and drops
// a byte order mark. Bytes that are not valid UTF-8 pass through.
class TextDecoder {
 public:
  explicit TextDecoder(std::function<void(std::string_view)> on_text);
  ~TextDecoder();

  void Feed(std::string_view bytes);
  void Finish();

  // The compressed data ended early or was corrupt. What came before that was delivered.
  bool damaged() const { return damaged_; }

 private:
  enum class Packing { kUndecided, kPlain, kGzip };
  enum class Encoding { kUndecided, kUtf8, kUtf16Little, kUtf16Big };

  void Unpack(std::string_view bytes);
  void Inflate(std::string_view bytes);
  void Decode(std::string_view bytes, bool last);
  void DecodeUtf16();

  std::function<void(std::string_view)> on_text_;
  Packing packing_ = Packing::kUndecided;
  Encoding encoding_ = Encoding::kUndecided;
  std::unique_ptr<z_stream_s> gzip_;
  bool in_gzip_member_ = false;
  bool gzip_ended_ = false;
  bool damaged_ = false;
  std::string packed_;  // Held back until there is enough to decide on.
  std::string encoded_;
};

}  // namespace ncclspy
