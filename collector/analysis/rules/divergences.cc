#include "collector/analysis/rules/divergences.h"

#include <algorithm>
#include <limits>
#include <map>

#include "absl/strings/str_cat.h"
#include "collector/analysis/blame/sides.h"
#include "collector/analysis/match/shifts.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

std::string WhatDiffers(const std::vector<Side>& sides) {
  if (sides.size() < 2 || !sides[0].call || !sides[1].call) return "calls";
  static constexpr const char* kNames[] = {
      "calls", "calls", "operations", "element counts", "data types", "reductions", "roots"};
  return kNames[static_cast<int>(Compare(sides[0].call->call, sides[1].call->call))];
}

std::string RangeOf(const Job& job, const Pairing& pairing, uint64_t index,
                    std::optional<uint64_t> last_index) {
  if (!last_index) return "at " + DescribePosition(job, pairing, index);
  return absl::StrCat("between #", index, " and ", DescribePosition(job, pairing, *last_index));
}

void LeaveOpen(Candidate& cause, std::optional<uint64_t> last_index) {
  if (!last_index) return;
  cause.first_divergence->last_index = last_index;
  for (Side& side : cause.first_divergence->sides) {
    side.note = "";
    if (side.call) side.call = CallView{};
  }
  if (cause.confidence == Confidence::kCertain) cause.confidence = Confidence::kLikely;
  cause.reasons.emplace_back(
      "These calls are not periodic, so only hashes of them were kept, which give a range. A "
      "larger "
      "NCCLSPY_SEGMENT_SIZE narrows it.");
}

std::vector<CallGroup> GroupByHash(const Job& job, const Pairing& pairing, uint64_t last_index) {
  const auto history = [&](const Participant* participant) -> const History& {
    return SequenceOf(job.MembershipOf(*participant->member), participant->key)->arguments;
  };
  std::vector<CallGroup> call_groups;
  for (const Participant& participant : pairing.participants) {
    if (participant.issued < last_index) continue;
    const auto call_group = std::ranges::find_if(call_groups, [&](const CallGroup& c) {
      const auto bracket = BracketDifference(history(c.front()), history(&participant));
      return !bracket || bracket->first > last_index;
    });
    (call_group == call_groups.end() ? call_groups.emplace_back() : *call_group)
        .push_back(&participant);
  }
  return call_groups;
}

// Whether every rank evidently got past the position.
bool Completed(const Context& context, const Pairing& pairing, uint64_t index) {
  constexpr uint64_t kDeepestQueue = 2048;
  return std::ranges::all_of(pairing.participants, [&](const Participant& participant) {
    const int p = participant.member->process;
    return participant.completed >= index || participant.issued > index + kDeepestQueue ||
           (participant.issued >= index && context.FinishedNormally(p));
  });
}

Candidate CauseOfMismatch(const Context& context, const Pairing& pairing, const Mismatch& mismatch,
                          Effort effort) {
  const Job& job = context.job;
  const uint64_t index = mismatch.index;
  Candidate cause =
      JudgeGroups(context, pairing, index,
                  mismatch.last_index ? GroupByHash(job, pairing, *mismatch.last_index)
                                      : GroupByArguments(job, pairing, index),
                  effort);
  const std::string what =
      mismatch.last_index ? "calls" : WhatDiffers(cause.first_divergence->sides);
  const std::string where = RangeOf(job, pairing, index, mismatch.last_index);
  cause.summary =
      cause.culprits.empty()
          ? absl::StrCat("Ranks gave different ", what, " ", where, ".")
          : absl::StrCat(RanksThat(cause.culprits, "diverged", "diverged"), " first, ", where, ".");
  if (!mismatch.last_index) {
    const bool saw_the_start =
        job.ProcessOf(*pairing.participants.front().member).source == Source::kSegment;
    cause.reasons.insert(
        cause.reasons.begin(),
        absl::StrCat(
            "The ", what, " differ",
            index > 1 && saw_the_start ? absl::StrCat("; the ranks agree up to #", index - 1) : "",
            "."));
  }
  cause.code = pairing.kind == SequenceKey::kSends ? "P2P_MISMATCH" : "CALL_MISMATCH";
  if (Completed(context, pairing, mismatch.last_index.value_or(index))) {
    cause.code = "SILENT_MISMATCH";
    cause.reasons.emplace_back(
        "NCCL completed it without an error, so the data has been wrong since.");
  }
  LeaveOpen(cause, mismatch.last_index);
  return cause;
}

Candidate CauseOfShift(const Context& context, const Pairing& pairing, const Shift& shift,
                       Effort effort) {
  const Job& job = context.job;
  Candidate cause = JudgeGroups(context, pairing, shift.index, {shift.ahead, shift.behind}, effort);
  const bool skipped =
      !std::ranges::binary_search(cause.culprits, shift.behind.front()->member->rank);
  const Participant& witness = *shift.behind.front();
  const std::optional<CallView> odd =
      shift.last_index ? std::nullopt : CallAt(job, *witness.member, witness.key, shift.index);
  const std::string call =
      !odd ? Counted(shift.by, "call")
           : absl::StrCat(shift.by > 1 ? Counted(shift.by, "call") + " from " : "", "the ",
                          Name(odd->call.op), AtSite(odd));
  const std::string where = RangeOf(job, pairing, shift.index, shift.last_index);
  cause.code = skipped ? "CALL_SKIPPED" : "CALL_EXTRA";
  cause.summary = cause.culprits.empty()
                      ? absl::StrCat("Only some ranks made ", call, ", ", where, ".")
                      : absl::StrCat(RanksThat(cause.culprits, "", ""),
                                     skipped ? "skipped " : "added ", call, ", ", where, ".");
  cause.reasons.insert(cause.reasons.begin(),
                       "The arguments matched, so NCCL went on; every call since has been paired "
                       "with the wrong one.");
  if (shift.is_reversible) {
    cause.reasons.emplace_back(
        "The calls alternate, so skipping one looks like repeating the other.");
  }
  if (shift.has_innocent_reading && cause.confidence == Confidence::kCertain)
    cause.confidence = Confidence::kLikely;
  LeaveOpen(cause, shift.last_index);
  return cause;
}

// The ranks that are ahead ran out of calls early, and went on to shut down or into a deadlock.
bool CountsBearOut(const Context& context, const Shift& shift, Hang hang) {
  const uint64_t issued = shift.ahead.front()->issued;
  return std::ranges::all_of(shift.behind,
                             [&](const Participant* s) { return s->issued > issued; }) &&
         std::ranges::all_of(shift.ahead, [&](const Participant* s) {
           const int p = s->member->process;
           return s->issued == issued &&
                  (hang == Hang::kDeadlock || EndedCleanly(context.job.processes[p]) ||
                   context.activities[p].in_teardown != nullptr);
         });
}

// How long before the end it happened, by the clocks of those who took part.
Nanos AgeOf(const Context& context, const Candidate& cause) {
  Nanos age = 0;
  for (const Side& side : cause.first_divergence->sides) {
    if (!side.call || side.call->call.entered == 0) continue;
    const int process = context.job.ranks[RankIndexOf(context.job, side.ranks.front())].process;
    age = std::max(age, context.activities[process].last_call - side.call->call.entered);
  }
  return cause.first_divergence->last_index ? std::numeric_limits<Nanos>::max() : age;
}

bool Involves(const Candidate& cause, const std::vector<int>& ranks) {
  return std::ranges::any_of(cause.first_divergence->sides, [&](const Side& side) {
    return side.call && std::ranges::any_of(ranks, [&](int rank) {
             return std::ranges::binary_search(side.ranks, rank);
           });
  });
}

// A rank that goes astray does so on several communicators, and a large one can outvote it where a
// pair cannot. Divergences that share no culprit are independent.
void Corroborate(std::vector<Candidate>& causes) {
  Candidate& first = causes.front();
  for (Candidate& other : causes) {
    if (first.confidence == Confidence::kCertain || other.confidence != Confidence::kCertain)
      continue;
    std::vector<Side>& sides = first.first_divergence->sides;
    const auto outvoted = std::ranges::find(sides, other.culprits, &Side::ranks);
    if (outvoted == sides.end() || !outvoted->call || first.culprits == other.culprits) continue;
    std::swap(first, other);
    break;
  }
  for (const Candidate& other : causes) {
    if (other.confidence != Confidence::kCertain || Involves(other, first.culprits) ||
        &other == &first)
      continue;
    first.culprits.insert(first.culprits.end(), other.culprits.begin(), other.culprits.end());
    first.culprits = Ascending(std::move(first.culprits));
    if (first.reasons.size() < 5) first.reasons.push_back("Independently: " + other.summary);
  }
}

}  // namespace

std::vector<Candidate> BlameDivergences(const Context& context, const Pairings& pairings,
                                        const std::vector<Mismatch>& mismatches, Hang hang,
                                        std::vector<Finding>& warnings) {
  std::map<int, Mismatch> open;
  for (const Mismatch& mismatch : mismatches) open[mismatch.pairing] = mismatch;
  std::vector<Candidate> causes;
  const std::vector<Shift> shifts = FindShifts(context.job, pairings);
  const Effort effort = EffortFor(std::max(mismatches.size(), shifts.size()));
  for (const Shift& shift : shifts) {
    const auto mismatch = open.find(shift.pairing);
    const bool disagrees = mismatch != open.end();
    if (disagrees && mismatch->second.last_index.value_or(mismatch->second.index) <= shift.index)
      continue;
    if (shift.has_innocent_reading && !disagrees && !CountsBearOut(context, shift, hang)) continue;
    Candidate cause = CauseOfShift(context, pairings.pairings[shift.pairing], shift, effort);
    if (disagrees || hang != Hang::kNone || !mismatches.empty()) {
      if (disagrees) open.erase(mismatch);
      causes.push_back(std::move(cause));
    } else if (!shift.has_innocent_reading) {
      warnings.push_back(Warning(
          "CALLS_SHIFTED", cause.summary + " Every call since has been paired with the wrong one.",
          cause.culprits));
    }
  }
  for (const auto& [pairing, mismatch] : open)
    causes.push_back(CauseOfMismatch(context, pairings.pairings[pairing], mismatch, effort));
  if (causes.empty()) return causes;
  std::ranges::stable_sort(causes, std::greater<>(),
                           [&](const Candidate& cause) { return AgeOf(context, cause); });
  Corroborate(causes);
  return causes;
}

}  // namespace ncclspy
