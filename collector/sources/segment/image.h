#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "interpose/segment_format.h"

namespace ncclspy::segment {

// The intact records of a segment, copied in the order that its format requires.
struct Image {
  Process process = {};
  uint32_t format_version = kFormatVersion;
  std::vector<Communicator> communicators;
  std::vector<Sequence> sequences;
  std::vector<Departure> departures;
  std::vector<Checkpoint> checkpoints;
  std::vector<Call> calls;
  std::vector<Call> thread_calls;
  std::vector<GpuProgress> gpu_progress;
  std::vector<SiteCount> site_counts;
  std::vector<Error> errors;
  std::vector<StoreWait> store_waits;
  std::vector<Exception> exceptions;
  std::vector<BackwardPass> backward_passes;
  std::vector<ModuleTurn> module_turns;
  std::vector<Transport> transports;
  std::vector<Link> links;
  std::vector<StepTimes> steps;
  std::vector<StepTimes> step_windows;
  std::vector<SiteTimes> site_times;
  std::vector<SiteTimes> gpu_site_times;
  // By position, without most of their unused ends. A stack that is not intact has version 0.
  std::vector<Stack> stacks;
  std::vector<PythonFrame> python_frames;
  std::vector<NativeFrame> native_frames;
  std::vector<Module> modules;
  std::string strings;
  std::string environment;
  std::string python_lists;
  std::string native_lists;
};

// A segment's bytes. They are copied rather than mapped, so a file that shrinks is an error and
// not a SIGBUS. Every method throws BadInput.
class File {
 public:
  // Fills all of `out` from an offset, or returns false.
  using ReadAt = absl::FunctionRef<bool(uint64_t offset, size_t size, void* out)>;

  File(ReadAt read_at, uint64_t size);

  Process ReadProcess() const;
  Image Copy(bool counters_only) const;

 private:
  void Read(uint64_t offset, size_t size, void* out) const;
  template <typename Record>
  Section Find(SectionKind kind, size_t least_size = sizeof(Record)) const;
  template <typename Record, typename Take>
  void Scan(SectionKind kind, const Take& take, size_t least_size = sizeof(Record)) const;
  template <typename Record>
  std::vector<Record> Slots(SectionKind kind, size_t least_size = sizeof(Record)) const;
  bool Has(SectionKind kind) const;
  template <typename Record>
  std::vector<Record> Array(SectionKind kind) const;
  std::string Text(SectionKind kind) const;

  ReadAt read_at_;
  uint32_t format_version_;
  std::vector<Section> sections_;
};

// The text in a char array, also when its NUL is missing.
template <size_t kSize>
std::string TextOf(const char (&text)[kSize]) {
  return {text, strnlen(text, kSize)};
}

}  // namespace ncclspy::segment
