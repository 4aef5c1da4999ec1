#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "collector/model/process.h"
#include "collector/sources/pools.h"
#include "collector/sources/segment/image.h"
#include "collector/sources/segment/symbolizer.h"

namespace ncclspy {

// Builds a process's stacks from its segment, as its calls ask for them.
class SegmentStacks {
 public:
  // Without a symbolizer, native frames get only a module and an offset.
  SegmentStacks(const segment::Image& image, Symbolizer* symbolizer, Pool<Stack>& pool,
                std::vector<StackRef>& stacks);

  // Looks up the symbols of all native frames. `root` is as for Symbolizer::Resolve.
  void ResolveSymbols(const std::string& root);

  // The place in `stacks` of a recorded stack, or kNoStack. If it has no Python frames, not even
  // those of a backward() that it works for, it shows those of `earlier_python`.
  uint32_t Place(uint16_t id, uint16_t earlier_python);

  // Likewise, with the earlier Python frames that it was last asked for with.
  uint32_t LatestPlace(uint16_t id);

  std::string_view StringAt(uint32_t offset) const;

 private:
  const segment::Stack* Recorded(uint16_t id) const;
  const NativeModule& ModuleOf(const segment::NativeFrame& frame) const;
  StackRef Share(const segment::Stack& recorded, uint32_t python);
  void Spend(const Frame& frame);

  const segment::Image& image_;
  Symbolizer* symbolizer_;
  Pool<Stack>& pool_;
  std::vector<StackRef>& stacks_;
  std::vector<NativeModule> modules_;
  // Of each frame.
  std::vector<uint64_t> python_prints_;
  std::vector<uint64_t> native_prints_;
  absl::flat_hash_map<std::pair<uint16_t, uint32_t>, uint32_t> places_;
  std::vector<uint32_t> latest_places_;
  uint64_t memory_ = 0;
};

}  // namespace ncclspy
