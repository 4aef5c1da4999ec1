#include "collector/sources/flight_recorder/frames.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "collector/model/call.h"
#include "interpose/segment_format.h"

namespace ncclspy::flight_recorder {
namespace {

// With TORCH_NCCL_TRACE_CPP_STACK, C++ frames are mixed in with Python's.
bool IsNativeFile(std::string_view file) {
  return file == "??" || file.find(".so.") != file.npos ||
         std::ranges::any_of(std::initializer_list<std::string_view>{".cpp", ".cc", ".c", ".h",
                                                                     ".hpp", ".cu", ".S", ".so"},
                             [&](auto suffix) { return file.ends_with(suffix); });
}

// Leaves out folders, which may differ between hosts.
uint64_t SiteOf(const std::vector<Frame>& frames) {
  uint64_t site = 0;
  for (const Frame& frame : frames) {
    for (const char c : frame.file.substr(frame.file.rfind('/') + 1) + frame.function) {
      site = segment::Mix(site, c);
    }
    site = segment::Mix(site, frame.line);
  }
  return site;
}

constexpr int kRecentListBits = 11;

// A weak hash will do, as a collision costs only the slower look-up.
size_t RecentListSlot(std::span<const Value> frames) {
  uint64_t hash = frames.back().payload();
  for (size_t i = 0; i + 1 < frames.size(); i += 2) {
    uint64_t pair;
    std::memcpy(&pair, &frames[i], sizeof pair);
    hash = std::rotl(hash, 7) + pair;
  }
  return segment::Mix(0, hash) >> (64 - kRecentListBits);
}

}  // namespace

StackCollector::StackCollector(Document& document, Pool<Stack>& pool, std::vector<StackRef>& stacks)
    : document_(document),
      pool_(pool),
      stacks_(stacks),
      frame_prints_(document.container_count()),
      recent_lists_(1 << kRecentListBits) {}

uint32_t StackCollector::Place(Value frames) {
  constexpr size_t kMostFrames = 1024;
  std::span<const Value> list = document_.List(frames);
  list = list.first(std::min(list.size(), kMostFrames));
  if (list.empty()) return kNoStack;
  // A pickle stores each frame once, so a stack that recurs is the same values again.
  RecentList& recent = recent_lists_[RecentListSlot(list)];
  if (recent.size != list.size() ||
      std::memcmp(recent.frames, list.data(), list.size_bytes()) != 0) {
    recent = {list.data(), static_cast<uint32_t>(list.size()), PlaceByContent(list)};
  }
  return recent.place;
}

uint32_t StackCollector::PlaceByContent(std::span<const Value> frames) {
  uint64_t print = 0;
  for (const Value frame : frames) {
    if (!frame.is_container()) return kNoStack;
    uint64_t& frame_print = frame_prints_[frame.payload()];
    if (frame_print == 0) {
      const FrameView view = View(frame);
      frame_print = ContentHash(view.function, view.file, view.line);
    }
    print = segment::Mix(print, frame_print);
  }
  const auto [known, is_new] = places_.try_emplace(print, stacks_.size());
  if (is_new) stacks_.push_back(pool_.Get(print, [&] { return Build(frames); }));
  return known->second;
}

StackCollector::FrameView StackCollector::View(Value frame) {
  constexpr size_t kLongestText = 4096;
  FrameView view;
  document_.ForEachField(frame, [&](std::string_view key, Value value) {
    if (key == "name") view.function = document_.Text(value).substr(0, kLongestText);
    if (key == "filename") view.file = document_.Text(value).substr(0, kLongestText);
    if (key == "line") view.line = static_cast<int>(document_.Number(value, view.line));
  });
  document_.Spend((view.function.size() + view.file.size()) / 8);
  return view;
}

Stack StackCollector::Build(std::span<const Value> frames) {
  Stack stack;
  for (const Value value : frames) {
    const FrameView view = View(value);
    Frame frame = {std::string(view.function), std::string(view.file), view.line};
    if (IsNativeFile(view.file)) frame.module = frame.file;
    (frame.module.empty() ? stack.python : stack.native).push_back(std::move(frame));
  }
  stack.site = SiteOf(MainFrames(stack));
  return stack;
}

}  // namespace ncclspy::flight_recorder
