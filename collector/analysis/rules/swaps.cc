#include "collector/analysis/rules/swaps.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "collector/analysis/match/comparison.h"
#include "collector/model/catalogue.h"

namespace ncclspy {
namespace {

// Autograd's thread works while the main one waits, so the two cannot race.
bool IsFromBackwardPass(const Process& process, const Call& call) {
  const Stack* stack = process.StackOf(call);
  return stack != nullptr && (stack->python_is_earlier || IsInBackwardPass(*stack));
}

bool IsSameCall(const Job& job, const Participant& a, const Call& call_a, const CallView& b) {
  return Agree(call_a, b.call) && b.stack &&
         SiteOf(job.ProcessOf(*a.member), &call_a) == b.stack->site;
}

// Whether the rank made the other side's call right after its own, from another thread.
bool Raced(const Job& job, const Participant& own, const CallView& theirs, uint64_t index) {
  const Process& process = job.ProcessOf(*own.member);
  const Call* first = FindRecord(job, *own.member, own.key, index);
  const Call* second = FindRecord(job, *own.member, own.key, index + 1);
  return first != nullptr && second != nullptr && first->thread != second->thread &&
         first->thread != 0 && second->thread != 0 && IsSameCall(job, own, *second, theirs) &&
         !IsFromBackwardPass(process, *first) && !IsFromBackwardPass(process, *second);
}

// The call like the other side's that the rank captured since its last call before `index`.
const Call* CapturedInstead(const Job& job, const Participant& own, const CallView& theirs,
                            uint64_t index) {
  const Call* at = FindRecord(job, *own.member, own.key, index);
  if (at == nullptr || at->from_graph || theirs.call.from_graph) return nullptr;
  for (const Call& call : job.ProcessOf(*own.member).calls.Before(*at) | std::views::reverse) {
    if (call.membership == own.member->membership && SequenceKeyOf(call) == own.key &&
        (WasIssued(call) || Agree(call, theirs.call)))
      return call.outcome == Outcome::kCaptured ? &call : nullptr;
  }
  return nullptr;
}

}  // namespace

void ExplainSwap(const Job& job, const Participant& a, const Participant& b, uint64_t index,
                 Verdict& verdict) {
  for (const auto& [own, other] : {std::pair(&b, &a), std::pair(&a, &b)}) {
    const std::optional<CallView> theirs = CallAt(job, *other->member, other->key, index);
    const int rank = own->member->rank;
    if (!theirs ||
        (!verdict.culprits.empty() && !std::ranges::binary_search(verdict.culprits, rank)))
      continue;
    if (const Call* captured = CapturedInstead(job, *own, *theirs, index)) {
      verdict.reasons.push_back(absl::StrCat("Rank ", rank, " captured its ", Name(captured->op),
                                             AtSite(ViewOf(job, own->member->process, *captured)),
                                             " into a CUDA graph, and did not launch it."));
      verdict.next_step = EntryOf(Code::kCallCaptured).fix;
      return;
    }
    if (Raced(job, *own, *theirs, index)) {
      verdict.reasons.push_back(absl::StrCat("Two threads use this communicator, and on rank ",
                                             rank,
                                             " they made the same two calls in the other order."));
      verdict.next_step =
          "Give each thread a communicator of its own, or make the calls from one thread. A lock "
          "does not fix their order across ranks.";
      return;
    }
  }
}

}  // namespace ncclspy
