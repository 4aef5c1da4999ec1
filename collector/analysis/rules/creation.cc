#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "collector/analysis/match/joiners.h"
#include "collector/analysis/rules/configuration.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

Verdict InitVerdict(Code code, std::vector<int> culprits, std::string summary) {
  const Confidence confidence = culprits.empty() ? Confidence::kLikely : Confidence::kCertain;
  return {.kind = Kind::kInit,
          .culprits = std::move(culprits),
          .confidence = confidence,
          .code = code,
          .summary = std::move(summary)};
}

std::optional<Verdict> ConflictIn(const Job& job, const Communicator& communicator,
                                  bool has_failed) {
  RanksByValue sizes, ranks, gpus, versions;
  for (const Member& member : communicator.members) {
    const Membership& m = job.MembershipOf(member);
    const Process& process = job.ProcessOf(member);
    if (m.size > 0) sizes[Counted(m.size, "rank")].push_back(member.rank);
    if (m.rank >= 0) ranks[absl::StrCat(m.rank)].push_back(member.rank);
    // NCCL refuses a shared GPU only once all have joined, so sharing never explains a wait.
    if (!m.gpu.uuid.empty() && has_failed)
      gpus[absl::StrCat(m.gpu.uuid, " of ", HostForNccl(process))].push_back(member.rank);
    if (process.nccl_version > 0 && communicator.backend == Backend::kNccl)
      versions[VersionText(process.nccl_version)].push_back(member.rank);
  }
  const std::string where = absl::StrCat("communicator \"", communicator.name, "\"");
  if (sizes.size() > 1) {
    return InitVerdict(
        Code::kWorldSizeMismatch, Outvoted(sizes),
        absl::StrCat("Ranks disagree on the size of ", where, ": ", ListValues(sizes), "."));
  }
  for (const auto& [rank, holders] : ranks) {
    if (holders.size() < 2) continue;
    // If global ranks 0 and 1 both join the world as its rank 0, rank 1 is the one in the wrong.
    std::vector<int> culprits = Ascending(holders);
    const bool one_is_right =
        !job.ranks_are_assigned && communicator.size == std::ssize(job.ranks) &&
        std::erase_if(culprits,
                      [&, &claimed = rank](int r) { return absl::StrCat(r) == claimed; }) > 0;
    return InitVerdict(Code::kDuplicateRank, one_is_right ? culprits : std::vector<int>{},
                       absl::StrCat(RanksThat(Ascending(holders), "", "all joined "), where,
                                    " as its rank ", rank, "."));
  }
  for (const auto& [gpu, users] : gpus) {
    if (users.size() < 2) continue;
    Verdict verdict = InitVerdict(Code::kDuplicateGpu, {},
                                  absl::StrCat(RanksThat(Ascending(users), "uses", "share"),
                                               " one GPU in ", where, ", which NCCL refuses."));
    verdict.reasons = {absl::StrCat("The GPU is ", gpu, ".")};
    return verdict;
  }
  if (versions.size() > 1) {
    Verdict verdict =
        InitVerdict(Code::kNcclVersionMismatch, Outvoted(versions),
                    absl::StrCat("Creating ", where,
                                 " has not finished, and its ranks run different versions: ",
                                 ListValues(versions), "."));
    verdict.confidence = Confidence::kLikely;
    return verdict;
  }
  return std::nullopt;
}

bool HasFailedMember(const Job& job, const Communicator& communicator) {
  return std::ranges::any_of(communicator.members, [&](const Member& member) {
    return job.MembershipOf(member).state == CommState::kFailed;
  });
}

bool HaveStopped(const Context& context, const Communicator& communicator) {
  return std::ranges::all_of(communicator.members,
                             [&](const Member& m) { return context.HasStopped(m.process); });
}

// A job that went on to other calls has dealt with the failure, perhaps by trying again.
bool WasGivenUp(const Context& context, const Communicator& communicator) {
  return std::ranges::all_of(communicator.members, [&](const Member& member) {
    const Membership& m = context.job.MembershipOf(member);
    return m.state != CommState::kCreating &&
           m.ended < context.activities[member.process].last_call;
  });
}

Verdict VerdictOfUnfinished(const Context& context, int c, bool failed) {
  const Job& job = context.job;
  const Communicator& communicator = job.communicators[c];
  const Member& first = communicator.members.front();
  const Side joined{RanksOf(communicator), CallAt(job, first, {SequenceKey::kCreation}, 0)};
  const std::vector<int> absent = NotJoined(job, communicator);
  const std::vector<int> local = UnseenOnSeenHosts(job);
  const bool can_tell = !failed && !absent.empty() && std::ranges::all_of(absent, [&](int rank) {
    const Process* process = job.ProcessOfRank(rank);
    return process != nullptr ? process->memberships.empty()
                              : std::ranges::binary_search(local, rank);
  });
  Verdict verdict = InitVerdict(Code::kInitIncomplete, can_tell ? absent : std::vector<int>{}, "");
  verdict.confidence = Confidence::kLikely;
  verdict.waited = context.activities[first.process].quiet();
  verdict.first_divergence = {.communicator = c, .sides = {joined}, .kind = SequenceKey::kCreation};
  if (failed) {
    verdict.summary =
        absl::StrCat(Name(communicator.backend), " failed to create ", Describe(communicator), ".");
  } else if (can_tell) {
    verdict.summary =
        absl::StrCat(RanksThat(absent, "has", "have"), " not joined ", Describe(communicator), ".");
    verdict.reasons = {"No call of theirs was recorded on the host where they belong."};
    auto& sides = verdict.first_divergence->sides;
    sides.insert(sides.begin(), {.ranks = absent, .diverged = true});
  } else if (job.MembershipOf(first).created_by == Op::kShrink) {
    verdict.summary = RanksThat(joined.ranks, "waits", "wait") +
                      " in CommShrink, which needs every rank that it does not exclude.";
  } else if (UnseenMembers(communicator) > 0) {
    verdict.summary = absl::StrCat(
        RanksThat(joined.ranks, "waits", "wait"), " to create ", Describe(communicator), ", which ",
        absent.empty() ? Counted(UnseenMembers(communicator), "rank") : FormatRanks(absent),
        " did not join in what was seen.");
    verdict.confidence = Confidence::kUnknown;
    verdict.next_step =
        AllSeen(job)
            ? "Check that every member reaches this call, with the same unique id."
            : "Collect from every node: a rank that is missing there too has not called NCCL.";
  } else {
    verdict.summary = absl::StrCat("Every rank joined ", Describe(communicator), ", yet ",
                                   Name(communicator.backend), " has not finished creating it.");
    verdict.next_step = communicator.backend == Backend::kGloo
                            ? "Check GLOO_SOCKET_IFNAME and the firewall between the nodes."
                            : "Check NCCL_SOCKET_IFNAME and the firewall between the nodes; "
                              "NCCL_DEBUG=INFO shows how "
                              "far it got.";
  }
  return verdict;
}

// Every rank is blocked in creating a subgroup that lacks members, so each waits for another.
std::optional<Verdict> CycleOfCreations(const Context& context,
                                        const std::vector<int>& unfinished) {
  const Job& job = context.job;
  Verdict verdict{.kind = Kind::kDeadlock,
                  .confidence = Confidence::kLikely,
                  .code = Code::kInitIncomplete,
                  .next_step =
                      "Create the communicators in one order on all ranks, or all within one "
                      "ncclGroupStart and ncclGroupEnd."};
  std::vector<int> blocked;
  for (const int c : unfinished) {
    const Communicator& communicator = job.communicators[c];
    if (communicator.size >= std::ssize(job.ranks) || UnseenMembers(communicator) == 0 ||
        HasFailedMember(job, communicator))
      return std::nullopt;
    verdict.waits.push_back(
        {.waiting = RanksOf(communicator),
         .communicator = c,
         .call = CallAt(job, communicator.members.front(), {SequenceKey::kCreation}, 0),
         .in_cycle = true});
    blocked.insert(blocked.end(), verdict.waits.back().waiting.begin(),
                   verdict.waits.back().waiting.end());
  }
  blocked = Ascending(std::move(blocked));
  if (unfinished.size() < 2 || blocked.size() != job.ranks.size()) return std::nullopt;
  for (Wait& wait : verdict.waits)
    std::ranges::set_difference(blocked, wait.waiting, std::back_inserter(wait.awaited));
  verdict.summary = absl::StrCat(RanksThat(blocked, "wait"), " for each other, in the creation of ",
                                 unfinished.size(), " different communicators.");
  verdict.reasons = {
      "Each of these lacks a member, and every rank of the job is blocked in another of them."};
  verdict.waited =
      context.activities[job.communicators[unfinished.front()].members.front().process].quiet();
  return verdict;
}

// Shrinks of one parent that have not come about, with different ranks to exclude.
std::optional<Verdict> ConflictOfShrinks(const Context& context) {
  const Job& job = context.job;
  std::map<std::string, std::vector<const Communicator*>> by_parent;
  for (const Communicator& child : job.communicators) {
    const Membership& made = job.MembershipOf(child.members.front());
    if (made.created_by == Op::kShrink && IsUnfinished(job, child) && !WasGivenUp(context, child) &&
        (HasFailedMember(job, child) || HaveStopped(context, child)))
      by_parent[made.parent_id].push_back(&child);
  }
  for (const auto& [parent_id, children] : by_parent) {
    const auto parent = std::ranges::find(job.communicators, parent_id, &Communicator::id);
    if (children.size() < 2 || parent == job.communicators.end()) continue;
    RanksByValue lists;
    bool needs_another_caller = false;  // Two halves that exclude each other are no conflict.
    for (const Communicator* child : children) {
      const std::vector<int>& excluded = job.MembershipOf(child->members.front()).excluded;
      const std::vector<int> callers = RanksOf(*child);
      lists[excluded.empty() ? absl::StrCat("list ", lists.size() + 1)
                             : "excluding " + FormatRanks(excluded)] = callers;
      needs_another_caller |= std::ranges::any_of(parent->members, [&](const Member& member) {
        return !std::ranges::binary_search(excluded, job.MembershipOf(member).rank) &&
               !std::ranges::binary_search(callers, member.rank) &&
               std::ranges::any_of(children, [&](auto* other) {
                 return std::ranges::count(other->members, member.rank, &Member::rank) > 0;
               });
      });
    }
    if (!needs_another_caller) continue;
    return Verdict{.kind = Kind::kMismatch,
                   .culprits = Outvoted(lists),
                   .confidence = Confidence::kLikely,
                   .code = Code::kShrinkMismatch,
                   .summary = absl::StrCat("Ranks called CommShrink on ", Describe(*parent),
                                           " with different arguments: ", ListValues(lists), ".")};
  }
  return std::nullopt;
}

}  // namespace

// Members that contradict each other, and creations that ranks have waited in for too long.
void ProposeCreation(const Facts& facts, Proposals& proposals) {
  const Job& job = facts.job;
  std::optional<Verdict> conflict = ConflictOfShrinks(facts.context);
  std::vector<int> unfinished;
  for (int c = 0; c < std::ssize(job.communicators); ++c) {
    const Communicator& communicator = job.communicators[c];
    const bool is_unfinished = IsUnfinished(job, communicator);
    const bool failed = HasFailedMember(job, communicator);
    if ((!failed && !(is_unfinished && HaveStopped(facts.context, communicator))) ||
        WasGivenUp(facts.context, communicator) || facts.context.recovery.is_abandoned[c])
      continue;
    if (!conflict) conflict = ConflictIn(job, communicator, failed);
    const Op created_by = job.MembershipOf(communicator.members.front()).created_by;
    if (is_unfinished && (created_by == Op::kInit || (created_by == Op::kShrink && !failed)))
      unfinished.push_back(c);
  }
  if (conflict) {
    std::vector<int>& everyone =
        proposals.Add(Rule::kCreationConflict, *std::move(conflict)).accounts_for;
    for (const Rank& rank : job.ranks) everyone.push_back(rank.rank);
  }
  if (unfinished.empty()) return;
  if (auto cycle = CycleOfCreations(facts.context, unfinished))
    proposals.Add(Rule::kUnfinishedCreation, *std::move(cycle));
  else
    proposals.Add(Rule::kUnfinishedCreation,
                  VerdictOfUnfinished(facts.context, unfinished.front(),
                                      HasFailedMember(job, job.communicators[unfinished.front()])));
}

}  // namespace ncclspy
