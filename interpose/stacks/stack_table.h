#pragma once

#include <algorithm>
#include <cstdint>

#include "interpose/base/loader.h"
#include "interpose/base/lock.h"
#include "interpose/segment/segment_file.h"
#include "interpose/stacks/native_cache.h"
#include "interpose/stacks/python.h"

namespace ncclspy::preload {

struct CallSite {
  uint32_t symbol;  // Stack::site, folded. It is known even when the stack could not be stored.
  uint16_t stack;   // 0 when the table is full.
  bool has_python;
  uint8_t flags;  // segment::kInHandler, if it lies in a Python exception's handler.
};

// Writes each distinct stack, frame, module and string into the segment once. For all threads.
class StackTable {
 public:
  [[nodiscard]] bool Init(const SegmentFile& file);

  NativeIdentity AddNative(const NativeStack& stack);
  // `identity` is null for a traceback, which has no native frames to lose.
  CallSite Add(const PythonStack& python, const NativeIdentity* identity, uint16_t backward = 0);
  // Its offset in the strings, or 0 when they are full.
  uint32_t AddName(const char* name);

 private:
  // An append-only section, with a private index by content. Position 0 stays empty.
  template <typename Record>
  struct Interned {
    Table<Record> table;
    uint32_t used;
    uint32_t entries_left;
    uint32_t* index;
    uint32_t index_size;

    bool Init(Table<Record> section, uint32_t most_entries);
    // The index entry that holds the position of a match, or else the empty one to fill.
    template <typename Matcher>
    uint32_t& Probe(uint64_t hash, Matcher matches);
    // These return 0 when it is full. The second is for sections of text.
    uint32_t Add(const Record& record);
    uint32_t AddText(const char* text);
  };

  // One stack's frame list, built backwards as its frames are added from the outermost inwards.
  class FrameList {
   public:
    void Clear();
    void Prepend(uint32_t position);
    const char* text() const { return bytes_ + begin_; }

   private:
    static constexpr uint32_t kLongestPosition = 5;
    uint32_t begin_;
    char bytes_[kLongestPosition * std::max(kMostPythonFrames, kMostNativeFrames) + 1];
  };

  struct KnownModule {
    LoadedModule extent;
    uint64_t identity;
    uint32_t position;
  };
  static constexpr uint32_t kKnownModules = 128;

  KnownModule ModuleAt(uintptr_t address);

  Mutex mutex_;
  const SegmentFile* file_;
  Interned<char> strings_;
  Interned<segment::PythonFrame> python_frames_;
  Interned<segment::NativeFrame> native_frames_;
  Interned<char> python_lists_;
  Interned<char> native_lists_;
  Interned<segment::Module> modules_;
  Interned<segment::Stack> stacks_;
  FrameList list_;  // Kept here because the calling thread's stack may be small.
  uint64_t unload_count_;
  uint32_t known_count_;
  KnownModule known_[kKnownModules];
};

}  // namespace ncclspy::preload
