#include "collector/sources/segment/stack_table.h"

#include <algorithm>
#include <utility>

#include "collector/sources/normalise.h"

namespace ncclspy {
namespace {

constexpr size_t kLongestFrameText = 4096;
constexpr uint64_t kMostStackMemory = 1 << 30;

// Far more than a writer keeps. It bounds the work that a corrupt segment can cause.
constexpr size_t kMostFramesOfAStack = 1024;

using Positions = std::vector<uint32_t>;

// Format 1. Callers lie at lower positions, so even a corrupt chain ends.
Positions FollowCallers(const auto& frames, uint32_t innermost) {
  Positions positions;
  for (size_t at = innermost, end = frames.size(); at != 0 && at < end;) {
    positions.push_back(at);
    if (positions.size() == kMostFramesOfAStack) break;
    end = std::exchange(at, frames[at].caller);
  }
  return positions;
}

// A corrupt list ends at the first position that holds no frame.
Positions DecodeList(std::string_view lists, size_t offset, size_t frame_count) {
  Positions positions;
  uint64_t position = 0;
  for (int shift = 0; offset < lists.size() && shift < 32; ++offset) {
    position |= static_cast<uint64_t>(lists[offset] & 0x7f) << shift;
    shift += 7;
    if ((lists[offset] & 0x80) != 0) continue;
    if (position == 0 || position >= frame_count || positions.size() == kMostFramesOfAStack) break;
    positions.push_back(std::exchange(position, 0));
    shift = 0;
  }
  return positions;
}

// The frames that Stack::python or Stack::native stands for, innermost first.
Positions FramesOf(const segment::Image& image, const auto& frames, std::string_view lists,
                   uint32_t reference) {
  return image.format_version == 1 ? FollowCallers(frames, reference)
                                   : DecodeList(lists, reference, frames.size());
}

uint64_t PrintOf(const Positions& positions, const std::vector<uint64_t>& frame_prints) {
  uint64_t print = 0;
  for (const uint32_t position : positions) print = ContentHash(print, frame_prints[position]);
  return print;
}

}  // namespace

SegmentStacks::SegmentStacks(const segment::Image& image, Symbolizer* symbolizer, Pool<Stack>& pool,
                             std::vector<StackRef>& stacks)
    : image_(image),
      symbolizer_(symbolizer),
      pool_(pool),
      stacks_(stacks),
      modules_(std::max<size_t>(image.modules.size(), 1)),
      latest_places_(image.stacks.size(), kNoStack) {
  std::vector<uint64_t> module_prints(modules_.size());
  modules_[0].path = "[generated code]";
  for (size_t i = 1; i < image.modules.size(); ++i) {
    const segment::Module& module = image.modules[i];
    modules_[i] = {std::string(StringAt(module.path)),
                   {reinterpret_cast<const char*>(module.build_id),
                    std::min<size_t>(module.build_id_size, sizeof module.build_id)}};
    module_prints[i] = ContentHash(modules_[i].path, modules_[i].build_id);
  }
  for (const segment::PythonFrame& frame : image.python_frames) {
    python_prints_.push_back(
        ContentHash(StringAt(frame.function), StringAt(frame.file), frame.line));
  }
  for (const segment::NativeFrame& frame : image.native_frames) {
    native_prints_.push_back(
        ContentHash(module_prints[&ModuleOf(frame) - modules_.data()], frame.offset));
  }
}

void SegmentStacks::ResolveSymbols(const std::string& root) {
  if (symbolizer_ == nullptr) return;
  std::vector<std::vector<uint64_t>> offsets(modules_.size());
  for (const segment::NativeFrame& frame : image_.native_frames) {
    if (frame.module != 0 && frame.module < offsets.size()) {
      offsets[frame.module].push_back(frame.offset);
    }
  }
  for (size_t i = 1; i < modules_.size(); ++i) {
    if (!offsets[i].empty()) symbolizer_->Resolve(modules_[i], std::move(offsets[i]), root);
  }
}

uint32_t SegmentStacks::Place(uint16_t id, uint16_t earlier_python) {
  const segment::Stack* recorded = Recorded(id);
  if (recorded == nullptr) return kNoStack;
  const segment::Stack* earlier =
      recorded->python == 0 && recorded->backward == 0 ? Recorded(earlier_python) : nullptr;
  const uint32_t python = (earlier != nullptr ? earlier : recorded)->python;
  const auto [known, is_new] = places_.try_emplace(std::pair(id, python), stacks_.size());
  if (is_new) stacks_.push_back(Share(*recorded, python));
  return latest_places_[id] = known->second;
}

uint32_t SegmentStacks::LatestPlace(uint16_t id) {
  return Recorded(id) && latest_places_[id] != kNoStack ? latest_places_[id] : Place(id, 0);
}

std::string_view SegmentStacks::StringAt(uint32_t offset) const {
  if (offset >= image_.strings.size()) return {};
  const char* text = &image_.strings[offset];
  return {text, strnlen(text, kLongestFrameText)};
}

const segment::Stack* SegmentStacks::Recorded(uint16_t id) const {
  if (id == 0 || id >= image_.stacks.size()) return nullptr;
  const segment::Stack& stack = image_.stacks[id];
  return stack.version != 0 ? &stack : nullptr;
}

const NativeModule& SegmentStacks::ModuleOf(const segment::NativeFrame& frame) const {
  return modules_[frame.module < modules_.size() ? frame.module : 0];
}

void SegmentStacks::Spend(const Frame& frame) {
  memory_ += sizeof frame + frame.function.size() + frame.file.size() + frame.module.size();
  if (memory_ > kMostStackMemory) throw BadInput("its stacks need more than the limit of 1 GiB");
}

StackRef SegmentStacks::Share(const segment::Stack& recorded, uint32_t python) {
  const bool is_earlier = python != recorded.python;
  Positions python_frames = FramesOf(image_, image_.python_frames, image_.python_lists, python);
  if (const segment::Stack* backward = Recorded(recorded.backward)) {
    const Positions callers =
        FramesOf(image_, image_.python_frames, image_.python_lists, backward->python);
    python_frames.insert(python_frames.end(), callers.begin(), callers.end());
  }
  const Positions native_frames =
      FramesOf(image_, image_.native_frames, image_.native_lists, recorded.native);
  const uint64_t print =
      ContentHash(recorded.site, PrintOf(python_frames, python_prints_), is_earlier,
                  PrintOf(native_frames, native_prints_), symbolizer_ != nullptr);
  return pool_.Get(print, [&] {
    Stack stack = {.site = recorded.site, .python_is_earlier = is_earlier};
    stack.python.reserve(python_frames.size());
    for (const uint32_t i : python_frames) {
      const segment::PythonFrame& frame = image_.python_frames[i];
      stack.python.push_back(
          {std::string(StringAt(frame.function)), std::string(StringAt(frame.file)), frame.line});
      Spend(stack.python.back());
    }
    for (const uint32_t i : native_frames) {
      const segment::NativeFrame& frame = image_.native_frames[i];
      if (symbolizer_ != nullptr) {
        symbolizer_->AppendFrames(ModuleOf(frame), frame.offset, stack.native);
      } else {
        stack.native.push_back({.module = ModuleOf(frame).path, .offset = frame.offset});
      }
      Spend(stack.native.back());
    }
    return stack;
  });
}

}  // namespace ncclspy
