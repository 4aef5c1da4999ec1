// Reads back what the preload recorded, by the rules of segment_format.h alone.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <vector>

#include "interpose/segment_format.h"
#include "tools/sim/program.h"

namespace ncclspy::test {

using namespace ncclspy::segment;  // NOLINT(google-build-using-namespace)
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

std::string SegmentFolder();
std::vector<std::string> SegmentPaths();

// Runs `body` in a forked child, and returns its wait status. It exits 1 if an expectation failed.
int StatusOfChild(const std::function<void()>& body);

// What the preload writes to standard error during `body`, in lines.
std::vector<std::string> WarningsOf(const std::function<void()>& body);

void WaitUntil(const std::function<bool()>& condition);

// A communicator of one rank.
inline ncclComm_t Solo() { return sim::JoinWorld(); }

// Makes data calls return at once, whatever their arguments. Call it before any other.
inline void UseFreeCalls() { setenv("NCCLSPY_SIM_FREE", "1", 1); }

inline ncclResult_t Sum(ncclComm_t comm, size_t count = 1, cudaStream_t stream = nullptr) {
  static float in_place[64];
  return ncclAllReduce(in_place, in_place, count, ncclFloat32, ncclSum, comm, stream);
}

// A live view of a segment.
class Recording {
 public:
  Recording();  // Of the only segment in the folder.
  explicit Recording(const std::string& path);
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  const Section& section(SectionKind kind) const {
    return reinterpret_cast<const Section*>(base_ + sizeof(Header))[static_cast<int>(kind) - 1];
  }
  template <typename Record>
  const Record* Array(SectionKind kind) const {
    return reinterpret_cast<const Record*>(base_ + section(kind).offset);
  }
  template <typename Record>
  std::vector<Record> Slots(SectionKind kind) const {
    std::vector<Record> records;
    for (uint64_t i = 0; i < section(kind).capacity; ++i) {
      if (Record copy; ReadSlot(Array<Record>(kind)[i], &copy)) records.push_back(copy);
    }
    return records;
  }

  Process process() const { return ReadRecord(*Array<Process>(SectionKind::kProcess)); }
  std::vector<Communicator> Communicators() const;  // By id.
  std::vector<Call> Calls() const;                  // In order of entry.
  std::vector<Call> DataCalls() const;
  std::vector<Call> PinnedCalls() const;
  std::vector<std::string> Environment() const;
  Sequence SequenceOf(uint32_t communicator, Direction direction = Direction::kCollective,
                      int peer = -1) const;
  std::vector<Departure> DeparturesOf(const Sequence& sequence, Aspect aspect) const;

  std::vector<NativeFrame> NativeFramesOf(uint16_t stack) const;  // Innermost first.

  // The count of each call that the history describes, from the first.
  std::vector<uint64_t> DecodeCounts(const Sequence& sequence) const;

  // The hashes of arguments at each multiple of the block size.
  std::vector<uint64_t> CheckpointsOf(const Sequence& sequence) const;

 private:
  const char* base_;
  size_t size_;
};

template <typename Record, typename Field>
std::vector<Field> Column(const std::vector<Record>& records, Field Record::* field) {
  std::vector<Field> column;
  column.reserve(records.size());
  for (const Record& record : records) column.push_back(record.*field);
  return column;
}

}  // namespace ncclspy::test
