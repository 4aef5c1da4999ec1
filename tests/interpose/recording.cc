#include "tests/interpose/recording.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <map>
#include <stdexcept>
#include <utility>

namespace ncclspy::test {

std::string SegmentFolder() { return getenv("NCCLSPY_DIR"); }

std::vector<std::string> SegmentPaths() {
  std::vector<std::string> paths;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(SegmentFolder(), missing)) {
    if (entry.path().extension() == kFileSuffix) paths.push_back(entry.path());
  }
  return paths;
}

int StatusOfChild(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    body();
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure());
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

void WaitUntil(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline)
      throw std::runtime_error("waited two minutes in vain");
    usleep(2000);
  }
}

Recording::Recording()
    : Recording(SegmentPaths().size() == 1 ? SegmentPaths()[0] : "one segment") {}

Recording::Recording(const std::string& path) : size_(std::filesystem::file_size(path)) {
  const int file = open(path.c_str(), O_RDONLY);
  base_ = static_cast<const char*>(mmap(nullptr, size_, PROT_READ, MAP_SHARED, file, 0));
  close(file);
  if (base_ == MAP_FAILED || std::memcmp(base_, kMagic, sizeof(kMagic)) != 0) {
    throw std::runtime_error(path + " is no segment");
  }
}

Recording::~Recording() { munmap(const_cast<char*>(base_), size_); }

std::vector<Communicator> Recording::Communicators() const {
  auto records = Slots<Communicator>(SectionKind::kCommunicators);
  std::ranges::sort(records, {}, &Communicator::id);
  return records;
}

std::vector<Call> Recording::Calls() const {
  auto records = Slots<Call>(SectionKind::kCalls);
  std::ranges::sort(records, {}, &Call::entered);
  return records;
}

std::vector<Call> Recording::DataCalls() const {
  std::vector<Call> calls = Calls();
  std::erase_if(calls, [](const Call& call) { return call.op >= Op::kInit; });
  return calls;
}

std::vector<Call> Recording::PinnedCalls() const {
  std::vector<Call> calls;
  for (uint64_t i = 0; i < section(SectionKind::kThreads).capacity; ++i) {
    const Thread& slot = Array<Thread>(SectionKind::kThreads)[i];
    Thread thread;
    Call call;
    if (ReadSlot(slot, &thread) && ReadSlot(slot.call, &call) && call.state == CallState::kInCall) {
      calls.push_back(call);
    }
  }
  return calls;
}

std::vector<std::string> Recording::Environment() const {
  std::vector<std::string> entries;
  for (const char* at = Array<char>(SectionKind::kEnvironment); *at != '\0'; at += strlen(at) + 1) {
    entries.emplace_back(at);
  }
  return entries;
}

Sequence Recording::SequenceOf(uint32_t communicator, Direction direction, int peer) const {
  for (const Sequence& one : Slots<Sequence>(SectionKind::kSequences)) {
    if (one.communicator == communicator && one.direction == direction && one.peer == peer)
      return one;
  }
  return {};
}

std::vector<Departure> Recording::DeparturesOf(const Sequence& sequence, Aspect aspect) const {
  auto records = Slots<Departure>(SectionKind::kDepartures);
  std::erase_if(records, [&](const Departure& one) {
    return one.sequence != sequence.id || one.distance[aspect] == 0 ||
           one.call.index > sequence.accepted;
  });
  std::ranges::sort(records, {}, [](const Departure& one) { return one.call.index; });
  return records;
}

std::vector<NativeFrame> Recording::NativeFramesOf(uint16_t stack) const {
  const auto* all = Array<NativeFrame>(SectionKind::kNativeFrames);
  std::vector<NativeFrame> frames;
  const uint8_t* byte =
      Array<uint8_t>(SectionKind::kNativeLists) + Array<Stack>(SectionKind::kStacks)[stack].native;
  for (uint32_t position = 0, shift = 0; *byte != 0; ++byte) {
    position |= (*byte & 0x7fU) << shift;
    shift = *byte < 0x80 ? 0 : shift + 7;
    if (shift == 0) frames.push_back(all[std::exchange(position, 0)]);
  }
  return frames;
}

std::vector<uint64_t> Recording::DecodeCounts(const Sequence& sequence) const {
  const uint64_t inexact = sequence.inexact_from[kArguments];
  const uint64_t end = inexact != 0 ? std::min(inexact - 1, sequence.accepted) : sequence.accepted;
  const std::vector<Departure> departures = DeparturesOf(sequence, kArguments);
  std::vector<uint64_t> counts;
  for (size_t i = 0; i < departures.size(); ++i) {
    if (departures[i].call.index != counts.size() + 1) throw std::runtime_error("a gap in history");
    counts.push_back(departures[i].call.count);
    const uint64_t through = i + 1 < departures.size() ? departures[i + 1].call.index - 1 : end;
    const uint32_t distance = departures[i].distance[kArguments];
    while (counts.size() < through) counts.push_back(counts.at(counts.size() - distance));
  }
  return counts;
}

std::vector<uint64_t> Recording::CheckpointsOf(const Sequence& sequence) const {
  std::map<uint64_t, uint64_t> by_index;
  for (const Checkpoint& one : Slots<Checkpoint>(SectionKind::kCheckpoints)) {
    if (one.sequence == sequence.id) by_index[one.prefix.index] = one.prefix.hash[kArguments];
  }
  std::vector<uint64_t> hashes;
  for (uint64_t index = sequence.block_size; index <= sequence.accepted;
       index += sequence.block_size) {
    hashes.push_back(by_index.at(index));
  }
  return hashes;
}

}  // namespace ncclspy::test
