#include "collector/analysis/blame/sides.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "collector/analysis/blame/habits.h"
#include "collector/analysis/blame/same_role.h"
#include "collector/analysis/blame/schedules.h"
#include "collector/analysis/blame/transitions.h"
#include "collector/analysis/match/comparison.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

struct Contender {
  Side side;
  std::optional<bool> kept_pattern;
  std::optional<uint64_t> earlier_calls;
  Suspect suspect;
  const Participant* participant = nullptr;
};

Contender ContenderOf(const Job& job, const CallGroup& call_group, uint64_t index) {
  const Participant& first = *call_group.front();
  Contender contender{.kept_pattern = KeptPattern(job, *first.member, first.key, index),
                      .earlier_calls = EarlierCallsFromSite(job, *first.member, first.key, index)};
  contender.suspect = {first.member->rank, first.member->process,
                       FindRecord(job, *first.member, first.key, index)};
  contender.participant = &first;
  Side& side = contender.side;
  for (const Participant* participant : call_group) side.ranks.push_back(participant->member->rank);
  side.ranks = Ascending(std::move(side.ranks));
  side.call = CallAt(job, *first.member, first.key, index).value_or(CallView{});
  if (contender.earlier_calls && index > 1) {
    side.note = *contender.earlier_calls == 0
                    ? "first call ever from here"
                    : Counted(*contender.earlier_calls, "call") + " from here before";
  }
  return contender;
}

template <typename Predicate>
Contender* OnlyOne(const std::vector<Contender*>& contenders, Predicate holds) {
  const auto test = [&](const Contender* c) { return holds(*c); };
  return std::ranges::count_if(contenders, test) == 1 ? *std::ranges::find_if(contenders, test)
                                                      : nullptr;
}

// Of equally large sides, the one that did what the job had been doing.
Contender* MostUsual(const std::vector<Contender*>& tied, std::string& why) {
  const auto all = [&](auto known) {
    return std::ranges::all_of(tied, [&](const Contender* c) { return known(*c); });
  };
  Contender* by_site = all([](const Contender& c) { return c.earlier_calls.has_value(); })
                           ? OnlyOne(tied, [](const Contender& c) { return *c.earlier_calls > 0; })
                           : nullptr;
  if (by_site != nullptr && *by_site->earlier_calls < 2) by_site = nullptr;
  Contender* by_pattern = OnlyOne(tied, [](const Contender& c) { return c.kept_pattern == true; });
  if (by_pattern != nullptr && all([](const Contender& c) { return c.kept_pattern.has_value(); })) {
    why = RanksThat(by_pattern->side.ranks, "kept", "kept") +
          " to the pattern that the job had followed.";
    return by_pattern;
  }
  if (by_site != nullptr)
    why = "Only " + FormatRanks(by_site->side.ranks) + " called from a familiar line.";
  return by_site;
}

// Of two sides, the one whose occasional call had come due.
Contender* OnSchedule(const Job& job, const std::vector<Contender*>& tied, uint64_t index,
                      std::string& why) {
  if (tied.size() != 2) return nullptr;
  const auto rival = [&](const Contender& c) { return tied[&c == tied[0] ? 1 : 0]; };
  const auto earliness = [&](const Contender& c) {
    const StackRef& other = rival(c)->side.call->stack;
    return other ? Earliness(job, *c.participant->member, c.participant->key, index, other->site)
                 : std::nullopt;
  };
  const std::optional<int> missed = MissedDueCall(job, tied[0]->suspect, tied[1]->suspect);
  Contender* due = missed ? tied[*missed == tied[0]->suspect.rank ? 1 : 0]
                          : OnlyOne(tied, [&](const Contender& c) { return earliness(c) == 0; });
  if (due == nullptr)
    due = OnlyOne(tied, [&](const Contender& c) { return earliness(*rival(c)) == 1; });
  if (due != nullptr)
    why = absl::StrCat("The call", AtSite(due->side.call),
                       " comes round at fixed intervals, and it was due.");
  return due;
}

// The only side that did not change the arguments of a line where they had never varied.
Contender* WithUsualArguments(const Job& job, const std::vector<Contender*>& tied, uint64_t index,
                              std::string& why) {
  Contender* unchanged = OnlyOne(tied, [&](const Contender& c) {
    return HasUsualArguments(job, *c.participant->member, c.participant->key, index) != false;
  });
  if (unchanged != nullptr)
    why = "Only " + FormatRanks(unchanged->side.ranks) +
          " kept the arguments that this line has always had.";
  return unchanged;
}

// Trails show where ranks went, so they say nothing where only the arguments differ.
bool TookDifferentWays(const Job& job, const std::vector<Contender*>& tied) {
  if (tied.size() != 2 || tied[0]->suspect.call == nullptr || tied[1]->suspect.call == nullptr)
    return false;
  const auto way = [&](const Contender* c) {
    return std::pair(SiteOf(job.processes[c->suspect.process], c->suspect.call),
                     c->suspect.call->op);
  };
  return way(tied[0]) != way(tied[1]);
}

// Of two lone ranks, the one that did not take a turn that no rank had taken.
Contender* OnBeatenPath(const Job& job, const std::vector<Contender*>& tied, std::string& why) {
  std::vector<int> strayed = TookUnheardOfTurn(job, {tied[0]->suspect, tied[1]->suspect}, kNearby);
  if (strayed.empty() && IsSendOrRecv(tied[0]->suspect.call->op))
    strayed = TookUnheardOfTurn(job, {tied[0]->suspect, tied[1]->suspect}, kFarBack);
  if (strayed.empty()) return nullptr;
  why = RanksThat(strayed, "made", "made") + " calls in an order that no rank had used.";
  return tied[strayed.front() == tied[0]->suspect.rank ? 1 : 0];
}

// Of two lone ranks, the one that did not part from the ranks in its role.
Contender* WithItsTwins(const Job& job, const std::vector<Contender*>& tied, std::string& why) {
  const std::vector<Company> companies =
      CompareWithSameRole(job, {tied[0]->suspect, tied[1]->suspect});
  if (std::ranges::count(companies, Company::kParted) != 1) return nullptr;
  const int parted = companies[0] == Company::kParted ? 0 : 1;
  why = RanksThat(tied[parted]->side.ranks, "left", "left") +
        " the order that ranks in the same role kept.";
  return tied[1 - parted];
}

void Blame(const Job& job, std::vector<Contender>& contenders, size_t voters, Effort effort,
           Candidate& cause) {
  const auto size = [](const Contender& c) { return c.side.ranks.size(); };
  const size_t most = size(*std::ranges::max_element(contenders, {}, size));
  std::vector<Contender*> largest;
  for (Contender& contender : contenders) {
    if (size(contender) == most) largest.push_back(&contender);
  }
  std::string why;
  const Contender* usual = largest.size() == 1 ? largest.front() : nullptr;
  const bool asks_trails = usual == nullptr && most == 1 && effort == Effort::kWithTrails &&
                           TookDifferentWays(job, largest);
  if (asks_trails) usual = WithItsTwins(job, largest, why);
  if (usual == nullptr) usual = OnSchedule(job, largest, cause.first_divergence->index, why);
  if (usual == nullptr)
    usual = WithUsualArguments(job, largest, cause.first_divergence->index, why);
  if (usual == nullptr) usual = MostUsual(largest, why);
  if (usual == nullptr && asks_trails) usual = OnBeatenPath(job, largest, why);
  if (usual == nullptr) {
    cause.confidence = Confidence::kUnknown;
    cause.reasons.emplace_back("Nothing shows which side is the intended one.");
    return;
  }
  bool majority_did_something_new = false;
  for (Contender& contender : contenders) {
    if (&contender == usual) continue;
    contender.side.diverged = true;
    cause.culprits.insert(cause.culprits.end(), contender.side.ranks.begin(),
                          contender.side.ranks.end());
    majority_did_something_new |= contender.kept_pattern == true && usual->kept_pattern == false;
  }
  cause.culprits = Ascending(std::move(cause.culprits));
  if (majority_did_something_new) {
    why = absl::StrCat("It was the majority that did something new here, and ",
                       FormatRanks(cause.culprits), " did not follow.");
  }
  if (!why.empty()) cause.reasons.push_back(why);
  cause.confidence = why.empty() && 2 * most > voters ? Confidence::kCertain : Confidence::kLikely;
}

// The ranks that have not reached `index`, and are still running towards it.
std::vector<int> RanksOnTheirWay(const Context& context, const Pairing& pairing, uint64_t index) {
  std::vector<int> ranks;
  for (const Participant& participant : pairing.participants) {
    const int p = participant.member->process;
    if (participant.issued < index && !context.IsOver(p) && !context.HasStopped(p))
      ranks.push_back(participant.member->rank);
  }
  return Ascending(std::move(ranks));
}

// By how many ranks the largest group outnumbers the next.
size_t LeadOfLargest(const std::vector<CallGroup>& call_groups) {
  std::vector<size_t> sizes = {0};
  for (const CallGroup& call_group : call_groups) sizes.push_back(call_group.size());
  std::ranges::sort(sizes, std::greater<>());
  return sizes[0] - sizes[1];
}

}  // namespace

std::vector<CallGroup> GroupByArguments(const Job& job, const Pairing& pairing, uint64_t index) {
  std::map<std::tuple<Op, uint64_t, DataType, Reduction, int>, std::pair<Call, CallGroup>> equal;
  for (const Participant& participant : pairing.participants) {
    if (const auto view = CallAt(job, *participant.member, participant.key, index)) {
      const Call& call = view->call;
      auto& [example, call_group] =
          equal[{call.op, call.count, call.dtype, call.reduction, call.peer}];
      example = call;
      call_group.push_back(&participant);
    }
  }
  // A call with unknown arguments joins a group only when it fits no other.
  std::vector<std::pair<Call, CallGroup>> groups;
  groups.reserve(equal.size());
  for (auto& [key, group] : equal) groups.push_back(std::move(group));
  std::ranges::stable_sort(groups, {}, [](const auto& group) {
    const Call& call = group.first;
    return (call.op == Op::kUnknown || call.op == Op::kCoalesced) * 4 +
           (call.count == kUnknownCount) * 2 + (call.dtype == DataType::kUnknown);
  });
  std::vector<Call> examples;
  std::vector<CallGroup> call_groups;
  for (auto& [call, call_group] : groups) {
    const auto fits = [&, &c = call](const Call& example) { return Agree(example, c); };
    const auto fitting = std::ranges::count_if(examples, fits);
    if (fitting == 0) {
      examples.push_back(call);
      call_groups.push_back(std::move(call_group));
    } else if (fitting == 1) {
      CallGroup& joined = call_groups[std::ranges::find_if(examples, fits) - examples.begin()];
      joined.insert(joined.end(), call_group.begin(), call_group.end());
    }
  }
  return call_groups;
}

Candidate JudgeGroups(const Context& context, const Pairing& pairing, uint64_t index,
                      const std::vector<CallGroup>& call_groups, Effort effort) {
  const Job& job = context.job;
  Candidate cause{.kind = Kind::kMismatch, .first_divergence = PositionOn(job, pairing, index)};
  std::vector<Contender> contenders;
  contenders.reserve(call_groups.size());
  for (const CallGroup& call_group : call_groups)
    contenders.push_back(ContenderOf(job, call_group, index));
  if (contenders.empty()) return cause;
  const int size =
      pairing.kind == SequenceKey::kSends ? 2 : job.communicators[pairing.communicator].size;
  const std::vector<int> coming = RanksOnTheirWay(context, pairing, index);
  if (coming.empty() || LeadOfLargest(call_groups) > coming.size()) {
    Blame(job, contenders, std::max<size_t>(size, pairing.participants.size()), effort, cause);
  } else {
    cause.confidence = Confidence::kUnknown;
    cause.reasons.push_back(RanksThat(coming, "has", "have") +
                            " not got there yet, and may show which side is the intended one.");
  }

  std::vector<Side>& sides = cause.first_divergence->sides;
  for (Contender& contender : contenders) sides.push_back(std::move(contender.side));
  std::ranges::sort(sides, {},
                    [](const Side& side) { return std::pair(!side.diverged, side.ranks.front()); });
  std::vector<int> absent;
  for (const Participant& participant : pairing.participants) {
    if (participant.issued < index && !participant.is_minimum)
      absent.push_back(participant.member->rank);
  }
  for (Side& side : AbsentSides(job, Ascending(std::move(absent)), false))
    sides.push_back(std::move(side));
  return cause;
}

Divergence PositionOn(const Job& job, const Pairing& pairing, uint64_t index) {
  const bool is_counted = pairing.kind == SequenceKey::kCollectives ||
                          (pairing.kind == SequenceKey::kSends && !pairing.is_uncounted);
  Divergence divergence{.communicator = pairing.communicator, .index = is_counted ? index : 0};
  if (pairing.kind == SequenceKey::kSends) {
    const Communicator& communicator = job.communicators[pairing.communicator];
    const int sender = GlobalRank(job, communicator, pairing.sender);
    const int receiver = GlobalRank(job, communicator, pairing.receiver);
    if (sender >= 0 && receiver >= 0)
      std::tie(divergence.sender, divergence.receiver) = std::pair(sender, receiver);
  }
  return divergence;
}

std::string DescribePosition(const Job& job, const Pairing& pairing, uint64_t index) {
  const std::string where = Mention(job.communicators[pairing.communicator]);
  if (pairing.kind == SequenceKey::kCreation) return "the creation of " + where;
  if (pairing.kind == SequenceKey::kSplits) return absl::StrCat("split #", index, " of ", where);
  if (pairing.kind == SequenceKey::kCollectives)
    return absl::StrCat("collective #", index, " of ", where);
  const Divergence pair = PositionOn(job, pairing, index);
  const std::string transfer = pair.index != 0 ? absl::StrCat("transfer #", index) : "a transfer";
  if (!pair.sender) return absl::StrCat(transfer, " on ", where);
  return absl::StrCat(transfer, " from rank ", *pair.sender, " to rank ", *pair.receiver, " on ",
                      where);
}

std::vector<Side> AbsentSides(const Job& job, const std::vector<int>& ranks, bool diverged) {
  std::vector<Side> sides;
  std::map<std::pair<Op, uint64_t>, size_t> side_of_call;
  for (const int rank : ranks) {
    std::optional<CallView> last = LastCallOf(job, rank);
    const std::pair key(last ? last->call.op : Op::kUnknown,
                        last && last->stack ? last->stack->site : 0);
    const auto [at, is_new] = side_of_call.try_emplace(key, sides.size());
    if (is_new) sides.push_back({.last_call = std::move(last), .diverged = diverged});
    sides[at->second].ranks.push_back(rank);
  }
  return sides;
}

}  // namespace ncclspy
