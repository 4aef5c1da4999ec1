#include "collector/analysis/activity/live_stacks.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "collector/model/call_path.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// From the user's line outwards, since a wait that polls is at another inner line at each look.
std::string LinesOf(const Stack& stack) {
  std::string lines;
  const Frame* end = std::to_address(MainFrames(stack).end());
  for (const Frame* frame = UserFrame(stack); frame != end; ++frame)
    absl::StrAppend(&lines, FormatLocation(*frame), " ");
  return lines;
}

}  // namespace

std::vector<StackFold> FoldLiveStacks(const Context& context) {
  constexpr double kBusyCores = 0.2;
  std::vector<StackFold> folds;
  std::map<std::pair<std::string, Occupation>, size_t> places;
  for (const Rank& rank : context.job.ranks) {
    if (rank.process < 0) continue;
    const Process& process = context.job.processes[rank.process];
    const Stack* stack = MainThreadOf(process);
    if (stack == nullptr) continue;
    const Occupation occupation = context.activities[rank.process].occupation;
    const auto [place, is_new] = places.try_emplace({LinesOf(*stack), occupation}, folds.size());
    if (is_new) folds.push_back({.stack = stack, .occupation = occupation});
    StackFold& fold = folds[place->second];
    fold.ranks.push_back(rank.rank);
    fold.is_computing |= process.inspection->cpu_cores.value_or(0) >= kBusyCores;
  }
  std::ranges::stable_sort(folds, std::greater<>(), [](auto& fold) { return fold.ranks.size(); });
  return folds;
}

std::string DescribeFolds(const std::vector<StackFold>& folds) {
  constexpr size_t kMostFolds = 4, kLongestSite = 70;
  std::string text;
  for (size_t i = 0; i < folds.size(); ++i) {
    // The odd ones come last, and are worth more than those in between.
    if (i > 0 && i + kMostFolds <= folds.size()) continue;
    absl::StrAppend(&text, text.empty() ? "" : "; ", FormatRanks(folds[i].ranks),
                    folds[i].ranks.size() == 1 ? " is at " : " are at ",
                    DescribeStand(*folds[i].stack, kLongestSite));
  }
  if (folds.size() > kMostFolds)
    absl::StrAppend(&text, "; others are at ", Counted(folds.size() - kMostFolds, "more place"));
  return text.empty() ? "" : Capitalised(text) + ".";
}

}  // namespace ncclspy
