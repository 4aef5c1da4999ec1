#include "collector/analysis/rules/nccl_errors.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "collector/model/names.h"
#include "collector/model/queries.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

constexpr size_t kMostErrors = 5;

std::string DescribeError(const NcclError& error) {
  const char* result = NameFrom(
      {"success", "an unhandled CUDA error", "a system error", "an internal error",
       "an invalid argument", "invalid usage", "a remote error", "in progress", "a timeout"},
      error.result);
  return absl::StrCat("NCCL reported ", result,
                      error.op != Op::kUnknown ? absl::StrCat(" in ", Name(error.op)) : "",
                      error.text.empty() ? "" : ": ", error.text);
}

}  // namespace

bool IsFromEnvironment(const NcclError& error) {
  return error.result == 1 || error.result == 2 || error.result == 6;
}

const NcclError* LossOfPeer(const Process& process, Nanos since) {
  constexpr int kRemoteError = 6;
  const auto loss = std::ranges::find_if(process.errors, [&](const NcclError& error) {
    return error.result == kRemoteError && error.time >= since;
  });
  return loss == process.errors.end() ? nullptr : &*loss;
}

std::optional<Candidate> FindFatalNcclError(const Context& context) {
  const Job& job = context.job;
  const NcclError* first = nullptr;
  std::vector<int> ranks;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) continue;
    const Process& process = job.processes[rank.process];
    const Activity& activity = context.activities[rank.process];
    if (!(Failed(process) || activity.aborted != 0 || context.HasStopped(rank.process))) continue;
    // An error that follows the rank's own abort is only the abort's echo.
    const auto error = std::ranges::find_if(process.errors, [&](const NcclError& e) {
      return IsFromEnvironment(e) && !(EndedCleanly(process) && IsTeardown(e.op)) &&
             e.time >= activity.last_call && (activity.aborted == 0 || e.time < activity.aborted);
    });
    if (error == process.errors.end()) continue;
    if (first == nullptr) first = &*error;
    ranks.push_back(rank.rank);
  }
  if (first == nullptr) return std::nullopt;
  return Candidate{
      .kind = Kind::kEnvironment,
      .confidence = Confidence::kLikely,
      .code = "NCCL_ERROR",
      .summary = absl::StrCat("On ", FormatRanks(ranks), ", ", DescribeError(*first), ".")};
}

std::vector<Finding> ListNcclErrors(const Job& job) {
  std::map<std::pair<int, Op>, std::pair<const NcclError*, std::vector<int>>> folded;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) continue;
    for (const NcclError& error : job.processes[rank.process].errors) {
      folded.try_emplace({error.result, error.op}, &error, std::vector<int>{})
          .first->second.second.push_back(rank.rank);
    }
  }
  std::vector<Finding> findings;
  for (const auto& [key, found] : folded) {
    if (findings.size() == kMostErrors) break;
    const std::vector<int> ranks = Ascending(found.second);
    findings.push_back(Warning(
        "NCCL_ERROR",
        absl::StrCat("On ", FormatRanks(ranks), ", ", DescribeError(*found.first), "."), ranks));
  }
  return findings;
}

}  // namespace ncclspy
