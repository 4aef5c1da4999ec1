#include "collector/sources/snapshot/compression.h"

#include <zstd.h>

#include <memory>
#include <new>

#include "collector/sources/normalise.h"

namespace ncclspy::snapshot {

// Making a context takes longer than a small frame does, so each thread keeps its own.
std::string Compress(std::string_view bytes) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> kContext(
      ZSTD_createCCtx(), ZSTD_freeCCtx);
  if (kContext == nullptr) throw std::bad_alloc();
  std::string frame(ZSTD_compressBound(bytes.size()), 0);
  const size_t size = ZSTD_compressCCtx(kContext.get(), frame.data(), frame.size(), bytes.data(),
                                        bytes.size(), ZSTD_CLEVEL_DEFAULT);
  if (ZSTD_isError(size)) throw std::bad_alloc();
  return frame.substr(0, size);
}

uint64_t UnpackedSize(std::string_view frame) {
  const uint64_t size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size == ZSTD_CONTENTSIZE_UNKNOWN || size == ZSTD_CONTENTSIZE_ERROR)
    throw BadInput("it is corrupt");
  return size;
}

std::string Uncompress(std::string_view frame) {
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> kContext(
      ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (kContext == nullptr) throw std::bad_alloc();
  std::string bytes(UnpackedSize(frame), 0);
  if (ZSTD_decompressDCtx(kContext.get(), bytes.data(), bytes.size(), frame.data(), frame.size()) !=
      bytes.size())
    throw BadInput("it is corrupt");
  return bytes;
}

}  // namespace ncclspy::snapshot
