#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/analysis/blame/habits.h"
#include "collector/analysis/blame/splits.h"
#include "collector/analysis/blame/tie_breakers.h"
#include "collector/analysis/match/comparison.h"
#include "collector/analysis/match/parting.h"
#include "collector/analysis/match/shifts.h"
#include "collector/analysis/rules/rules.h"
#include "collector/analysis/rules/swaps.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// The ranks that have not reached `index`, and are still running towards it.
std::vector<int> RanksOnTheirWay(const Context& context, const Pairing& pairing, uint64_t index) {
  std::vector<int> ranks;
  for (const Participant& participant : pairing.participants) {
    const int p = participant.member->process;
    if (!participant.issued.Includes(index) && !context.IsOver(p) && !context.HasStopped(p))
      ranks.push_back(participant.member->rank);
  }
  return Ascending(std::move(ranks));
}

Party PartyOf(const Job& job, const CallGroup& group, uint64_t index) {
  const Participant& first = *group.front();
  const Member& member = *first.member;
  Party party{.suspect = {member.rank, member.process, FindRecord(job, member, first.key, index)},
              .participant = &first,
              .call = CallAt(job, member, first.key, index).value_or(CallView{})};
  for (const Participant* participant : group) party.ranks.push_back(participant->member->rank);
  party.ranks = Ascending(std::move(party.ranks));
  return party;
}

ListedCall ListedCallOf(const Side& side) { return {&side.call->call, side.call->list.get()}; }

// Points each side's list at the first tensor in which it differs from another side's.
void MarkDifferingTensors(std::vector<Side>& sides) {
  for (size_t i = 0; sides.size() > 1 && i < sides.size(); ++i) {
    std::optional<CallView>& own = sides[i].call;
    const std::optional<CallView>& other = sides[i == 0 ? 1 : 0].call;
    if (own && own->list && other && other->list) {
      own->differing_tensor =
          FirstDifferingTensor(own->call.op, own->list->tensors, other->list->tensors);
    }
  }
}

class DivergenceJudge {
 public:
  DivergenceJudge(const Facts& facts, const std::vector<Shift>& shifts, Notes& notes)
      : facts_(facts),
        job_(facts.job),
        notes_(notes),
        disputes_(std::max(facts.comparison.mismatches.size(), shifts.size())) {
    const auto note = [&](int i) {
      const Pairing& pairing = facts.replayed.pairings.pairings[i];
      if (pairing.kind != SequenceKey::kSends || pairing.sender == pairing.receiver) return;
      peers_in_dispute_[{pairing.communicator, pairing.sender}].insert(pairing.receiver);
      peers_in_dispute_[{pairing.communicator, pairing.receiver}].insert(pairing.sender);
    };
    for (const Mismatch& mismatch : facts.comparison.mismatches) note(mismatch.pairing);
    for (const Shift& shift : shifts) note(shift.pairing);
  }

  Verdict OfMismatch(const Mismatch& mismatch) const {
    static constexpr const char* kWhatDiffers[] = {
        "calls", "calls", "operations", "element counts", "data types", "reductions", "roots"};
    const Pairing& pairing = facts_.replayed.pairings.pairings[mismatch.pairing];
    const std::vector<CallGroup> groups = GroupsAt(job_, pairing, mismatch);
    if (const auto parting =
            mismatch.last_index ? std::nullopt : FindParting(job_, groups, mismatch.index, notes_))
      return OfParting(mismatch, groups, *parting);
    Verdict verdict = Judge(mismatch, groups);
    const std::vector<Side>& sides = verdict.first_divergence->sides;
    const bool has_both = sides.size() > 1 && sides[0].call && sides[1].call;
    const Difference difference =
        has_both ? Compare(ListedCallOf(sides[0]), ListedCallOf(sides[1])) : Difference::kNone;
    const char* what = mismatch.splits ? "split sizes" : kWhatDiffers[static_cast<int>(difference)];
    const std::string where = DescribePosition(job_, *verdict.first_divergence);
    verdict.summary = verdict.culprits.empty()
                          ? absl::StrCat("Ranks gave different ", what, " at ", where, ".")
                          : RanksThat(verdict.culprits, "diverged first, at ") + where + ".";
    if (mismatch.splits) {
      verdict.reasons.insert(verdict.reasons.begin(), Describe(*mismatch.splits));
      verdict.next_step =
          "Make each rank's output sizes the sizes that the others send to it, such as by "
          "exchanging them in an all-to-all first.";
    } else if (!mismatch.last_index) {
      const bool saw_the_start =
          mismatch.index > 1 &&
          job_.MembershipOf(*pairing.participants.front().member).has(Facet::kEveryCall);
      verdict.reasons.insert(
          verdict.reasons.begin(),
          absl::StrCat(
              "The ", what, " differ",
              saw_the_start ? absl::StrCat("; the ranks agree up to #", mismatch.index - 1) : "",
              "."));
    }
    verdict.code = pairing.kind == SequenceKey::kSends ? Code::kP2pMismatch : Code::kCallMismatch;
    if (Completed(pairing, mismatch.last_index.value_or(mismatch.index))) {
      verdict.code = Code::kSilentMismatch;
      verdict.reasons.emplace_back(absl::StrCat(
          LibraryOf(pairing), " completed it without an error, so the data has been wrong since."));
    }
    return verdict;
  }

  Verdict OfShift(const Shift& shift) const {
    Verdict verdict =
        Judge({shift.pairing, shift.index, shift.last_index}, {shift.ahead, shift.behind});
    const Participant& witness = *shift.behind.front();
    const bool skipped = !std::ranges::binary_search(verdict.culprits, witness.member->rank);
    const std::optional<CallView> odd =
        shift.last_index ? std::nullopt : CallAt(job_, *witness.member, witness.key, shift.index);
    const bool lacks_partner =
        odd && skipped && !verdict.culprits.empty() && IsSendOrRecv(odd->call.op);
    const std::string call =
        !odd ? Counted(shift.by, "call")
             : absl::StrCat(shift.by > 1 ? Counted(shift.by, "call") + " from " : "", "the ",
                            !lacks_partner              ? ""
                            : odd->call.op == Op::kSend ? "Recv for the "
                                                        : "Send for the ",
                            Name(odd->call.op), AtSite(odd));
    verdict.code = skipped ? Code::kCallSkipped : Code::kCallExtra;
    verdict.summary = absl::StrCat(
        verdict.culprits.empty() ? "Only some ranks made "
                                 : RanksThat(verdict.culprits, skipped ? "skipped " : "added "),
        call, ", at ", DescribePosition(job_, *verdict.first_divergence), ".");
    // One round more of the forward pass's calls is one backward pass less.
    const std::optional<CallView> due =
        CallAt(job_, *shift.ahead.front()->member, shift.ahead.front()->key, shift.index);
    const bool skipped_backward = !shift.last_index && (!skipped || verdict.culprits.empty()) &&
                                  due && due->stack && IsInBackwardPass(*due->stack) &&
                                  BeganStepAgain(job_, witness, shift.index, shift.by);
    if (skipped_backward) {
      verdict.code = Code::kCallSkipped;
      verdict.summary = absl::StrCat(
          verdict.culprits.empty() ? "Only some ranks ran" : RanksThat(verdict.culprits, "skipped"),
          " the backward pass", AtSite(due), ", at ",
          DescribePosition(job_, *verdict.first_divergence), ".");
    }
    verdict.reasons.insert(verdict.reasons.begin(),
                           absl::StrCat("The arguments matched, so ",
                                        LibraryOf(facts_.replayed.pairings.pairings[shift.pairing]),
                                        " went on; every call since has been "
                                        "paired with the wrong one."));
    if (shift.is_reversible && !skipped_backward)
      verdict.reasons.emplace_back(
          "The calls alternate, so skipping one looks like repeating the other.");
    if (shift.has_innocent_reading)
      verdict.confidence = std::max(verdict.confidence, Confidence::kLikely);
    return verdict;
  }

 private:
  const char* LibraryOf(const Pairing& pairing) const {
    return Name(job_.communicators[pairing.communicator].backend);
  }

  // The ranks went different ways at `index`, and their arguments went on matching for a while.
  Verdict OfParting(const Mismatch& mismatch, const std::vector<CallGroup>& groups,
                    uint64_t index) const {
    Verdict verdict = Judge({mismatch.pairing, index}, groups);
    const std::string where = DescribePosition(job_, *verdict.first_divergence);
    verdict.code = Completed(facts_.replayed.pairings.pairings[mismatch.pairing], mismatch.index)
                       ? Code::kSilentMismatch
                       : Code::kCallMismatch;
    verdict.summary =
        (verdict.culprits.empty() ? "Ranks went different ways at "
                                  : RanksThat(verdict.culprits, "diverged first, at ")) +
        where + ".";
    verdict.reasons.insert(verdict.reasons.begin(),
                           absl::StrCat("The lines differ from there, as when a block of calls is "
                                        "skipped. The arguments first differ at #",
                                        mismatch.index, "."));
    return verdict;
  }

  // Whether every rank evidently got past the position.
  bool Completed(const Pairing& pairing, uint64_t index) const {
    constexpr uint64_t kDeepestQueue = 2048;
    return std::ranges::all_of(pairing.participants, [&](const Participant& participant) {
      return participant.completed >= index ||
             participant.issued.Includes(index + kDeepestQueue + 1) ||
             (participant.issued.Includes(index) &&
              facts_.context.FinishedNormally(participant.member->process));
    });
  }

  // `parties` has the largest first.
  void AssignCulprits(const Pairing& pairing, const std::vector<Party>& parties, uint64_t index,
                      Verdict& verdict) const {
    const size_t most = parties.front().ranks.size();
    const std::vector<int> coming = RanksOnTheirWay(facts_.context, pairing, index);
    if (!coming.empty() &&
        most - (parties.size() > 1 ? parties[1].ranks.size() : 0) <= coming.size()) {
      verdict.reasons = {RanksThat(coming, "has", "have") +
                         " not got there yet, and may show which side is the intended one."};
      return;
    }
    Dispute dispute{
        .replayed = facts_.replayed, .notes = notes_, .index = index, .disputes_in_job = disputes_};
    for (const Party& party : parties) {
      (party.ranks.size() == most ? dispute.parties : dispute.outvoted).push_back(party);
    }
    const std::optional<Blame> blame = AssignBlame(dispute);
    if (!blame) {
      verdict.reasons = {"Nothing shows which side is the intended one."};
      return;
    }
    verdict.culprits = blame->ranks;
    verdict.tie_breaker = blame->tie_breaker;
    const auto kept = [&](const Party& party) {
      return KeptPattern(job_, *party.participant, index);
    };
    if (!blame->reason.empty()) {
      verdict.reasons = {blame->reason};
    } else if (kept(parties.front()) == false &&
               std::ranges::any_of(parties, [&](const Party& p) { return kept(p) == true; })) {
      const Party& majority = parties.front();
      verdict.reasons = {
          EarlierCallsFromSite(job_, *majority.participant, index) == 0
              ? absl::StrCat(RanksThat(majority.ranks, "called from a new line here, and "),
                             FormatRanks(verdict.culprits), " did not follow.")
              : "Only the vote speaks against " + FormatRanks(verdict.culprits) +
                    ": that call has followed the same calls before."};
    }
    const size_t voters = std::max<size_t>(
        pairing.participants.size(),
        pairing.kind == SequenceKey::kSends ? 2 : job_.communicators[pairing.communicator].size);
    verdict.confidence =
        (verdict.reasons.empty() && 2 * most > voters) ||
                (blame->is_corroborated && facts_.comparison.is_complete && AllSeen(job_))
            ? Confidence::kCertain
            : Confidence::kLikely;
  }

  // A verdict without its code and summary: the sides at the position, and who is to blame.
  Verdict Judge(const Mismatch& at, const std::vector<CallGroup>& groups) const {
    const Pairing& pairing = facts_.replayed.pairings.pairings[at.pairing];
    Verdict verdict{.kind = Kind::kMismatch,
                    .confidence = Confidence::kUnknown,
                    .first_divergence = PositionOn(job_, pairing, at.index)};
    verdict.first_divergence->last_index = at.last_index;
    std::vector<Party> parties;
    for (const CallGroup& group : groups) {
      parties.push_back(PartyOf(job_, group, at.index));
      if (at.last_index) parties.back().call = CallView{};
      const auto peers = peers_in_dispute_.find(
          {pairing.communicator, job_.MembershipOf(*group.front()->member).rank});
      if (pairing.kind == SequenceKey::kSends && peers != peers_in_dispute_.end())
        parties.back().peers_in_dispute = peers->second.size();
    }
    std::ranges::stable_sort(parties, std::greater<>(),
                             [](const Party& party) { return party.ranks.size(); });
    if (at.splits) {
      verdict.culprits = RanksWithWrongSplits(*at.splits);
      if (verdict.culprits.empty()) {
        verdict.reasons = {"Nothing shows whether a sender or a receiver is wrong."};
      } else {
        verdict.confidence = Confidence::kLikely;
        verdict.tie_breaker = "splits";
      }
    } else if (parties.size() > 1) {
      AssignCulprits(pairing, parties, at.index, verdict);
    }

    std::vector<Side>& sides = verdict.first_divergence->sides;
    for (const Party& party : parties) {
      Side& side = sides.emplace_back(Side{party.ranks, party.call});
      side.diverged = std::ranges::binary_search(verdict.culprits, side.ranks.front());
      const auto earlier = at.last_index || at.index == 1
                               ? std::nullopt
                               : EarlierCallsFromSite(job_, *party.participant, at.index);
      if (earlier)
        side.note = *earlier == 0 ? "first call ever from here"
                                  : Counted(*earlier, "call") + " from here before";
    }
    std::ranges::sort(
        sides, {}, [](const Side& side) { return std::pair(!side.diverged, side.ranks.front()); });
    MarkDifferingTensors(sides);
    std::vector<int> absent;
    for (const Participant& participant : pairing.participants) {
      if (participant.issued.Lacks(at.index)) absent.push_back(participant.member->rank);
    }
    if (!at.last_index && parties.size() == 2)
      ExplainSwap(job_, *parties[0].participant, *parties[1].participant, at.index, verdict);
    std::ranges::move(AbsentSides(job_, Ascending(std::move(absent)), false),
                      std::back_inserter(sides));
    if (at.last_index) {
      verdict.confidence = std::max(verdict.confidence, Confidence::kLikely);
      verdict.reasons.emplace_back(
          "These calls are not periodic, so only hashes of them were kept, which give a range. A "
          "larger NCCLSPY_SEGMENT_SIZE narrows it.");
    }
    return verdict;
  }

  const Facts& facts_;
  const Job& job_;
  Notes& notes_;
  size_t disputes_;
  std::map<std::pair<int, int>, std::set<int>> peers_in_dispute_;  // By communicator and its rank.
};

// The ranks that are ahead ran out of calls early, and went on to shut down or into a deadlock.
bool CountsBearOut(const Facts& facts, const Shift& shift) {
  const uint64_t issued = shift.ahead.front()->issued.at_least;
  const bool has_cycle = !facts.cycles.known.empty() || !facts.cycles.possible.empty();
  return std::ranges::all_of(
             shift.behind, [&](const Participant* p) { return p->issued.Includes(issued + 1); }) &&
         std::ranges::all_of(shift.ahead, [&](const Participant* p) {
           return p->issued.at_least == issued &&
                  (has_cycle || EndedCleanly(facts.job.ProcessOf(*p->member)) ||
                   facts.context.activities[p->member->process].in_teardown != nullptr);
         });
}

// A divergence is dated by the clocks of the ranks that took part. If only hashes show it, it is
// older than any that records show.
Candidate& AddDivergence(const Facts& facts, Verdict verdict, const std::vector<Wait>& waits,
                         Proposals& proposals) {
  Candidate& candidate = proposals.Add(Rule::kDivergence, std::move(verdict));
  candidate.verdict.waits = waits;
  for (const Side& side : candidate.verdict.first_divergence->sides) {
    candidate.accounts_for.insert(candidate.accounts_for.end(), side.ranks.begin(),
                                  side.ranks.end());
    if (!side.call || side.call->call.entered == 0) continue;
    const Nanos last_call =
        facts.replayed.ActivityOf(RankIndexOf(facts.job, side.ranks.front())).last_call;
    candidate.age = std::max(candidate.age, last_call - side.call->call.entered);
  }
  candidate.accounts_for = Ascending(std::move(candidate.accounts_for));
  if (candidate.verdict.first_divergence->last_index)
    candidate.age = std::numeric_limits<Nanos>::max();
  return candidate;
}

}  // namespace

// Arguments that differ, and call sites that are shifted against each other.
void ProposeDivergences(const Facts& facts, Proposals& proposals) {
  std::map<int, Mismatch> unexplained;  // By pairing.
  for (const Mismatch& mismatch : facts.comparison.mismatches)
    unexplained[mismatch.pairing] = mismatch;
  const std::vector<Shift> shifts = FindShifts(facts.job, facts.replayed.pairings, proposals.notes);
  if (unexplained.empty() && shifts.empty()) return;
  std::vector<int> mismatched;
  for (int rank_index = 0; rank_index < std::ssize(facts.job.ranks); ++rank_index) {
    if (facts.replayed.StateOf(rank_index) == StopPoint::kMismatched)
      mismatched.push_back(rank_index);
  }
  const std::vector<Wait> waits = facts.replayed.WaitsLeadingTo(mismatched);
  const DivergenceJudge judge(facts, shifts, proposals.notes);

  for (const Shift& shift : shifts) {
    const auto mismatch = unexplained.find(shift.pairing);
    const bool disagrees = mismatch != unexplained.end();
    if (disagrees ? mismatch->second.last_index.value_or(mismatch->second.index) <= shift.index
                  : shift.has_innocent_reading && !CountsBearOut(facts, shift))
      continue;
    Candidate& candidate = AddDivergence(facts, judge.OfShift(shift), waits, proposals);
    if (disagrees) {
      unexplained.erase(mismatch);
      continue;
    }
    candidate.needs = Needs::kHang;
    if (shift.has_innocent_reading) continue;
    candidate.otherwise = {
        Code::kCallsShifted, Severity::kWarning,
        candidate.verdict.summary + " Every call since has been paired with the wrong one.",
        candidate.verdict.culprits};
  }
  for (const auto& [pairing, mismatch] : unexplained)
    AddDivergence(facts, judge.OfMismatch(mismatch), waits, proposals);
}

}  // namespace ncclspy
