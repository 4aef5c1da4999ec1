#include "collector/analysis/choose.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "collector/analysis/blame/tie_breakers.h"
#include "collector/model/names.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

bool MeetsNeed(const Verdict* standing, Needs needs) {
  if (needs == Needs::kNothing) return true;
  if (standing == nullptr || !IsFault(standing->kind)) return false;
  return needs == Needs::kFault ||
         (standing->kind != Kind::kCrashed && standing->kind != Kind::kEnvironment &&
          standing->code != Code::kLinkStuck && standing->code != Code::kKernelStuck);
}

bool AnyOfIn(const std::vector<int>& ranks, const std::vector<int>& ascending) {
  return std::ranges::any_of(ranks,
                             [&](int rank) { return std::ranges::binary_search(ascending, rank); });
}

// Rank 1 differs from rank 0 on their pair's communicator, and a moment later from everybody on
// the world. The world's vote then decides what the pair cannot.
void PreferCertainVote(std::vector<Candidate>& candidates) {
  const Verdict& first = candidates.front().verdict;
  if (candidates.front().rule != Rule::kDivergence || first.confidence == Confidence::kCertain)
    return;
  const auto voted = std::ranges::find_if(candidates, [&](const Candidate& other) {
    return other.rule == Rule::kDivergence && other.verdict.confidence == Confidence::kCertain &&
           other.verdict.culprits != first.culprits &&
           std::ranges::any_of(first.first_divergence->sides, [&](const Side& side) {
             return side.call && side.ranks == other.verdict.culprits;
           });
  });
  if (voted != candidates.end()) std::swap(*voted, candidates.front());
}

void PreferLoggedError(std::vector<Candidate>& candidates) {
  Candidate& first = candidates.front();
  const auto logged = std::ranges::find_if(candidates, [&](const Candidate& other) {
    return (other.rule == Rule::kLoggedError || other.rule == Rule::kSecondaryError) &&
           (other.verdict.culprits == first.verdict.culprits ||
            (first.verdict.culprits.empty() && other.verdict.kind == first.verdict.kind));
  });
  if (logged == candidates.end()) return;
  if (first.yields_to_log) std::swap(first, *logged);
  // The calls still show where the others waited for those ranks.
  for (const Candidate& other : candidates) {
    if (first.verdict.first_divergence || first.verdict.culprits.empty() ||
        other.verdict.culprits != first.verdict.culprits)
      continue;
    first.verdict.first_divergence = other.verdict.first_divergence;
    first.verdict.waits = other.verdict.waits;
  }
}

// Two faults of one rule that involve different ranks both have their culprits in the verdict.
void AddIndependentCulprits(std::vector<Candidate>& candidates) {
  constexpr size_t kMostReasons = 5;
  Verdict& first = candidates.front().verdict;
  for (const Candidate& other : candidates | std::views::drop(1)) {
    const bool counts =
        other.rule == Rule::kDeadlock || (other.rule == Rule::kDivergence &&
                                          (other.verdict.confidence == Confidence::kCertain ||
                                           other.verdict.tie_breaker == kCommonPeer) &&
                                          !AnyOfIn(first.culprits, other.accounts_for));
    if (other.rule != candidates.front().rule || !counts) continue;
    first.culprits.insert(first.culprits.end(), other.verdict.culprits.begin(),
                          other.verdict.culprits.end());
    first.culprits = Ascending(std::move(first.culprits));
    first.confidence = std::max(first.confidence, other.verdict.confidence);
    if (first.reasons.size() < kMostReasons)
      first.reasons.push_back("Independently: " + other.verdict.summary);
  }
}

// Whether a candidate that lost is a fault of its own, and not another account of an earlier one.
bool StandsApart(const Candidate& candidate, const std::vector<Candidate>& earlier) {
  if (candidate.rule > Rule::kAbsence || candidate.rule == Rule::kHiddenDeadlock) return false;
  return std::ranges::none_of(earlier, [&](const Candidate& other) {
    const bool repeats =
        other.rule == candidate.rule && other.verdict.code == candidate.verdict.code &&
        (other.rule == Rule::kDeadlock || other.verdict.summary == candidate.verdict.summary ||
         (candidate.verdict.tie_breaker == kCommonPeer &&
          other.verdict.culprits == candidate.verdict.culprits));
    // Ranks behind a blockage look absent, and then die of a timeout.
    const bool follows = (other.rule == Rule::kStuckLink || other.rule == Rule::kStuckGpu) &&
                         candidate.rule > Rule::kStuckGpu;
    return repeats || follows || other.rule == Rule::kStaleId ||
           other.rule == Rule::kFirstNcclError || other.rule == Rule::kRendezvous ||
           other.rule == Rule::kOmission || other.rule > candidate.rule ||
           (candidate.rule == Rule::kAbsence &&
            AnyOfIn(candidate.verdict.culprits, other.accounts_for));
  });
}

}  // namespace

const char* Name(Rule rule) {
  static constexpr const char* kNames[] = {
      "stale_id",          "divergence",      "creation_conflict",
      "stuck_link",        "stuck_gpu",       "first_nccl_error",
      "first_death",       "rendezvous",      "omission",
      "deadlock",          "hidden_deadlock", "absence",
      "logged_error",      "logged_absence",  "reported_absence",
      "secondary_error",   "early_failure",   "unfinished_creation",
      "nccl_error",        "stall",           "store_wait",
      "wait_on_unseen",    "common_failure",  "reported_stall",
      "vague_error",       "bare_timeouts",   "logged_wait_on_unseen",
      "log_without_cause", "odd_one_out",     "no_fault"};
  static_assert(std::size(kNames) == static_cast<size_t>(Rule::kNoFault) + 1);
  return NameFrom(kNames, rule);
}

std::vector<Candidate> Choose(std::vector<Candidate> candidates, Notes& notes) {
  std::ranges::stable_sort(candidates, {},
                           [](const Candidate& c) { return std::pair(c.rule, -c.age); });
  const auto standing = std::ranges::find(candidates, Needs::kNothing, &Candidate::needs);
  const std::optional<Verdict> shown =
      standing == candidates.end() ? std::nullopt : std::optional(standing->verdict);
  std::erase_if(candidates, [&](const Candidate& candidate) {
    const bool counts = MeetsNeed(shown ? &*shown : nullptr, candidate.needs);
    if (!counts && candidate.otherwise) notes.warnings.push_back(*candidate.otherwise);
    return !counts;
  });
  if (candidates.empty()) return {};

  PreferCertainVote(candidates);
  PreferLoggedError(candidates);
  AddIndependentCulprits(candidates);

  constexpr size_t kMostFaults = 16;
  std::vector<Candidate> chosen;
  for (Candidate& candidate : candidates) {
    if (!chosen.empty() && !StandsApart(candidate, chosen)) continue;
    if (chosen.size() == kMostFaults) {
      notes.gaps.push_back(absl::StrCat("Only the first ", kMostFaults, " faults are listed."));
      break;
    }
    chosen.push_back(std::move(candidate));
  }
  return chosen;
}

}  // namespace ncclspy
