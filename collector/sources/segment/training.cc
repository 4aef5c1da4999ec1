#include "collector/sources/segment/training.h"

#include "absl/container/flat_hash_map.h"
#include "collector/sources/segment/records.h"

namespace ncclspy {

Training ReadTraining(const segment::Image& image, const SegmentStacks& stacks) {
  Training training;
  for (const segment::BackwardPass& pass : image.backward_passes) {
    training.passes.push_back({pass.number, pass.steps_before, static_cast<Nanos>(pass.began),
                               static_cast<Nanos>(pass.stepped)});
  }
  absl::flat_hash_map<uint32_t, uint32_t> names;
  for (const segment::ModuleTurn& turn : image.module_turns) {
    const auto [name, is_new] = names.try_emplace(turn.name, names.size());
    if (is_new) training.module_names.emplace_back(stacks.StringAt(turn.name));
    training.module_turns.push_back(
        {static_cast<Nanos>(turn.began), name->second, SmallNumber(turn.thread)});
  }
  return training;
}

}  // namespace ncclspy
