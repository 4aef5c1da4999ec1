#include "collector/sources/log/lines/anchor_set.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace ncclspy {
namespace {

// Wherever an anchor lies, one of its first kAnchorStride windows begins at a sampled position.
constexpr size_t kAnchorStride = 4;
constexpr size_t kAnchorWindow = AnchorSet::kShortestAnchor - kAnchorStride + 1;
constexpr int kAnchorSlotBits = 14;

size_t SlotOfWindow(const char* window) {
  uint32_t head = 0;
  std::memcpy(&head, window, sizeof head);
  const uint64_t bytes = uint64_t{static_cast<uint8_t>(window[4])} << 32 | head;
  static_assert(kAnchorWindow == sizeof head + 1);
  return (bytes | 0x2020202020) * 0x9e3779b97f4a7c15 >> (64 - kAnchorSlotBits);
}

uint64_t HeadAt(const char* text) {
  uint64_t head = 0;
  static_assert(AnchorSet::kShortestAnchor == sizeof head);
  std::memcpy(&head, text, sizeof head);
  return head | 0x2020202020202020;
}

char FoldCase(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c | 0x20) : c; }

}  // namespace

AnchorSet::AnchorSet(std::vector<std::string> anchors)
    : anchors_(std::move(anchors)), candidates_(1), slots_(size_t{1} << kAnchorSlotBits) {
  for (size_t i = 0; i < anchors_.size(); ++i) {
    std::string& anchor = anchors_[i];
    if (anchor.size() < kShortestAnchor) continue;
    std::transform(anchor.begin(), anchor.end(), anchor.begin(), FoldCase);
    for (size_t offset = 0; offset < kAnchorStride; ++offset) {
      uint16_t& slot = slots_[SlotOfWindow(&anchor[offset])];
      candidates_.push_back(
          {HeadAt(anchor.data()), static_cast<uint16_t>(i), static_cast<uint16_t>(offset), slot});
      slot = candidates_.size() - 1;
    }
  }
}

void AnchorSet::Find(std::string_view text, std::vector<int>& found) const {
  found.clear();
  if (text.size() < kShortestAnchor) return;
  for (size_t at = 0; at + kAnchorWindow <= text.size(); at += kAnchorStride) {
    for (uint16_t next = slots_[SlotOfWindow(&text[at])]; next != 0;) {
      const Candidate& candidate = candidates_[next];
      next = candidate.next;
      const size_t start = at - candidate.offset;  // Wraps around if that is before the text.
      if (start > text.size() - kShortestAnchor || HeadAt(&text[start]) != candidate.head) continue;
      const std::string& anchor = anchors_[candidate.anchor];
      if (anchor.size() <= text.size() - start &&
          std::equal(anchor.begin(), anchor.end(), &text[start],
                     [](char wanted, char c) { return wanted == FoldCase(c); })) {
        found.push_back(candidate.anchor);
      }
    }
  }
  if (found.size() < 2) return;
  std::sort(found.begin(), found.end());
  found.erase(std::unique(found.begin(), found.end()), found.end());
}

}  // namespace ncclspy
