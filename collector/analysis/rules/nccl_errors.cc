#include <algorithm>
#include <map>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/names.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

std::string DescribeError(const NcclError& error, Backend backend) {
  if (backend == Backend::kGloo)
    return absl::StrCat("Gloo's ", Name(error.op), " timed out or lost a peer");
  const char* result = NameFrom(
      {"success", "an unhandled CUDA error", "a system error", "an internal error",
       "an invalid argument", "invalid usage", "a remote error", "in progress", "a timeout"},
      error.result);
  return absl::StrCat("NCCL reported ", result,
                      error.op != Op::kUnknown ? absl::StrCat(" in ", Name(error.op)) : "",
                      error.text.empty() ? "" : ": ", error.text);
}

// ncclUnhandledCudaError, ncclSystemError or ncclRemoteError.
bool IsFromEnvironment(const NcclError& error) {
  return error.result == 1 || error.result == 2 || error.result == 6;
}

// Such an error, after which the process made no more calls; or null.
const NcclError* FatalErrorOf(const Context& context, int p) {
  const Process& process = context.job.processes[p];
  const Activity& activity = context.activities[p];
  if (context.recovery.is_left_behind[p] ||
      (!Failed(process) && activity.aborted == 0 && !context.HasStopped(p)))
    return nullptr;
  // An error that follows the rank's own abort is only the abort's echo.
  const auto error = std::ranges::find_if(process.errors, [&](const NcclError& e) {
    return IsFromEnvironment(e) && !(EndedCleanly(process) && IsTeardown(e.op)) &&
           e.time >= activity.last_call && (activity.aborted == 0 || e.time < activity.aborted);
  });
  return error == process.errors.end() ? nullptr : &*error;
}

struct FoldedError {
  const NcclError* first = nullptr;
  std::vector<int> ranks;
  Backend backend = Backend::kNccl;

  void Add(const Process& process, const NcclError& error, int rank) {
    if (first == nullptr)
      std::tie(first, backend) = std::pair(&error, process.BackendOf(error.membership));
    if (ranks.empty() || ranks.back() != rank) ranks.push_back(rank);
  }
  Code code() const { return backend == Backend::kGloo ? Code::kGlooTimeout : Code::kNcclError; }
  std::string Describe() const {
    return absl::StrCat("On ", FormatRanks(ranks), ", ", DescribeError(*first, backend), ".");
  }
};

}  // namespace

// Errors that NCCL or Gloo returned: each is a warning, and one that ended a rank's calls is a
// cause.
void ProposeNcclErrors(const Facts& facts, Proposals& proposals) {
  constexpr size_t kMostErrors = 5;
  FoldedError fatal;
  std::map<std::pair<int, Op>, FoldedError> all;
  for (const Rank& rank : facts.job.ranks) {
    if (rank.process < 0) continue;
    const Process& process = facts.job.processes[rank.process];
    if (const NcclError* error = FatalErrorOf(facts.context, rank.process))
      fatal.Add(process, *error, rank.rank);
    for (const NcclError& error : process.errors)
      all[{error.result, error.op}].Add(process, error, rank.rank);
  }
  for (const FoldedError& folded : all | std::views::values | std::views::take(kMostErrors))
    proposals.notes.Warn(folded.code(), folded.Describe(), folded.ranks);
  if (all.size() > kMostErrors)
    proposals.notes.gaps.push_back(
        absl::StrCat("Only ", kMostErrors, " kinds of error from NCCL are listed."));
  if (fatal.first == nullptr) return;

  // If the first rank to die did so of NCCL's error, it is a witness, and the error takes its
  // place.
  const bool came_first = std::ranges::any_of(facts.deaths.rank_indices, [&](int rank_index) {
    return std::ranges::any_of(facts.replayed.ProcessOfIndex(rank_index).errors, IsFromEnvironment);
  });
  Candidate& candidate = proposals.Add(came_first ? Rule::kFirstNcclError : Rule::kNcclError,
                                       {.kind = Kind::kEnvironment,
                                        .confidence = Confidence::kLikely,
                                        .code = fatal.code(),
                                        .summary = fatal.Describe()});
  candidate.yields_to_log = true;
}

}  // namespace ncclspy
