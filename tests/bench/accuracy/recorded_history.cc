#include "tests/bench/accuracy/recorded_history.h"

#include <bit>

#include "interpose/record/history_encoder.h"
#include "interpose/segment_format.h"

namespace ncclspy::accuracy {
namespace {

History Encode(const std::vector<Call>& calls, size_t most_departures, auto symbol_of) {
  using Verdict = preload::HistoryEncoder::Verdict;
  std::vector<uint32_t> window(std::bit_ceil(2 * calls.size()));
  preload::HistoryEncoder encoder(window.data(), window.size());
  History history = {.exact_through = calls.size()};
  for (Call call : calls) {
    call.progress = Progress::kUnknown;
    const Verdict verdict = encoder.Add(symbol_of(call));
    if (verdict == Verdict::kDeparted && history.departures.size() == most_departures) {
      history.exact_through = call.index - 1;
      break;
    }
    if (verdict == Verdict::kDeparted) history.departures.push_back({call});
    if (verdict != Verdict::kPredicted) history.departures.back().distance = encoder.distance();
  }
  return history;
}

// Returns the hash of calls 1 to each, and keeps those that a segment has as checkpoints.
std::vector<uint64_t> Hash(const std::vector<Call>& calls, History& history, auto symbol_of) {
  constexpr size_t kMostCheckpoints = 16;
  std::vector<uint64_t> hashes;
  history.block_size = std::max<uint64_t>(16, std::bit_ceil(calls.size() / kMostCheckpoints + 1));
  for (const Call& call : calls) {
    hashes.push_back(segment::Mix(hashes.empty() ? 0 : hashes.back(), symbol_of(call)));
    if (hashes.size() % history.block_size == 0) history.prefix_hashes.push_back(hashes.back());
  }
  return hashes;
}

}  // namespace

void RecordHistory(const std::vector<Call>& calls, size_t most_departures, size_t most_hashes,
                   Sequence& sequence) {
  const auto arguments = [](const Call& call) {
    if (IsSendOrRecv(call.op)) return segment::Mix(0, Bytes(call));
    const uint64_t kinds = static_cast<int>(call.op) << 16 | static_cast<int>(call.dtype) << 8 |
                           static_cast<int>(call.reduction);
    return segment::Mix(segment::Mix(segment::Mix(0, call.count), call.peer), kinds);
  };
  const auto site = [](const Call& call) { return call.stack; };
  Histories& histories = sequence.EditHistories();
  histories.arguments = Encode(calls, most_departures, arguments);
  histories.sites = Encode(calls, most_departures, site);
  Hash(calls, histories.sites, site);
  const std::vector<uint64_t> hashes = Hash(calls, histories.arguments, arguments);
  histories.arguments.latest_hashes.assign(hashes.end() - std::min(most_hashes + 1, hashes.size()),
                                           hashes.end());
  histories.arguments.hashed_through = calls.size();
}

}  // namespace ncclspy::accuracy
