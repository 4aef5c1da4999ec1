#include "collector/sources/flight_recorder/document.h"

#include <algorithm>

#include "collector/sources/normalise.h"

namespace ncclspy::flight_recorder {

void ThrowTooManyValues() { throw BadInput("it holds more than the limit of 64 million values"); }

Document::Document(size_t input_size) : work_left_((1 << 20) + 32 * input_size) {
  // About what PyTorch's pickles need.
  const size_t size = std::min<size_t>(input_size, 8 << 20);
  items_.reserve(size / 2);
  containers_.reserve(size / 16);
  numbers_.reserve(size / 64);
}

void Document::AppendMore(Extent& extent, std::span<const Value> items) {
  const size_t size = extent.size + items.size();
  if (size > extent.capacity) {
    // It moves to the end, with room to spare.
    const size_t start = items_.size();
    CheckValueCount(start + 2 * size);
    items_.resize(start + 2 * size);
    std::copy_n(&items_[extent.start], extent.size, &items_[start]);
    extent.start = start;
    extent.capacity = 2 * size;
  }
  std::ranges::copy(items, items_.begin() + extent.start + extent.size);
  extent.size = size;
}

Value Document::CopyText(std::string_view text) {
  constexpr size_t kChunkSize = 64 << 10;
  if (copied_texts_.empty() ||
      copied_texts_.back().capacity() - copied_texts_.back().size() < text.size()) {
    copied_texts_.emplace_back().reserve(std::max(kChunkSize, text.size()));
  }
  const std::string_view chunk = copied_texts_.back().append(text);
  return NewText(chunk.substr(chunk.size() - text.size()));
}

void Document::ThrowTooRepetitive() {
  throw BadInput("it refers to its own parts more than the limit of 32 times per byte");
}

}  // namespace ncclspy::flight_recorder
