#include <gmock/gmock.h>

#include "absl/strings/str_cat.h"
#include "collector/sources/flight_recorder/document.h"
#include "collector/sources/flight_recorder/dump.h"
#include "collector/sources/normalise.h"
#include "collector/sources/pools.h"

namespace ncclspy::testing {
namespace {

using flight_recorder::Document;
using flight_recorder::Dump;
using flight_recorder::ParsePickle;
using ::testing::HasSubstr;

template <typename Number>
std::string PickleOp(char opcode, Number argument) {
  return opcode + std::string(reinterpret_cast<const char*>(&argument), sizeof argument);
}
std::string PickledNumber(int64_t number) { return "\x8a" + PickleOp(8, number); }
std::string PickledText(const std::string& text) {
  return PickleOp<uint32_t>('X', text.size()) + text;
}
std::string PickledField(const std::string& key, const std::string& value) {
  return PickledText(key) + value;
}
std::string PickledList(const std::string& items) { return "](" + items + "e"; }
std::string PickledDict(const std::string& fields) { return "}(" + fields + "u"; }
std::string PutInMemo(uint32_t slot) { return PickleOp('r', slot); }
std::string GetFromMemo(uint32_t slot) { return PickleOp('j', slot); }

std::string PickledFrame(const std::string& function, int line) {
  return PickledDict(PickledField("name", PickledText(function)) +
                     PickledField("filename", PickledText("train.py")) +
                     PickledField("line", PickledNumber(line)));
}

// A send by default, as those are not folded into one call when they share a number.
std::string PickledEntry(const std::string& fields, const std::string& name = "nccl:send 0->1") {
  return PickledDict(fields + PickledField("profiling_name", PickledText(name)) +
                     PickledField("process_group", PickledList(PickledText("0"))));
}

Dump DumpOfPickled(const std::string& entries) {
  const std::string root = PickledDict(PickledField("version", PickledText("2.10")) +
                                       PickledField("entries", PickledList(entries)));
  Pools pools;
  return flight_recorder::ParseDump("\x80\x02" + root + ".", "trace_0", pools);
}

std::string PickleProblem(const std::string& bytes) {
  try {
    ParsePickle(bytes);
    return "";
  } catch (const BadInput& problem) {
    return problem.what();
  }
}

TEST(FlightRecorderPickle, NumbersOfEverySizeKeepTheirValue) {
  const auto read = [](const std::string& opcodes) {
    const Document document = ParsePickle(opcodes + ".");
    return document.Number(document.root, 77);
  };
  constexpr int64_t kLargestSmall = flight_recorder::Value::kLargestPayload;
  for (const int64_t number :
       {INT64_MIN, int64_t{-1}, int64_t{0}, kLargestSmall, kLargestSmall + 1, INT64_MAX}) {
    EXPECT_EQ(read(PickledNumber(number)), number);
  }
  EXPECT_EQ(read(PickleOp('J', INT32_MAX)), INT32_MAX);
  EXPECT_EQ(read("\x8a\x02\xfe\xff"), -2);
  EXPECT_EQ(read("\x8a\x09" + std::string(9, '\x01')), 77);
}

TEST(FlightRecorderPickle, AListMayBeFilledInSeveralSteps) {
  Document document = ParsePickle(
      "]K\x01"
      "a](K\x09"
      "ea(K\x02K\x03"
      "eK\x04"
      "a.");
  std::vector<int64_t> numbers;
  for (const auto item : document.List(document.root)) numbers.push_back(document.Number(item, 0));
  EXPECT_THAT(numbers, ::testing::ElementsAre(1, 0, 2, 3, 4));
}

TEST(FlightRecorderPickle, OnlyWhatWasRememberedCanBeRecalled) {
  const std::string start = "K\x05" + PutInMemo(3);
  EXPECT_EQ(ParsePickle(start + GetFromMemo(2) + ".").root.kind(),
            flight_recorder::Value::Kind::kOther);
  EXPECT_THAT(PickleProblem(start + GetFromMemo(4) + "."), HasSubstr("corrupt"));
  EXPECT_THAT(PickleProblem(start + "h\x04."), HasSubstr("corrupt"));
}

TEST(FlightRecorderPickle, MayBeCutShortAnywhere) {
  const std::string bytes = PickledFrame("step", 7) + PutInMemo(1) + GetFromMemo(1) + "h\x01.";
  ASSERT_EQ(PickleProblem(bytes), "");
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_EQ(PickleProblem(bytes.substr(0, size)), "it is cut short") << size;
  }
}

TEST(FlightRecorderPickle, ItsStackIsLimited) {
  EXPECT_THAT(PickleProblem(std::string(flight_recorder::kMostValues + 2, 'N')),
              HasSubstr("limit of 64 million values"));
}

TEST(FlightRecorderPickle, EntriesMayDifferInTheirFields) {
  const std::string number = PickledField("collective_seq_id", PickledNumber(5));
  const std::string time = PickledField("time_created_ns", PickledNumber(9));
  const Dump dump = DumpOfPickled(PickledEntry(number + time) +
                                  PickledEntry(PickledField("new_field", PickledNumber(3))) +
                                  PickledEntry(time + number));
  ASSERT_EQ(dump.settled.size(), 3);
  EXPECT_EQ(dump.settled[1].call.index, 0);
  EXPECT_EQ(dump.settled[1].call.entered, 0);
  EXPECT_EQ(dump.settled[2].call.index, 5);
  EXPECT_EQ(dump.settled[2].call.entered, 9);
}

TEST(FlightRecorderPickle, AnEntryWithoutARecordIdIsNotTakenForTheFirst) {
  const std::string first = PickledField("record_id", PickledNumber(0));
  EXPECT_TRUE(DumpOfPickled(PickledEntry(first)).coverage.shows_everything);
  EXPECT_FALSE(DumpOfPickled(PickledEntry("")).coverage.shows_everything);
}

TEST(FlightRecorderPickle, ManyNamesAreNotConfused) {
  constexpr int kPeers = 1000;
  std::string entries;
  for (int peer = 0; peer < kPeers; ++peer) {
    entries += PickledEntry("", absl::StrCat("nccl:send 0->", peer));
  }
  const Dump dump = DumpOfPickled(entries);
  for (int peer = 0; peer < kPeers; ++peer) ASSERT_EQ(dump.settled.at(peer).call.peer, peer);
}

TEST(FlightRecorderPickle, EqualFramesMakeOneStackWhetherSharedOrNot) {
  const auto entry = [](const std::string& frames) {
    return PickledEntry(PickledField("frames", PickledList(frames)));
  };
  const Dump dump = DumpOfPickled(
      entry(PickledFrame("step", 7) + PutInMemo(0) + PickledFrame("main", 20) + PutInMemo(1)) +
      entry(GetFromMemo(0) + GetFromMemo(1)) +
      entry(PickledFrame("step", 7) + PickledFrame("main", 20)) +
      entry(GetFromMemo(0) + PickledFrame("main", 21)) + entry(GetFromMemo(0)) +
      entry(GetFromMemo(0) + "N") + entry(GetFromMemo(0) + "N"));
  std::vector<uint32_t> places;
  places.reserve(dump.settled.size());
  for (const auto& each : dump.settled) places.push_back(each.call.stack);
  EXPECT_THAT(places, ::testing::ElementsAre(0, 0, 0, 1, 2, kNoStack, kNoStack));
  EXPECT_EQ(dump.stacks.at(1)->python.at(1).line, 21);
}

TEST(FlightRecorderPickle, ManyStacksAreNotConfused) {
  constexpr int kStacks = 5000;
  std::string entries;
  for (int i = 0; i < 2 * kStacks; ++i) {
    const std::string frame =
        i < kStacks ? PickledFrame("step", i) + PutInMemo(i) : GetFromMemo(i - kStacks);
    entries += PickledEntry(PickledField("frames", PickledList(frame)));
  }
  const Dump dump = DumpOfPickled(entries);
  for (int i = 0; i < 2 * kStacks; ++i) ASSERT_EQ(dump.settled.at(i).call.stack, i % kStacks);
}

}  // namespace
}  // namespace ncclspy::testing
