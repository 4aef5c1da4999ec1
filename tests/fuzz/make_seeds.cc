// make_seeds FOLDER SNAPSHOT_OF_FORMAT_1: writes the fuzzer's first inputs to FOLDER/segment and
// FOLDER/snapshot.
#include <cstdlib>

#include "collector/base/files.h"
#include "collector/sources/segment/reader.h"
#include "collector/sources/snapshot/snapshot.h"
#include "tests/collector/scale/synthetic_job.h"
#include "tests/collector/sources/segment_builder.h"
#include "tests/collector/sources/snapshot_blocks.h"
#include "tests/fuzz/parts.h"

namespace ncclspy::testing {
namespace {

// Has a record in most sections.
std::string FullSegment(int rank, uint64_t calls) {
  segment::Image image = SampleImage(rank, calls);
  segment::Call& last = image.calls.back();
  last.op = rank == 0 ? segment::Op::kSend : segment::Op::kRecv;
  last.index = 1;
  last.peer = 1 - rank;
  last.state = segment::CallState::kInCall;
  last.flags = segment::kGpuTracked;
  image.thread_calls = {last};
  image.sequences[0].issued = image.sequences[0].accepted = calls - 1;
  image.sequences[0].block_size = 2;
  image.checkpoints = {{.version = 2, .sequence = 1, .prefix = {{1, 2}, 2}}};
  image.process.gpu_tracking = segment::GpuTracking::kOn;
  image.gpu_progress = {{.version = 2, .communicator = 1, .stream = 1, .marked = last.entered}};
  image.errors = {{.version = 2, .communicator = 1, .time = 2000, .result = 6, .text = "lost"}};
  return SegmentBytes(image);
}

std::string Unpacked(const std::string& snapshot) {
  std::string input;
  for (const PlainBlock& block : UnsealSnapshot(snapshot)) {
    input.append(1, static_cast<char>(block.kind)).append(block.bytes).append(kPartSeparator);
  }
  return input;
}

std::string UnpackedSnapshot(const Evidence& evidence) {
  return Unpacked(EncodeSnapshot(evidence));
}

// Their times would exceed the fuzzer's longest input.
Evidence WithoutTimes(const SyntheticJob& job, int ranks) {
  Evidence evidence;
  for (int rank = 0; rank < ranks; ++rank) {
    Process& process = evidence.processes.emplace_back(job.MakeProcess(rank));
    process.timing = {};
    process.training.Edit().passes.resize(2);
  }
  return evidence;
}

void WriteSeeds(const std::string& folder, const std::string& snapshot_of_format_1) {
  const auto write = [&](const std::string& name, const std::string& bytes) {
    if (!WriteOutput(Path(folder) / name, bytes).ok()) std::abort();
  };
  const std::string separator(kPartSeparator);
  segment::Image of_format_1 = SampleImage(1, 2);
  of_format_1.format_version = 1;
  write("segment/behind", SegmentBytes(SampleImage(0, 3)) + separator + SegmentBytes(of_format_1));
  write("segment/full", FullSegment(0, 4) + separator + FullSegment(1, 4));

  std::string stuck_segments;
  Evidence stuck;
  for (const int rank : {0, 1}) {
    segment::Image image = SampleImage(rank, 3);
    AddStuckLink(image);
    stuck_segments += (rank == 0 ? "" : separator) + SegmentBytes(image);
    stuck.processes.push_back(SegmentReader().ReadCopy(SegmentBytes(image)).value());
  }
  write("segment/stuck", stuck_segments);
  write("snapshot/stuck", UnpackedSnapshot(stuck));

  std::string slow_segments;
  Evidence slow;
  for (const int rank : {0, 1}) {
    segment::Image image = SampleImage(rank, 3);
    image.process.ending = segment::Ending::kExit;
    AddSlowSteps(image);
    slow_segments += (rank == 0 ? "" : separator) + SegmentBytes(image);
    slow.processes.push_back(SegmentReader().ReadCopy(SegmentBytes(image)).value());
  }
  write("segment/slow", slow_segments);
  write("snapshot/slow", UnpackedSnapshot(slow));

  Evidence pair = {.events = {{.code = Code::kCudaOom,
                               .role = Role::kException,
                               .text = "out of memory",
                               .ranks = {1}}},
                   .gaps = {"A gap."}};
  for (const int rank : {0, 1}) {
    pair.processes.push_back(SegmentReader().ReadCopy(FullSegment(rank, 4 + rank)).value());
  }
  pair.processes[0].inspection = {
      RunState::kSleeping, 0.5, 1.0, {{pair.processes[0].stacks[0], {7}}}};
  write("snapshot/pair", UnpackedSnapshot(pair));
  write("snapshot/sealed", EncodeSnapshot(pair) + EncodeSnapshot({}));

  const SyntheticJob job(8, /*tensor_size=*/2, /*layers=*/1, /*kept_calls=*/14, /*stack_depth=*/1);
  write("snapshot/mixed", UnpackedSnapshot(WithoutTimes(job, 8)));

  const SyntheticJob longer(4, /*tensor_size=*/1, /*layers=*/1, /*kept_calls=*/260,
                            /*stack_depth=*/1, SyntheticJob::Fault::kOldMismatch);
  write("snapshot/chunked", UnpackedSnapshot(WithoutTimes(longer, 4)));

  const std::string format_1 = ReadFileStart(snapshot_of_format_1, 1 << 20).value();
  write("snapshot/format1", separator + Unpacked(format_1));
}

}  // namespace
}  // namespace ncclspy::testing

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  ncclspy::testing::WriteSeeds(argv[1], argv[2]);
}
