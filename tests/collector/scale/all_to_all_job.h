#pragma once

#include <string>

#include "collector/model/hash.h"
#include "collector/model/process.h"
#include "tests/bench/accuracy/real_segment.h"

namespace ncclspy::testing {

// Each step exchanges sizes and then data among all ranks, by sends and receives as PyTorch does.
// The sizes differ for every pair and step. The real preload records each rank.
class AllToAllJob {
 public:
  enum class Fault : uint8_t {
    kMissing,     // One rank stops before the last exchange of data.
    kStaleSizes,  // In that exchange, one rank expects the sizes of the step before.
  };

  AllToAllJob(int ranks, Fault fault) : ranks_(ranks), fault_(fault) {}

  int culprit() const { return ranks_ * 5 / 8 + 1; }

  Process MakeProcess(int rank) const {
    const std::string host = "node" + std::to_string(rank / 8);
    const bool stops = rank == culprit() && fault_ == Fault::kMissing;
    Process process = {.host = host,
                       .pid = 1000 + rank % 8,
                       .start_ticks = 1,
                       .launch = {.job_id = "81234", .torch = {rank, ranks_}},
                       .clock = host,
                       .started = kSecond,
                       .memberships = {{.id = "world", .size = ranks_, .rank = rank}}};
    for (int round = 1; round <= kRounds - stops; ++round) {
      for (int peer = 0; peer < ranks_; ++peer) {
        AddTransfer(round, Op::kSend, peer, Size(round, rank, peer), process);
        const bool is_stale = rank == culprit() && round == kRounds;
        AddTransfer(round, Op::kRecv, peer, Size(is_stale ? round - 2 : round, peer, rank),
                    process);
      }
    }
    process.sampled = process.last_alive = (kRounds + 60) * kSecond;
    if (!stops) {
      process.memberships[0].polls_began = process.calls.back().entered;
      process.memberships[0].last_poll = process.sampled;
    }
    return accuracy::ThroughRealSegment(std::move(process), /*segment_size=*/"");
  }

 private:
  static constexpr int kRounds = 12;  // More than a segment has departures for, at 2,048 ranks.

  static uint64_t Size(int round, int sender, int receiver) {
    return round % 2 == 1 ? 1 : 4096 * (1 + Mix(Mix(round, sender), receiver) % 1000);
  }

  static void AddTransfer(int round, Op op, int peer, uint64_t count, Process& process) {
    process.calls.Edit().push_back(
        {.index = static_cast<uint64_t>(round),
         .count = count,
         .entered = round * kSecond + peer * 1000 + (op == Op::kRecv ? 500 : 0),
         .stack = static_cast<uint32_t>(round % 2),
         .peer = peer,
         .membership = 0,
         .group = static_cast<uint16_t>(round),
         .op = op,
         .dtype = round % 2 == 1 ? DataType::kInt64 : DataType::kBfloat16,
         .stream = 1});
  }

  int ranks_;
  Fault fault_;
};

}  // namespace ncclspy::testing
