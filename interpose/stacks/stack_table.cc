#include "interpose/stacks/stack_table.h"

#include <bit>

#include "interpose/base/text.h"
#include "interpose/base/warn.h"
#include "interpose/stacks/interpreter.h"

namespace ncclspy::preload {
namespace {

constexpr uint32_t kBytesPerString = 12;  // Bounds the number of strings, and so their index.
constexpr uint32_t kStackVersion = 2;

}  // namespace

template <typename Record>
bool StackTable::Interned<Record>::Init(Table<Record> section, uint32_t most_entries) {
  table = section;
  used = 1;
  entries_left = most_entries;
  index_size = 2 * most_entries + 1;
  index = MapArray<uint32_t>(index_size);
  return index != nullptr;
}

template <typename Record>
template <typename Matcher>
uint32_t& StackTable::Interned<Record>::Probe(uint64_t hash, Matcher matches) {
  uint32_t at = Fold(hash) % index_size;
  while (index[at] != 0 && !matches(table.records + index[at])) at = (at + 1) % index_size;
  return index[at];
}

template <typename Record>
uint32_t StackTable::Interned<Record>::Add(const Record& record) {
  uint32_t& position = Probe(HashBytes(&record, sizeof(record)), [&](const Record* stored) {
    return std::memcmp(stored, &record, sizeof(record)) == 0;
  });
  if (position == 0 && used < table.capacity) {
    if constexpr (requires { record.version; }) {
      Publish(table.records[used], record);
    } else {
      table.records[used] = record;
    }
    position = used++;
  }
  return position;
}

template <typename Record>
uint32_t StackTable::Interned<Record>::AddText(const char* text) {
  const size_t size = std::strlen(text) + 1;
  if (size == 1) return 0;
  uint32_t& offset = Probe(HashBytes(text, size),
                           [&](const char* stored) { return std::strcmp(stored, text) == 0; });
  if (offset == 0 && used + size <= table.capacity && entries_left != 0) {
    std::memcpy(table.records + used, text, size);
    offset = used;
    used += size;
    --entries_left;
  }
  return offset;
}

void StackTable::FrameList::Clear() {
  begin_ = sizeof(bytes_) - 1;
  bytes_[begin_] = '\0';
}

// No position is 0, so no byte is, and a list can be kept as text.
void StackTable::FrameList::Prepend(uint32_t position) {
  const uint32_t size = (std::bit_width(position) + 6) / 7;
  begin_ -= size;
  for (uint32_t i = 0; i < size; ++i, position >>= 7) {
    bytes_[begin_ + i] = static_cast<char>((position & 0x7f) | (i + 1 < size ? 0x80 : 0));
  }
}

bool StackTable::Init(const SegmentFile& file) {
  using segment::SectionKind;
  file_ = &file;
  const auto init = [&]<typename Record>(Interned<Record>& interned, SectionKind kind) {
    const Table<Record> table = file.table<Record>(kind);
    return interned.Init(table, table.capacity / (sizeof(Record) == 1 ? kBytesPerString : 1));
  };
  return init(strings_, SectionKind::kStrings) &&
         init(python_frames_, SectionKind::kPythonFrames) &&
         init(native_frames_, SectionKind::kNativeFrames) &&
         init(modules_, SectionKind::kModules) && init(stacks_, SectionKind::kStacks) &&
         python_lists_.Init(file.table<char>(SectionKind::kPythonLists), stacks_.table.capacity) &&
         native_lists_.Init(file.table<char>(SectionKind::kNativeLists), stacks_.table.capacity);
}

StackTable::KnownModule StackTable::ModuleAt(uintptr_t address) {
  for (uint32_t i = 0; i < known_count_; ++i) {
    if (known_[i].extent.Contains(address)) return known_[i];
  }
  KnownModule known = {};
  if (!FindModule(address, &known.extent)) return known;
  const LoadedModule& loaded = known.extent;
  const char* path = loaded.path[0] != '\0' ? loaded.path : file_->process().program;
  segment::Module module = {.path = strings_.AddText(path)};
  if (loaded.build_id_size != 0 && loaded.build_id_size <= sizeof(module.build_id)) {
    module.build_id_size = loaded.build_id_size;
    std::memcpy(module.build_id, loaded.build_id, loaded.build_id_size);
    known.identity = HashBytes(loaded.build_id, loaded.build_id_size);
  } else {
    known.identity = HashText(BaseName(path));
  }
  known.position = modules_.Add(module);
  if (known_count_ == kKnownModules) known_count_ = 0;
  return known_[known_count_++] = known;
}

NativeIdentity StackTable::AddNative(const NativeStack& stack) {
  const Locked locked(mutex_);
  if (const uint64_t unloads = UnloadCount(); unloads != unload_count_) {
    unload_count_ = unloads;
    known_count_ = 0;
  }
  NativeIdentity identity = {.truncated = stack.truncated()};
  bool stored = true;
  list_.Clear();
  for (uint32_t i = stack.kept(); i-- > 0;) {
    const uintptr_t address = stack.frames[i].return_address;
    const KnownModule module = ModuleAt(address - 1);
    const uint64_t offset = module.extent.end != 0 ? address - module.extent.bias : 0;
    identity.site = Mix(Mix(identity.site, module.identity), offset);
    stored &= module.position != 0 || module.extent.end == 0;
    if (!stored) continue;
    const uint32_t position = native_frames_.Add({.module = module.position, .offset = offset});
    list_.Prepend(position);
    stored = position != 0;
  }
  identity.list = stored ? native_lists_.AddText(list_.text()) : 0;
  return identity;
}

uint32_t StackTable::AddName(const char* name) {
  const Locked locked(mutex_);
  return strings_.AddText(name);
}

CallSite StackTable::Add(const PythonStack& python, const NativeIdentity* identity,
                         uint16_t backward) {
  const NativeIdentity native = identity != nullptr ? *identity : NativeIdentity{};
  const Locked locked(mutex_);
  segment::Stack stack = {.version = kStackVersion, .backward = backward, .native = native.list};
  // Autograd may run a hook on the caller's thread or on its own, and the site is the same on both.
  if (backward != 0) stack.site = stacks_.table.records[backward].site;
  if (python.truncated) stack.flags |= segment::kPythonTruncated;
  if (native.truncated) stack.flags |= segment::kNativeTruncated;
  bool stored = true;
  list_.Clear();
  for (uint32_t i = python.size; i-- > 0;) {
    TextBuffer function_buffer;
    TextBuffer file_buffer;
    const char* function = PythonText(python.frames[i].function, function_buffer);
    const char* file = PythonText(python.frames[i].file, file_buffer);
    const int line = python.frames[i].line;
    stack.site = Mix(Mix(Mix(stack.site, HashText(function)), HashText(BaseName(file))), line);
    if (!stored) continue;
    const segment::PythonFrame frame = {
        .line = line, .function = strings_.AddText(function), .file = strings_.AddText(file)};
    stored = (frame.function != 0 || *function == '\0') && (frame.file != 0 || *file == '\0');
    const uint32_t position = stored ? python_frames_.Add(frame) : 0;
    list_.Prepend(position);
    stored = position != 0;
  }
  if (stored) stack.python = python_lists_.AddText(list_.text());
  if (python.size == 0) stack.site = backward != 0 ? Mix(stack.site, native.site) : native.site;
  const bool has_frames = (python.size != 0 ? stack.python : stack.native) != 0;
  const auto id = static_cast<uint16_t>(has_frames ? stacks_.Add(stack) : 0);
  if (id != 0 && identity != nullptr && stack.native == 0)
    file_->CountLoss(segment::kNativeStacksDropped);
  if (id == 0) {
    Warn(Cause::kStacksFull,
         "the stack table is full, so calls from new places have no stack. Raise "
         "NCCLSPY_SEGMENT_SIZE");
  }
  return {Fold(stack.site), id, python.size != 0};
}

}  // namespace ncclspy::preload
