#include "collector/analysis/match/shifts.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <map>
#include <set>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "collector/analysis/match/comparison.h"

namespace ncclspy {
namespace {

constexpr int kLargestShift = 8;
constexpr size_t kMostKindsOfRank = 64;
constexpr uint64_t kToTheEnd = std::numeric_limits<uint64_t>::max();
constexpr uint64_t kConvincingRun = 32;

struct SiteStream {
  const Process& process;
  const Member& member;
  const Sequence& sequence;
};

SiteStream StreamOf(const Job& job, const Participant* participant) {
  return {job.ProcessOf(*participant->member), *participant->member,
          SequenceOrEmpty(job.MembershipOf(*participant->member), participant->key)};
}

uint64_t SiteAt(const SiteStream& stream, uint64_t index) {
  return SiteOf(stream.process, stream.sequence.sites().At(index));
}

// Positive `by`: the second stream is the one ahead.
struct PairShift {
  uint64_t index = 0;
  std::optional<uint64_t> last_index;
  int by = 0;
  bool has_innocent_reading = false;
  bool is_reversible = false;
};

class SiteComparison {
 public:
  SiteComparison(SiteStream a, SiteStream b, Notes& notes) : a_(a), b_(b), notes_(notes) {}

  // A send and its receive come from different lines, so which go together must first be learned.
  // It counts as learned once they have gone together for as long again as that took.
  std::optional<PairShift> FindAmongTransfers() {
    constexpr uint64_t kFewestInStep = 4;
    uint64_t learned_by = 0;
    while (const std::optional<uint64_t> index = NextNewPairOfLines(learned_by + 1)) {
      const bool is_learned = *index > learned_by + std::max(learned_by, kFewestInStep) &&
                              HasUsed(a_, SiteAt(a_, *index), *index) &&
                              HasUsed(b_, SiteAt(b_, *index), *index);
      std::optional<PairShift> shift = is_learned ? ShiftAt(*index) : std::nullopt;
      met_.emplace(SiteAt(a_, *index), SiteAt(b_, *index));
      if (shift) {
        // If the lines go together as usual again after this index, the program may simply have a
        // second place that sends.
        shift->has_innocent_reading = !Differs(*index, 0);
        return shift;
      }
      learned_by = *index;
    }
    return std::nullopt;
  }

  std::optional<PairShift> Find() {
    std::optional<PairShift> doubtful;
    uint64_t from = 1;
    while (const std::optional<uint64_t> index = NextNewPairOfLines(from)) {
      std::optional<PairShift> shift = ShiftAt(*index);
      met_.emplace(SiteAt(a_, *index), SiteAt(b_, *index));
      const std::optional<uint64_t> next = Differs(*index, 0);
      if (shift && next && *next < Differs(*index, shift->by).value_or(kToTheEnd)) return shift;
      // If each rank has called from the other's line before, neither line is one rank's own.
      if (shift && HasUsed(a_, SiteAt(b_, *index), *index) &&
          HasUsed(b_, SiteAt(a_, *index), *index))
        return shift;
      if (shift && !doubtful) (doubtful = shift)->has_innocent_reading = true;
      from = *index + 1;
    }
    const std::optional<PairShift> in_records = ShiftInRecords();
    return in_records ? in_records : doubtful;
  }

 private:
  std::optional<uint64_t> NextNewPairOfLines(uint64_t from) {
    const std::optional<uint64_t> index = Differs(from, 0);
    if (!index || ++pairs_tried_ <= kMostPairsOfLines) return index;
    notes_.gaps.push_back(absl::StrCat("The search for a skipped call stopped after ",
                                       kMostPairsOfLines, " pairs of lines that differ."));
    return std::nullopt;
  }

  static bool HasUsed(const SiteStream& stream, uint64_t site, uint64_t before) {
    return std::ranges::any_of(stream.sequence.sites().departures, [&](const Departure& departure) {
      return departure.call.index < before && SiteOf(stream.process, &departure.call) == site;
    });
  }

  bool Correspond(uint64_t site_a, uint64_t site_b) const {
    return site_a == site_b || site_a == 0 || site_b == 0 || met_.contains({site_a, site_b});
  }

  std::optional<uint64_t> Differs(uint64_t from, int by) const {
    const auto same = [&](const Call& a, const Call& b) {
      return Correspond(SiteOf(a_.process, &a), SiteOf(b_.process, &b));
    };
    if (by <= 0)
      return FirstDifference(a_.sequence.sites(), b_.sequence.sites(), from, kToTheEnd, -by, same);
    return FirstDifference(b_.sequence.sites(), a_.sequence.sites(), from, kToTheEnd, by,
                           [&](const Call& b, const Call& a) { return same(a, b); });
  }

  bool Holds(uint64_t index, int by) const {
    const SiteStream& ahead = by > 0 ? b_ : a_;
    const SiteStream& behind = by > 0 ? a_ : b_;
    const uint64_t distance = std::abs(by);
    if (behind.sequence.sites().exact_through < index + distance) return false;
    // Broadcasts whose root rotates look shifted by their lines, but their roots give them away.
    const Call* early = ahead.sequence.arguments().At(index);
    const Call* late = behind.sequence.arguments().At(index + distance);
    if (early != nullptr && late != nullptr && IsCollective(early->op) &&
        (early->op != late->op || early->peer != late->peer))
      return false;
    const uint64_t overlap = std::min(ahead.sequence.sites().exact_through,
                                      behind.sequence.sites().exact_through - distance) +
                             1 - index;
    // A long shift needs more than a chance match or two, unless the counts bear it out.
    const bool counts_agree = ahead.sequence.issued + distance == behind.sequence.issued;
    return (overlap >= 2 * distance - 1 || counts_agree) && !Differs(index, by);
  }

  // Orders two streams the same way whichever is compared with which.
  static std::pair<uint64_t, uint64_t> Standing(const SiteStream& stream, uint64_t index) {
    return {stream.sequence.issued, SiteAt(stream, index)};
  }

  std::optional<PairShift> ShiftAt(uint64_t index) const {
    for (int distance = 1; distance <= kLargestShift; ++distance) {
      const bool forward = Holds(index, distance);
      const bool backward = Holds(index, -distance);
      if (!forward && !backward) continue;
      const bool go_forward = forward && (!backward || Standing(b_, index) <= Standing(a_, index));
      return PairShift{.index = index,
                       .by = go_forward ? distance : -distance,
                       .is_reversible = forward && backward};
    }
    return std::nullopt;
  }

  static std::map<uint64_t, uint64_t> RecordedSites(const SiteStream& stream) {
    std::map<uint64_t, uint64_t> sites;
    for (const Call& call : stream.process.calls.BackwardsOn(stream.member.membership)) {
      if (IsCollective(call.op) && call.index != 0 && WasIssued(call))
        sites[call.index] = SiteOf(stream.process, &call);
      if (sites.size() == 8 * kConvincingRun) break;
    }
    return sites;
  }

  // Where the sites were too irregular to keep, the latest records show the shift, and the hashes
  // bracket its start.
  std::optional<PairShift> ShiftInRecords() const {
    const uint64_t exact =
        std::min(a_.sequence.sites().exact_through, b_.sequence.sites().exact_through);
    const uint64_t issued = std::min(a_.sequence.issued, b_.sequence.issued);
    if (exact >= issued) return std::nullopt;
    const auto sites_a = RecordedSites(a_);
    const auto sites_b = RecordedSites(b_);
    // How many of the latest calls agree under a shift, and the index at which that stops.
    const auto run_back = [&](int by) {
      std::pair<uint64_t, uint64_t> run;
      for (auto b = sites_b.rbegin(); b != sites_b.rend(); ++b) {
        const auto a = sites_a.find(b->first + by);
        if (a == sites_a.end()) continue;
        if (!Correspond(a->second, b->second))
          return std::pair(run.first, std::min(a->first, b->first));
        ++run.first;
      }
      return run;
    };
    const auto [unshifted, last_difference] = run_back(0);
    for (int step = 2; last_difference != 0 && step <= 2 * kLargestShift + 1; ++step) {
      const int by = step % 2 == 0 ? step / 2 : -(step / 2);
      const auto [length, broke_at] = run_back(by);
      if (length < kConvincingRun || length <= 2 * unshifted) continue;
      const HashComparison hashes = CompareHashes(a_.sequence.sites(), b_.sequence.sites());
      PairShift shift{
          .index = exact + 1, .last_index = issued - std::min(issued - 1, length - 1), .by = by};
      if (hashes.differ_by > exact) {
        shift.index = std::max(shift.index, hashes.equal_through + 1);
        shift.last_index = std::min(shift.last_index, hashes.differ_by);
      }
      if (broke_at != 0) {
        shift.index = broke_at + 1;
        while (sites_a.contains(shift.index) && sites_b.contains(shift.index) &&
               Correspond(sites_a.at(shift.index), sites_b.at(shift.index))) {
          ++shift.index;
        }
        shift.last_index.reset();
      }
      if (shift.last_index && *shift.last_index < shift.index) shift.last_index = issued;
      return shift;
    }
    return std::nullopt;
  }

  SiteStream a_;
  SiteStream b_;
  Notes& notes_;
  int pairs_tried_ = 0;
  std::set<std::pair<uint64_t, uint64_t>> met_;  // Different lines that reach one collective.
};

// At how many of the next positions both call from one line.
int Likeness(const SiteStream& a, const SiteStream& b, uint64_t from) {
  int alike = 0;
  for (uint64_t index = from; index < from + kConvincingRun; ++index)
    alike += SiteAt(a, index) != 0 && SiteAt(a, index) == SiteAt(b, index);
  return alike;
}

// Rank 2 skips a barrier that rank 0 reaches from a line of its own. Rank 0 then shows no shift
// against ranks 1 or 2, and goes with the one whose lines it has afterwards, or with neither.
std::optional<bool> GoesWithShifted(const SiteStream& own, const SiteStream& steady,
                                    const SiteStream& shifted, uint64_t index) {
  if (SiteAt(own, index) == SiteAt(steady, index) || SiteAt(own, index) == 0) return false;
  const int leaning = Likeness(own, shifted, index) - Likeness(own, steady, index);
  return leaning == 0 ? std::nullopt : std::optional(leaning > 0);
}

// The digests of a sender's and a receiver's sites, where no shift was found between them.
using PairsInStep = absl::flat_hash_set<std::pair<uint64_t, uint64_t>>;

std::optional<Shift> ShiftBetweenPeers(const Job& job, const Pairing& pairing, PairsInStep& in_step,
                                       Notes& notes) {
  if (pairing.has_unseen || pairing.is_uncounted ||
      std::ranges::any_of(pairing.participants, [&](const Participant& p) {
        return !p.issued.is_exact || !p.issued.Includes(1);
      }))
    return std::nullopt;
  const Participant* sender = &pairing.participants.front();
  const Participant* receiver = &pairing.participants.back();
  const SiteStream sends = StreamOf(job, sender), receives = StreamOf(job, receiver);
  const std::pair digests(sends.sequence.digests.sites, receives.sequence.digests.sites);
  if (in_step.contains(digests)) return std::nullopt;
  const std::optional<PairShift> found =
      sends.sequence.sites().departures.size() < 2 ||
              receives.sequence.sites().departures.size() < 2
          ? std::nullopt
          : SiteComparison(sends, receives, notes).FindAmongTransfers();
  if (!found) in_step.insert(digests);
  if (!found || pairing.sender == pairing.receiver) return std::nullopt;
  return Shift{.index = found->index,
               .by = std::abs(found->by),
               .ahead = {found->by > 0 ? receiver : sender},
               .behind = {found->by > 0 ? sender : receiver},
               .has_innocent_reading = found->has_innocent_reading,
               .is_reversible = found->is_reversible};
}

std::optional<Shift> ShiftOn(const Job& job, const Pairing& pairing, Notes& notes) {
  std::map<uint64_t, CallGroup> by_digest;
  for (const Participant& participant : pairing.participants) {
    if (participant.issued.is_exact && participant.issued.Includes(1))
      by_digest[StreamOf(job, &participant).sequence.digests.sites].push_back(&participant);
  }
  std::vector<CallGroup> kinds;
  kinds.reserve(by_digest.size());
  for (auto& [digest, call_group] : by_digest) kinds.push_back(std::move(call_group));
  if (kinds.size() < 2) return std::nullopt;
  std::ranges::stable_sort(kinds, std::greater<>(), [](const CallGroup& c) {
    return std::pair(c.size(), c.front()->issued.at_least);
  });
  if (kinds.size() > kMostKindsOfRank) {
    kinds.resize(kMostKindsOfRank);
    notes.gaps.push_back(
        absl::StrCat("Only the ", kMostKindsOfRank,
                     " most common orders of call sites were searched for a skipped call."));
  }

  std::vector<std::optional<PairShift>> pair_shifts(kinds.size());
  std::optional<PairShift> first;
  size_t first_kind = 0;
  const auto order = [](const PairShift& shift) {
    return std::pair(shift.has_innocent_reading, shift.index);
  };
  const auto stream = [&](size_t k) { return StreamOf(job, kinds[k].front()); };
  for (size_t k = 1; k < kinds.size(); ++k) {
    pair_shifts[k] = SiteComparison(stream(0), stream(k), notes).Find();
    if (pair_shifts[k] && (!first || order(*pair_shifts[k]) < order(*first))) {
      first = pair_shifts[k];
      first_kind = k;
    }
  }
  if (!first) return std::nullopt;

  Shift shift{.index = first->index,
              .last_index = first->last_index,
              .by = std::abs(first->by),
              .has_innocent_reading = first->has_innocent_reading,
              .is_reversible = first->is_reversible};
  for (size_t k = 0; k < kinds.size(); ++k) {
    if (kinds[k].front()->issued.Lacks(shift.index)) continue;
    const std::optional<bool> shifted =
        pair_shifts[k] && pair_shifts[k]->index <= shift.last_index.value_or(shift.index)
            ? true
            : GoesWithShifted(stream(k), stream(0), stream(first_kind), shift.index);
    if (!shifted.has_value()) continue;
    CallGroup& call_group = *shifted == (first->by > 0) ? shift.ahead : shift.behind;
    call_group.insert(call_group.end(), kinds[k].begin(), kinds[k].end());
  }
  if (shift.ahead.empty() || shift.behind.empty()) return std::nullopt;
  return shift;
}

}  // namespace

std::vector<Shift> FindShifts(const Job& job, const Pairings& pairings, Notes& notes) {
  std::vector<Shift> shifts;
  PairsInStep in_step;
  for (int t = 0; t < std::ssize(pairings.pairings); ++t) {
    const Pairing& pairing = pairings.pairings[t];
    if (!pairing.can_be_compared()) continue;
    if (auto shift = pairing.kind == SequenceKey::kSends
                         ? ShiftBetweenPeers(job, pairing, in_step, notes)
                         : ShiftOn(job, pairing, notes)) {
      shift->pairing = t;
      shifts.push_back(std::move(*shift));
    }
  }
  return shifts;
}

}  // namespace ncclspy
