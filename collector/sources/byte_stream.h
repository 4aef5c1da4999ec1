#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace ncclspy {

// Bytes that are read once, from start to end. A view lasts until the next call. A failure ends the
// stream after the bytes that came before it.
class ByteStream {
 public:
  ByteStream() = default;
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;
  virtual ~ByteStream() = default;

  // The next `size` bytes, or all that are left, without taking them.
  std::string_view Peek(size_t size);

  // Takes the next piece, which is empty at the end.
  std::string_view Take();

  // Passes over up to `size` bytes if that is cheaper than taking them, and returns how many.
  uint64_t Skip(uint64_t size) { return pending_.empty() ? Seek(size) : 0; }

  // The size of the whole stream as declared beforehand, or 0.
  virtual uint64_t declared_size() const { return 0; }

  // Why it ended early, as a clause such as "it is cut short". Empty if it has not.
  const std::string& problem() const { return problem_; }

 protected:
  static constexpr size_t kPieceSize = size_t{1} << 18;

  // The next piece, which is empty at the end. It may be longer or shorter than `wanted`.
  virtual std::string_view Produce(size_t wanted) = 0;
  virtual uint64_t Seek(uint64_t /*size*/) { return 0; }

  // Makes the piece being produced the last. An empty `problem` is none.
  void End(std::string problem);

 private:
  std::string_view pending_;  // Produced and not yet taken.
  std::string gathered_;      // Holds `pending_` when that is several pieces.
  bool ended_ = false;
  std::string problem_;
};

class MemoryStream : public ByteStream {
 public:
  explicit MemoryStream(std::string_view bytes) : bytes_(bytes) {}

 private:
  std::string_view Produce(size_t /*wanted*/) override { return std::exchange(bytes_, {}); }

  std::string_view bytes_;
};

// Reads a file or a pipe from its present position, and leaves it open.
class FileStream : public ByteStream {
 public:
  // Called about once a megabyte. `total` is 0 for a pipe.
  using OnProgress = std::function<void(uint64_t done, uint64_t total)>;

  explicit FileStream(int fd, OnProgress on_progress = nullptr);

  uint64_t declared_size() const override { return size_; }

 private:
  std::string_view Produce(size_t wanted) override;
  uint64_t Seek(uint64_t size) override;

  int fd_;
  OnProgress on_progress_;
  uint64_t size_ = 0;
  uint64_t done_ = 0;
  std::unique_ptr<char[]> piece_ = std::make_unique_for_overwrite<char[]>(kPieceSize);
};

}  // namespace ncclspy
