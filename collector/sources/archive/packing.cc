#include "collector/sources/archive/packing.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace ncclspy {
namespace {

using namespace std::string_view_literals;

struct PackingMagic {
  Packing packing;
  std::string_view bytes;
  size_t offset = 0;
};

// tar is first, since it starts with a file name, which may look like anything.
constexpr PackingMagic kPackingMagics[] = {
    {Packing::kTar, "ustar\0"sv, 257},
    {Packing::kTar, "ustar  \0"sv, 257},
    {Packing::kZip, "PK\3\4"},
    {Packing::kGzip, "\x1f\x8b"},
    {Packing::kZstd, "\x28\xb5\x2f\xfd"},
    {Packing::kZstd, "\x50\x2a\x4d\x18"},  // pzstd starts with a frame of its own.
    {Packing::kXz, "\3757zXZ"},
    {Packing::kBzip2, "BZh"},
};

std::string_view BytesFrom(size_t offset, std::string_view bytes) {
  return bytes.substr(std::min(offset, bytes.size()));
}

}  // namespace

Packing PackingOf(std::string_view first_bytes) {
  for (const auto& [packing, bytes, offset] : kPackingMagics) {
    if (BytesFrom(offset, first_bytes).starts_with(bytes)) return packing;
  }
  return Packing::kNone;
}

bool LooksLikeCheckpoint(std::string_view first_bytes) {
  constexpr size_t kNameSizeOffset = 26;
  constexpr size_t kNameOffset = 30;
  if (PackingOf(first_bytes) != Packing::kZip || first_bytes.size() < kNameOffset) return false;
  const size_t name_size = static_cast<uint8_t>(first_bytes[kNameSizeOffset]);
  const std::string_view name = first_bytes.substr(kNameOffset, name_size);
  const bool has_extra_field = first_bytes[kNameSizeOffset + 2] != 0;
  // PyTorch aligns each member with an extra field "FB", which is lost if the file is zipped anew.
  return (has_extra_field && BytesFrom(kNameOffset + name_size, first_bytes).starts_with("FB")) ||
         (name.ends_with("/data.pkl") && std::ranges::count(name, '/') == 1) ||
         (name.ends_with(".npy") && std::ranges::count(name, '/') == 0);
}

std::string WithoutCompressionSuffix(const std::string& path) {
  for (const std::string_view suffix : {".gz", ".zst", ".xz", ".bz2"}) {
    if (path.ends_with(suffix)) return path.substr(0, path.size() - suffix.size());
  }
  return path;
}

std::string DescribeDamage(const char* detail) {
  const std::string reason(absl::StripAsciiWhitespace(detail != nullptr ? detail : ""));
  return absl::StrCat("it is cut short or corrupt", reason.empty() ? "" : " (" + reason + ")",
                      "; copy or pack it again");
}

}  // namespace ncclspy
