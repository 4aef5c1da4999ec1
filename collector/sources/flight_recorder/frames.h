#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "collector/sources/flight_recorder/document.h"
#include "collector/sources/pools.h"

namespace ncclspy::flight_recorder {

// Turns entries' lists of frames into a dump's stacks.
class StackCollector {
 public:
  StackCollector(Document& document, Pool<Stack>& pool, std::vector<StackRef>& stacks);

  // The place in `stacks` of a list of frames, or kNoStack.
  uint32_t Place(Value frames);

 private:
  struct FrameView {
    std::string_view function;
    std::string_view file;
    int line = 0;
  };
  struct RecentList {
    const Value* frames = nullptr;
    uint32_t size = 0;
    uint32_t place = 0;
  };
  uint32_t PlaceByContent(std::span<const Value> frames);
  FrameView View(Value frame);
  Stack Build(std::span<const Value> frames);

  Document& document_;
  Pool<Stack>& pool_;
  std::vector<StackRef>& stacks_;
  std::vector<uint64_t> frame_prints_;  // By container: a pickle stores each frame once.
  absl::flat_hash_map<uint64_t, uint32_t> places_;
  std::vector<RecentList> recent_lists_;  // By a hash of their values.
};

}  // namespace ncclspy::flight_recorder
