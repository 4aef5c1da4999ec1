#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "collector/sources/log/lines/scanning.h"
#include "collector/sources/log/parsers/ras_output.h"

namespace ncclspy {
namespace {

RasRank RasRankOf(const nlohmann::json& member) {
  const int rank = member.at("rank");
  const int pid = member.value("pid", 0);
  if (pid <= 0) return {rank};
  return {rank, Quotable(member.value("host", "")), pid};
}

void AddRasRemarks(const nlohmann::json& communicator, RasSample& sample) {
  const int size = std::clamp<int>(communicator.at("size"), 0, kMostLoggedRanks);
  sample.gpus = std::max(sample.gpus, size);
  std::map<std::pair<RasRemark::Kind, std::string>, std::vector<RasRank>> remarks;
  std::map<std::string, std::map<uint64_t, std::vector<RasRank>>> counts;  // By operation.
  for (const nlohmann::json& member : communicator.at("ranks")) {
    const RasRank rank = RasRankOf(member);
    const nlohmann::json& status = member.at("status");
    constexpr int kInProgress = 7;  // ncclInProgress
    for (const char* field : {"init_state", "async_error"}) {
      if (const int result = status.value(field, 0); result != 0 && result != kInProgress)
        remarks[{RasRemark::kError, "reporting error " + std::to_string(result)}].push_back(rank);
    }
    if (status.value("init_state", 0) == kInProgress)
      remarks[{RasRemark::kOther, "in the status INIT"}].push_back(rank);
    if (status.value("abort_flag", false))
      remarks[{RasRemark::kOther, "in the status ABORT"}].push_back(rank);
    for (const auto& [operation, count] : member.at("collective_counts").items())
      counts[operation][count.get<uint64_t>()].push_back(rank);
  }
  for (const nlohmann::json& member : communicator.at("missing_ranks")) {
    const nlohmann::json& status = member.at("status");
    remarks[status.value("considered_dead", false) ? std::pair(RasRemark::kDead, "considered dead")
            : status.value("unresponsive", false)
                ? std::pair(RasRemark::kUnresponsive, "not answering")
                : std::pair(RasRemark::kOther, "in the status NOCOMM")]
        .push_back(RasRankOf(member));
  }
  for (const auto& [operation, by_count] : counts) {
    const uint64_t usual = std::ranges::max_element(by_count, {}, [](const auto& set) {
                             return std::pair(set.second.size(), set.first);
                           })->first;
    for (const auto& [count, ranks] : by_count) {
      if (count == usual) continue;
      remarks[{count < usual ? RasRemark::kBehind : RasRemark::kOther,
               DescribeRasCounts(operation, count, usual)}] = ranks;
    }
  }
  for (auto& [key, ranks] : remarks) {
    sample.remarks.push_back(
        {key.first, Quotable(communicator.value("hash", "")), size, key.second, std::move(ranks)});
  }
}

}  // namespace

std::optional<RasSample> ParseRasJson(std::string_view text) {
  try {
    const nlohmann::json report = nlohmann::json::parse(text);
    RasSample sample;
    for (const nlohmann::json& communicator : report.at("communicators"))
      AddRasRemarks(communicator, sample);
    return sample;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace ncclspy
