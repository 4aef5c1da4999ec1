#pragma once

#include <string>
#include <vector>

#include "collector/sources/segment/image.h"

namespace ncclspy::testing {

// Lays records out as a segment. `growth` pads each, as a later release's records would be longer.
inline std::string SegmentBytes(const segment::Image& image, uint32_t growth = 0) {
  using namespace segment;
  std::vector<Section> sections;
  std::string bytes(sizeof(Header) + kSectionCount * sizeof(Section), '\0');
  const auto add = [&](const auto& records) {
    const size_t size = sizeof records[0];
    const uint32_t padding = size == 1 ? 0 : growth;
    sections.push_back({static_cast<SectionKind>(sections.size() + 1),
                        static_cast<uint32_t>(size + padding), bytes.size(), records.size()});
    for (const auto& record : records) {
      bytes.append(reinterpret_cast<const char*>(&record), size).append(padding, '\x55');
    }
  };
  std::vector<Thread> threads;
  threads.reserve(image.thread_calls.size());
  for (const auto& call : image.thread_calls) threads.push_back({.version = 2, .call = call});
  [&](const auto&... parts) {
    (add(parts), ...);
  }(std::vector{image.process}, image.communicators, image.sequences, image.departures,
    image.checkpoints, image.calls, threads, image.gpu_progress, image.site_counts, image.errors,
    image.stacks, image.python_frames, image.native_frames, image.modules, image.strings,
    image.environment, image.python_lists, image.native_lists, image.store_waits, image.exceptions,
    image.backward_passes, image.module_turns, image.transports, image.links, image.steps,
    image.step_windows, image.site_times, image.gpu_site_times);
  Header header = {.format_version = image.format_version,
                   .section_count = kSectionCount,
                   .file_size = bytes.size()};
  std::memcpy(header.magic, kMagic, sizeof kMagic);
  std::memcpy(bytes.data(), &header, sizeof header);
  std::memcpy(&bytes[sizeof header], sections.data(), sections.size() * sizeof(Section));
  return bytes;
}

inline void SetEnvironment(segment::Image& image, const std::vector<std::string>& variables) {
  image.environment.clear();
  for (const std::string& variable : variables) image.environment += variable + '\0';
  image.environment += '\0';
}

// One of two ranks, which made `calls` equal all-reduces from train.py:7 and then died.
inline segment::Image SampleImage(int rank, uint64_t calls) {
  using namespace std::string_literals;
  segment::Image image;
  image.process = {.heartbeat = 9000,
                   .started = 1000,
                   .start_ticks = 5,
                   .pid = 100 + rank,
                   .nccl_version = 22803,
                   .boot_id = "boot",
                   .host = "node1"};
  SetEnvironment(image, {"RANK=" + std::to_string(rank), "WORLD_SIZE=2", "NCCL_DEBUG=WARN"});
  image.communicators = {{.version = 2,
                          .state = segment::CommState::kReady,
                          .id = 1,
                          .key = 0xabc,
                          .size = 2,
                          .rank = rank,
                          .created = 1000,
                          .device = rank}};
  image.sequences = {
      {.version = 2, .id = 1, .communicator = 1, .peer = -1, .accepted = calls, .issued = calls}};
  for (uint64_t index = 1; index <= calls; ++index) {
    image.calls.push_back({.version = 2,
                           .state = segment::CallState::kAccepted,
                           .op = segment::Op::kAllReduce,
                           .index = index,
                           .count = 256,
                           .entered = 1000 + index * 100,
                           .returned = 1050 + index * 100,
                           .communicator = 1,
                           .peer = -1,
                           .stack = 1,
                           .thread = 1,
                           .stream = 1,
                           .dtype = 7});
  }
  image.departures = {{.version = 2, .sequence = 1, .distance = {1, 1}, .call = image.calls[0]}};
  image.site_counts = {{.version = 2, .communicator = 1, .stack = 1, .calls = calls}};
  image.strings = "\0step\0train.py\0/missing/libtrain.so\0"s;
  image.python_frames = {{}, {.line = 7, .function = 1, .file = 6}};
  image.native_frames = {{}, {.module = 1, .offset = 0x1234}};
  image.python_lists = image.native_lists = "\0\1\0"s;
  image.modules = {{}, {.path = 15}};
  image.stacks = {{},
                  {.version = 2, .site = 11, .python = 1, .native = 1},
                  {.version = 2, .site = 22, .native = 1}};
  return image;
}

// Adds counters by which rank 0's fifth step has not reached rank 1 for twenty seconds.
inline void AddStuckLink(segment::Image& image) {
  using enum segment::LinkRole;
  const int rank = image.communicators[0].rank;
  image.process.profiling = segment::Profiling::kOn;
  image.process.heartbeat = image.process.links_checked = 21'000'000'000;
  image.transports = {
      {.version = 2, .id = 1, .hash = 9, .size = 2, .rank = rank, .nodes = 2, .created = 1050}};
  const uint64_t calls = image.calls.size();
  image.links = {
      {.peer = -1, .role = kLaunch, .counts = {calls}},
      {.peer = -1, .role = kKernel, .counts = {calls, 0, 0, calls - 1}, .operation = calls},
      rank == 0 ? segment::Link{.peer = 1, .role = kSend, .counts = {8, 5, 5, 5}}
                : segment::Link{.peer = 0, .role = kReceive, .counts = {8, 4, 4, 4}}};
  for (segment::Link& link : image.links) {
    link.version = 2;
    link.transport = 1;
    link.rank = rank;
    link.pattern = segment::Pattern::kRing;
    link.checked = CheckSum(link);
    link.moved = 1'000'000'000;
  }
}

// Adds 20 steps of 200 ms, for which rank 1 works throughout and rank 0 half of the time.
inline void AddSlowSteps(segment::Image& image) {
  const uint64_t wait = image.communicators[0].rank == 0 ? 100'000'000 : 0;
  const uint64_t work = 200'000'000 - wait;
  for (uint64_t step = 1; step <= 20; ++step) {
    for (const auto timed_by : {segment::TimedBy::kHost, segment::TimedBy::kGpu}) {
      image.steps.push_back({2, timed_by, segment::CountedBy::kOptimizerSteps, 1, 0, step, 1, work,
                             wait, work, work, 256});
    }
  }
  image.step_windows = image.steps;
  const segment::Totals window = {4, 4 * work, 4 * wait};
  image.site_times = image.gpu_site_times = {{.version = 2,
                                              .communicator = 1,
                                              .stack = 1,
                                              .previous_stack = 1,
                                              .flags = segment::kBeginsStep,
                                              .op = segment::Op::kAllReduce,
                                              .run = {20, 20 * work, 20 * wait},
                                              .windows = {4, 5, 2, 3},
                                              .recent = {window, window, window, window}}};
}

}  // namespace ncclspy::testing
