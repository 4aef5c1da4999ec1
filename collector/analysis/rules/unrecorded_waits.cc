#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "collector/analysis/activity/live_stacks.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/wording.h"

namespace ncclspy {

// A standstill that nothing recorded explains. If most ranks sit at one line in what is known as a
// wait for other ranks, the rest are the odd ones out. A rank that computes or awaits requests is
// not, since MPI phases and servers look like that when they are well.
void ProposeUnrecordedWaits(const Facts& facts, Proposals& proposals) {
  const Context& context = facts.context;
  Nanos waited = std::numeric_limits<Nanos>::max();
  for (const Activity& activity : context.activities) waited = std::min(waited, activity.still());
  if (waited < context.options.stall_after || context.was_suspended || !AllSeen(facts.job)) return;
  std::vector<StackFold> folds = FoldLiveStacks(context);
  const auto waiting = std::ranges::find_if(folds, MayAwaitRanks, &StackFold::occupation);
  if (waiting == folds.end()) return;
  std::vector<int> odd;
  for (const StackFold& fold : folds) {
    if (&fold == &*waiting) continue;
    const bool waits_too = MayAwaitRanks(fold.occupation);
    if (fold.occupation == Occupation::kAwaitsRequests || (fold.is_computing && !waits_too) ||
        (waits_too && fold.ranks.size() == waiting->ranks.size()))
      return;
    odd.insert(odd.end(), fold.ranks.begin(), fold.ranks.end());
  }
  if (odd.empty() || odd.size() > waiting->ranks.size() ||
      odd.size() + waiting->ranks.size() != facts.job.ranks.size())
    return;
  // A rank in one of NCCL's kernels is waiting too.
  if (std::ranges::any_of(odd, [&](int rank) {
        return facts.replayed.ActivityOf(RankIndexOf(facts.job, rank)).in_kernel;
      }))
    return;
  odd = Ascending(std::move(odd));
  proposals.Add(
      Rule::kOddOneOut,
      {.kind = Kind::kMissing,
       .culprits = odd,
       .confidence = Confidence::kLikely,
       .code = Code::kUnrecordedWait,
       .summary = absl::StrCat(RanksThat(odd, "is", "are"), " elsewhere, while the others wait in ",
                               Describe(waiting->occupation), "."),
       .reasons = {DescribeFolds(folds),
                   absl::StrCat("Only live stacks show this. No rank has called ",
                                LibrariesOf(facts.job), " for ", FormatDuration(waited), ".")},
       .waited = waited});
}

}  // namespace ncclspy
