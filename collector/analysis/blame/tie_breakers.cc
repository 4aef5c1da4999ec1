#include "collector/analysis/blame/tie_breakers.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "collector/analysis/activity/exceptions.h"
#include "collector/analysis/blame/cycle_votes.h"
#include "collector/analysis/blame/habits.h"
#include "collector/analysis/blame/same_role.h"
#include "collector/analysis/blame/schedules.h"
#include "collector/analysis/blame/stage_counts.h"
#include "collector/analysis/blame/transitions.h"
#include "collector/analysis/wait_graph/cycles.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

using Ruling = std::optional<Blame>;

// Outvoted ranks are not tested, so a sentence about the only party must leave them out.
std::string OnlyAmongParties(const Dispute& dispute) {
  if (dispute.outvoted.empty()) return "Only ";
  std::vector<int> tested;
  for (const Party& party : dispute.parties)
    tested.insert(tested.end(), party.ranks.begin(), party.ranks.end());
  return absl::StrCat("Of ", FormatRanks(Ascending(std::move(tested))), ", only ");
}

// Blames the others, if exactly one party passes the test. Not for a cycle, whose parties leave out
// the ranks that wait beside it.
Ruling AllButTheOnly(const Dispute& dispute, const char* deed, auto test) {
  Blame blame;
  size_t passed = 0;
  for (const Party& party : dispute.parties) {
    if (!test(party)) {
      blame.ranks.insert(blame.ranks.end(), party.ranks.begin(), party.ranks.end());
    } else if (++passed == 1) {
      blame.reason =
          absl::StrCat(OnlyAmongParties(dispute), FormatRanks(party.ranks), " ", deed, ".");
    }
  }
  return passed == 1 && dispute.parties.size() > 1 ? Ruling(blame) : std::nullopt;
}

Ruling Accuse(std::vector<int> ranks, const char* deed) {
  if (ranks.empty()) return std::nullopt;
  std::string reason = RanksThat(ranks, deed) + ".";
  return Blame{std::move(ranks), std::move(reason)};
}

// The parties as single ranks whose recent calls can be compared, or none. That says nothing
// where two ranks took one way with different arguments.
std::vector<Suspect> SuspectsOf(const Dispute& dispute) {
  constexpr size_t kMostSuspects = 2048;
  std::vector<Suspect> suspects;
  for (const Party& party : dispute.parties) {
    if (party.ranks.size() != 1 || party.suspect.call == nullptr) return {};
    suspects.push_back(party.suspect);
  }
  const auto way = [&](const Suspect& suspect) {
    const uint64_t site = SiteOf(dispute.replayed.job().processes[suspect.process], suspect.call);
    const bool is_told_by_line = site != 0 && IsCollective(suspect.call->op);
    return std::pair(site, is_told_by_line ? Op::kUnknown : suspect.call->op);
  };
  // A send and its receive always differ in line. Sizes that differ suggest a wrong turn only where
  // the lines' sizes had been steady.
  const auto is_steady = [&](const Party& party) {
    return !IsSendOrRecv(party.call->call.op) ||
           HasUsualArguments(dispute.replayed.job(), *party.participant, dispute.index).has_value();
  };
  const bool differ =
      dispute.cycle != nullptr || (suspects.size() == 2 && way(suspects[0]) != way(suspects[1]) &&
                                   std::ranges::all_of(dispute.parties, is_steady));
  if (!differ) return {};
  if (dispute.disputes_in_job <= kMostDisputes && suspects.size() <= kMostSuspects) return suspects;
  dispute.notes.gaps.push_back(absl::StrCat(
      "Who left the usual order was not examined in full: there are more than ",
      suspects.size() > kMostSuspects ? absl::StrCat(kMostSuspects, " ranks in one deadlock.")
                                      : absl::StrCat(kMostDisputes, " mismatches or deadlocks.")));
  return {};
}

// Ranks that made their call in an exception's handler left the path, however many they are.
Ruling Raised(const Dispute& dispute) {
  const Job& job = dispute.replayed.job();
  Blame blame{.overrules_vote = true};
  size_t others = 0;
  for (const auto* parties : {&dispute.parties, &dispute.outvoted}) {
    for (const Party& party : *parties) {
      const Call* call = party.call ? &party.call->call : party.suspect.call;
      if (ExceptionBehind(job.processes[party.suspect.process], *call) != nullptr) {
        blame.ranks.insert(blame.ranks.end(), party.ranks.begin(), party.ranks.end());
      } else {
        others = std::max(others, party.ranks.size());
      }
    }
  }
  if (blame.ranks.empty() || others == 0) return std::nullopt;
  blame.ranks = Ascending(std::move(blame.ranks));
  blame.reason = RanksThat(blame.ranks, "made that call while handling the exception.");
  blame.is_corroborated = dispute.cycle == nullptr && 2 * others > job.ranks.size();
  return blame;
}

Ruling Majority(const Dispute& dispute) {
  return dispute.cycle == nullptr && dispute.parties.size() == 1 ? Ruling(Blame{}) : std::nullopt;
}

// Rank 2 differs from ranks 0, 1 and 3, and each of them only from rank 2.
Ruling CommonPeer(const Dispute& dispute) {
  if (dispute.parties.size() != 2) return std::nullopt;
  const auto [few, many] = std::minmax_element(
      dispute.parties.begin(), dispute.parties.end(),
      [](const Party& a, const Party& b) { return a.peers_in_dispute < b.peers_in_dispute; });
  if (few->peers_in_dispute == 0 || many->peers_in_dispute < 2 * few->peers_in_dispute)
    return std::nullopt;
  // A server is in every pair also when all of its workers change together.
  const Job& job = dispute.replayed.job();
  if (HasUsualArguments(job, *many->participant, dispute.index) == true &&
      HasUsualArguments(job, *few->participant, dispute.index) == false)
    return std::nullopt;
  const Membership& witness = job.MembershipOf(*few->participant->member);
  const bool agrees_with_others =
      std::ranges::count_if(witness.peers, [&](const PeerTraffic& traffic) {
        return traffic.peer != witness.rank;
      }) > 1;
  return Blame{.ranks = many->ranks,
               .reason = absl::StrCat("The transfers of ", FormatRanks(many->ranks),
                                      " differ from those of ", many->peers_in_dispute,
                                      " peers, and those of ", FormatRanks(few->ranks), " from ",
                                      few->peers_in_dispute == 1 ? "no other's" : "far fewer", "."),
               .is_corroborated =
                   agrees_with_others && few->peers_in_dispute == 1 && many->peers_in_dispute >= 3};
}

Ruling SameRole(const Dispute& dispute) {
  const std::vector<Suspect> suspects = SuspectsOf(dispute);
  if (suspects.empty()) return std::nullopt;
  const std::vector<Company> companies = CompareWithSameRole(dispute.replayed.job(), suspects);
  if (std::ranges::count(companies, Company::kParted) != 1) return std::nullopt;
  return Accuse({suspects[std::ranges::find(companies, Company::kParted) - companies.begin()].rank},
                "left the order that ranks in the same role kept");
}

Ruling DueCall(const Dispute& dispute) {
  if (dispute.parties.size() != 2) return std::nullopt;
  const Job& job = dispute.replayed.job();
  const Party& first = dispute.parties[0];
  const Party& second = dispute.parties[1];
  if (const auto missed = MissedDueCall(job, first.suspect, second.suspect))
    return Accuse((first.suspect.rank == *missed ? first : second).ranks,
                  "left out a call that comes round at fixed intervals");
  if (dispute.cycle != nullptr) return std::nullopt;
  const auto rival = [&](const Party& party) -> const Party& {
    return &party == &first ? second : first;
  };
  const auto earliness = [&](const Party& party) {
    const StackRef& other = rival(party).call->stack;
    return other ? Earliness(job, *party.participant, dispute.index, other->site) : std::nullopt;
  };
  constexpr const char* kDeed = "made the call that comes round at fixed intervals when it was due";
  const Ruling due =
      AllButTheOnly(dispute, kDeed, [&](const Party& party) { return earliness(party) == 0; });
  return due ? due
             : AllButTheOnly(dispute, "did not make a periodic call one step early",
                             [&](const Party& party) { return earliness(rival(party)) == 1; });
}

Ruling UsualArguments(const Dispute& dispute) {
  if (dispute.cycle != nullptr) return std::nullopt;
  const Job& job = dispute.replayed.job();
  // A line that has never run has no arguments to keep, and is the more suspect for it.
  const auto is_at_new_line = [&](const Party& party) {
    return EarlierCallsFromSite(job, *party.participant, dispute.index) == 0;
  };
  if (std::ranges::any_of(dispute.parties, is_at_new_line)) return std::nullopt;
  return AllButTheOnly(dispute, "kept the arguments that this line has always had",
                       [&](const Party& party) {
                         return HasUsualArguments(job, *party.participant, dispute.index) != false;
                       });
}

Ruling UsualPattern(const Dispute& dispute) {
  const auto kept = [&](const Party& party) {
    return KeptPattern(dispute.replayed.job(), *party.participant, dispute.index);
  };
  if (dispute.cycle != nullptr ||
      !std::ranges::all_of(dispute.parties, [&](const Party& p) { return kept(p).has_value(); }))
    return std::nullopt;
  return AllButTheOnly(dispute, "kept to the pattern that the job had followed",
                       [&](const Party& p) { return kept(p) == true; });
}

Ruling NewOrderWithin(const Dispute& dispute, size_t reach) {
  const Job& job = dispute.replayed.job();
  // Where both call from a new line, both orders are new.
  const auto is_at_new_line = [&](const Party& party) {
    return IsCollective(party.call->call.op) &&
           EarlierCallsFromSite(job, *party.participant, dispute.index) == 0;
  };
  if (dispute.cycle == nullptr && std::ranges::all_of(dispute.parties, is_at_new_line))
    return std::nullopt;
  const std::vector<Suspect> suspects = SuspectsOf(dispute);
  const std::vector<int> ranks = TookNewTransition(job, suspects, reach);
  if (ranks.empty()) return std::nullopt;
  // A rank in the same role that went the same way is a precedent too.
  const auto position =
      std::ranges::find(suspects, ranks.front(), &Suspect::rank) - suspects.begin();
  if (dispute.cycle != nullptr && CompareWithSameRole(job, suspects)[position] == Company::kKept)
    return std::nullopt;
  return Accuse(ranks, "made calls in an order that no rank had used");
}

Ruling NewOrder(const Dispute& dispute) { return NewOrderWithin(dispute, kNearby); }

Ruling CycleMajority(const Dispute& dispute) {
  if (dispute.cycle == nullptr) return std::nullopt;
  return Accuse(OutnumberedSide(dispute.replayed, *dispute.cycle),
                "took another order than the rest");
}

// A send that is left out may show only many calls later.
Ruling EarlierNewOrder(const Dispute& dispute) {
  const bool may_be_old =
      dispute.cycle != nullptr || IsSendOrRecv(dispute.parties[0].call->call.op);
  return may_be_old ? NewOrderWithin(dispute, kFarBack) : std::nullopt;
}

// Stages that were set up differently hang in their first step, where every order is new.
Ruling StageCount(const Dispute& dispute) {
  const Job& job = dispute.replayed.job();
  std::vector<int> stages;
  for (const Party& party : dispute.parties) {
    if (dispute.cycle == nullptr) break;
    const Stack* stack = job.processes[party.suspect.process].StackOf(*party.suspect.call);
    // In a schedule of the user's own, a skipped transfer would give the same counts.
    if (stack != nullptr && IsPipelineTransfer(*stack)) stages.push_back(party.suspect.rank);
  }
  return Accuse(StagesWithOtherCount(dispute.replayed, stages),
                "passed on or awaited another number of microbatches than the other stages");
}

// A log shows an exception without a rank. The side that is in a barrier is in its handler.
Ruling BarrierAfterError(const Dispute& dispute) {
  const Event* exception = FirstCaughtException(dispute.replayed.job().events);
  if (dispute.cycle != nullptr || dispute.parties.size() != 2 || exception == nullptr ||
      !exception->ranks.empty())
    return std::nullopt;
  Ruling ruling = AllButTheOnly(dispute, "", [](const Party& party) {
    return party.call->call.op != Op::kAllReduce || party.call->call.count != 1;
  });
  if (ruling) {
    ruling->reason =
        absl::StrCat("A one-element AllReduce is how PyTorch runs a barrier, so ",
                     FormatRanks(ruling->ranks), " probably left the loop through the exception.");
  }
  return ruling;
}

struct TieBreaker {
  std::string_view name;
  Ruling (*decide)(const Dispute&);
};

// The best evidence first. `scripts/bench accuracy --tie-breakers` measures what each is worth.
constexpr TieBreaker kTieBreakers[] = {
    {"exception", Raised},
    {"majority", Majority},
    {kCommonPeer, CommonPeer},
    {kStageCount, StageCount},
    {"same_role", SameRole},
    {"due_call", DueCall},
    {"usual_arguments", UsualArguments},
    {"usual_pattern", UsualPattern},
    {"new_order", NewOrder},
    {"cycle_majority", CycleMajority},
    {"earlier_new_order", EarlierNewOrder},
    {"barrier_after_error", BarrierAfterError},
};

}  // namespace

std::optional<Blame> AssignBlame(const Dispute& dispute) {
  for (const auto& [name, decide] : kTieBreakers) {
    if (name == dispute.replayed.context.options.without_tie_breaker) continue;
    Ruling ruling = decide(dispute);
    if (!ruling) continue;
    for (const Party& party : dispute.outvoted) {
      if (!ruling->overrules_vote)
        ruling->ranks.insert(ruling->ranks.end(), party.ranks.begin(), party.ranks.end());
    }
    ruling->ranks = Ascending(std::move(ruling->ranks));
    ruling->tie_breaker = name;
    const auto agrees = [&](const Ruling& other) { return other && other->ranks == ruling->ranks; };
    ruling->is_corroborated |= agrees(CycleMajority(dispute)) && agrees(NewOrder(dispute));
    return ruling;
  }
  return std::nullopt;
}

Dispute DisputeOverCycle(const ReplayedJob& replayed, const WaitComponent& cycle, Notes& notes) {
  std::map<int, const Call*> latest;  // By rank index.
  for (const BlockedCall::Waiter& member : WaitersIn(cycle)) {
    if (member.step.call == nullptr) continue;
    const Call*& call = latest[member.rank_index];
    const CallList& calls = replayed.ProcessOfIndex(member.rank_index).calls;
    if (call == nullptr || calls.IteratorTo(*call) < calls.IteratorTo(*member.step.call))
      call = member.step.call;
  }
  Dispute dispute{.replayed = replayed,
                  .notes = notes,
                  .cycle = &cycle,
                  .disputes_in_job = replayed.graph.deadlocks.size()};
  for (const auto& [rank_index, call] : latest) {
    const Rank& rank = replayed.job().ranks[rank_index];
    dispute.parties.push_back({{rank.rank}, {rank.rank, rank.process, call}});
  }
  return dispute;
}

std::vector<std::string_view> TieBreakerNames() {
  std::vector<std::string_view> names;
  for (const TieBreaker& tie_breaker : kTieBreakers) names.push_back(tie_breaker.name);
  return names;
}

}  // namespace ncclspy
