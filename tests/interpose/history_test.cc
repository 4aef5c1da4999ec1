#include <random>

#include "interpose/record/history_encoder.h"
#include "tests/interpose/recording.h"
#include "tests/interpose/training_loop.h"

namespace ncclspy::test {
namespace {

using preload::HistoryEncoder;

// Returns the number of departures, after checking that they decode to the symbols.
size_t Compress(const std::vector<uint32_t>& symbols, uint32_t window_size) {
  std::vector<uint32_t> window(window_size);
  HistoryEncoder encoder(window.data(), window_size);
  std::vector<uint32_t> distances(symbols.size());
  size_t last = 0;
  size_t departures = 0;
  for (size_t i = 0; i < symbols.size(); ++i) {
    const HistoryEncoder::Verdict verdict = encoder.Add(symbols[i]);
    if (verdict == HistoryEncoder::Verdict::kDeparted) last = i, ++departures;
    if (verdict != HistoryEncoder::Verdict::kPredicted) distances[last] = encoder.distance();
  }
  uint32_t distance = 0;
  for (size_t i = 0; i < symbols.size(); ++i) {
    if (distances[i] != 0) {
      distance = distances[i];
      EXPECT_LE(distance, i + 1);
    } else if (distance == 0 || symbols[i] != symbols.at(i - distance)) {
      ADD_FAILURE() << "symbol " << i << " decodes wrongly";
      break;
    }
  }
  return departures;
}

TEST(History, AnySymbolsDecodeExactly) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const uint32_t alphabet = 1 + random() % 5;
    std::vector<uint32_t> symbols;
    while (symbols.size() < 600) {
      symbols.push_back(random() % alphabet);
      const size_t distance = 1 + random() % symbols.size();
      for (size_t left = random() % 3 == 0 ? random() % 80 : 0; left > 0; --left) {
        symbols.push_back(symbols[symbols.size() - distance]);
      }
    }
    Compress(symbols, 2 << random() % 9);
  }
}

TEST(History, NestedLoopsCostNothingOnceSeen) {
  std::vector<uint32_t> symbols;
  const auto train = [&](int steps) {
    symbols.clear();
    RunTrainingLoop(steps, [&](uint32_t count) { symbols.push_back(count); });
    return Compress(symbols, 1 << 16);
  };
  const size_t early = train(500);
  EXPECT_LT(early, 40);
  EXPECT_EQ(train(5000), early);
}

TEST(History, APeriodicJobIsExactInTheSegment) {
  UseFreeCalls();
  ncclComm_t comm = Solo();
  std::vector<uint64_t> counts;
  RunTrainingLoop(450, [&](uint32_t count) {
    counts.push_back(count);
    Sum(comm, count);
  });
  const Recording recording;
  const Sequence sequence = recording.SequenceOf(1);
  EXPECT_TRUE(recording.DecodeCounts(sequence) == counts);
  EXPECT_EQ(sequence.inexact_from[kSites], 0);
  EXPECT_GT(recording.DeparturesOf(sequence, kSites).size(), 1);
}

TEST(History, NoiseKeepsItsStartAndHashesThatBracketADifference) {
  UseFreeCalls();
  ncclComm_t comms[] = {Solo(), Solo(), Solo()};
  constexpr uint64_t kDifferentAt = 40'001;
  std::mt19937 random(1);
  std::vector<uint64_t> counts;
  while (counts.size() < 60'000) {
    counts.push_back(1 + random() % 1000);
    Sum(comms[0], counts.back());
    Sum(comms[1], counts.back() + (counts.size() == kDifferentAt));
  }
  RunTrainingLoop(30, [&](uint32_t count) { Sum(comms[2], count); });

  const Recording recording;
  const Sequence first = recording.SequenceOf(1);
  ASSERT_GT(first.inexact_from[kArguments], 1000);
  counts.resize(first.inexact_from[kArguments] - 1);
  EXPECT_TRUE(recording.DecodeCounts(first) == counts);
  const std::vector<uint64_t> ours = recording.CheckpointsOf(first);
  const std::vector<uint64_t> theirs = recording.CheckpointsOf(recording.SequenceOf(2));
  ASSERT_EQ(ours.size(), theirs.size());
  EXPECT_GE(ours.size(), 64);
  for (size_t i = 0; i < ours.size(); ++i) {
    EXPECT_EQ(ours[i] == theirs[i], (i + 1) * first.block_size < kDifferentAt);
  }
  EXPECT_EQ(recording.SequenceOf(3).inexact_from[kArguments], 0) << "noise starved its neighbour";
}

TEST(History, EqualBytesHashAlikeOnlyWhereNcclComparesBytes) {
  UseFreeCalls();
  ncclComm_t comms[] = {Solo(), Solo()};
  const auto agree = [](int index) {
    const Recording recording;
    return recording.SequenceOf(1).latest[index % 2].hash[kArguments] ==
           recording.SequenceOf(2).latest[index % 2].hash[kArguments];
  };
  ncclAllGather(nullptr, nullptr, 8, ncclInt8, comms[0], nullptr);
  ncclAllGather(nullptr, nullptr, 2, ncclFloat32, comms[1], nullptr);
  EXPECT_TRUE(agree(1));
  ncclAllReduce(nullptr, nullptr, 8, ncclInt8, ncclSum, comms[0], nullptr);
  ncclAllReduce(nullptr, nullptr, 2, ncclFloat32, ncclSum, comms[1], nullptr);
  EXPECT_FALSE(agree(2));
}

TEST(History, APeersLongPeriodIsFoundOnceItIsBusy) {
  UseFreeCalls();
  ncclComm_t comm = Solo();
  std::vector<uint64_t> counts;
  for (int i = 0; i < 3000; ++i) {
    counts.push_back(i % 300 == 20 ? 2 : 1);
    ncclSend(&i, counts.back(), ncclInt8, 0, comm, nullptr);
  }
  const Recording recording;
  const Sequence sequence = recording.SequenceOf(1, Direction::kSend, 0);
  EXPECT_EQ(recording.DecodeCounts(sequence), counts);
  EXPECT_LE(recording.DeparturesOf(sequence, kArguments).size(), 4);
}

}  // namespace
}  // namespace ncclspy::test
