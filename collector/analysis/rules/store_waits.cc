#include "collector/analysis/match/store_waits.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/analysis/match/joiners.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// The waits on the store that have lasted too long, or have timed out.
struct StoreWaiters {
  int pairing = 0;
  std::vector<int> ranks;
  const Member* longest = nullptr;
  Nanos waited = 0;
  bool timed_out = false;
};

StoreWaiters FindStoreWaiters(const ReplayedJob& replayed) {
  const std::vector<Pairing>& pairings = replayed.pairings.pairings;
  const auto store = std::ranges::find(pairings, SequenceKey::kStore, &Pairing::kind);
  if (store == pairings.end()) return {};
  StoreWaiters waiters{.pairing = static_cast<int>(store - pairings.begin())};
  for (const Participant& participant : store->participants) {
    if (participant.member == nullptr) continue;
    const ReplayStep& step = replayed.pairings.steps[participant.rank_index].back();
    const Nanos waited = std::min(replayed.TimeIn(participant.rank_index, step),
                                  replayed.ActivityOf(participant.rank_index).quiet());
    waiters.ranks.push_back(participant.member->rank);
    waiters.timed_out |= step.call->outcome == Outcome::kFailed;
    if (waited < waiters.waited) continue;
    waiters.waited = waited;
    waiters.longest = participant.member;
  }
  waiters.ranks = Ascending(std::move(waiters.ranks));
  return waiters;
}

// The ranks that run without having got to the rendezvous, or that left no trace on their host.
std::vector<int> RanksBeforeRendezvous(const Job& job) {
  std::vector<int> ranks = UnseenOnSeenHosts(job);
  for (const Rank& rank : job.ranks) {
    const Process* process = job.ProcessOfRank(rank.rank);
    if (process != nullptr && process->has(Facet::kEveryCall) && process->started == 0)
      ranks.push_back(rank.rank);
  }
  return Ascending(std::move(ranks));
}

// Without its kind and its summary.
Verdict VerdictOfStoreWait(const ReplayedJob& replayed, const StoreWaiters& waiters,
                           const std::vector<int>& culprits) {
  Verdict verdict{
      .culprits = culprits,
      .confidence = Confidence::kLikely,
      .code = Code::kStoreWait,
      .first_divergence = replayed.DivergenceAt({.pairing = waiters.pairing, .index = 1}, culprits),
      .waited = waiters.waited};
  std::vector<Side>& sides = verdict.first_divergence->sides;
  std::erase_if(sides, [](const Side& side) { return !side.call; });
  if (!culprits.empty()) sides.insert(sides.begin(), {.ranks = culprits, .diverged = true});
  const auto call = CallAt(replayed.job(), *waiters.longest, {SequenceKey::kStore}, 0);
  if (call->stack) verdict.waiting_site = call->stack->site;
  verdict.waits = {{.waiting = waiters.ranks,
                    .awaited = culprits,
                    .communicator = verdict.first_divergence->communicator,
                    .call = call}};
  return verdict;
}

}  // namespace

// Ranks that have not reached the rendezvous, and waits on the store that single out nobody. Where
// just one rank could set the key, that rank is a root like any other.
void ProposeStoreWaits(const Facts& facts, Proposals& proposals) {
  const Job& job = facts.job;
  const DiagnosisOptions& options = facts.context.options;
  const StoreWaiters waiters = FindStoreWaiters(facts.replayed);
  if (waiters.longest == nullptr || (waiters.waited < options.stall_after && !waiters.timed_out))
    return;
  const std::vector<int> late = RanksBeforeRendezvous(job);
  const bool starts_group = WaitsToStartGroup(job, *waiters.longest);
  Verdict verdict = VerdictOfStoreWait(facts.replayed, waiters, late);
  const std::string wait =
      absl::StrCat(RanksThat(waiters.ranks, waiters.timed_out ? "waited " : "waits ",
                             waiters.timed_out ? "waited " : "wait "),
                   DescribeStoreWait(job, *waiters.longest), AtSite(verdict.waits.front().call));
  verdict.kind = starts_group || !late.empty() ? Kind::kInit : Kind::kMissing;
  verdict.reasons = {absl::StrCat(wait, ", for ", FormatDuration(waiters.waited), ".")};
  if (!late.empty()) {
    verdict.code = Code::kRendezvousIncomplete;
    verdict.summary = RanksThat(late, "has", "have") + " not reached the rendezvous.";
    proposals.Add(Rule::kRendezvous, std::move(verdict)).yields_to_log = true;
    return;
  }
  // A rank may wait for long for those that train, and workers do for their next request.
  const bool others_go_on = std::ranges::any_of(job.ranks, [&](const Rank& rank) {
    return rank.process >= 0 && !std::ranges::binary_search(waiters.ranks, rank.rank) &&
           ((!facts.context.HasStopped(rank.process) && !facts.context.IsOver(rank.process)) ||
            facts.context.activities[rank.process].occupation == Occupation::kAwaitsRequests);
  });
  const bool all_wait = waiters.ranks.size() == job.ranks.size();
  if (!waiters.timed_out && (others_go_on || (all_wait && !starts_group))) return;
  verdict.summary = wait + ".";
  if (facts.replayed.pairings.pairings[waiters.pairing].has_unseen) {
    const bool is_starting = job.ProcessOf(*waiters.longest).calls.size() == 1;
    if (is_starting && waiters.waited < options.launch_patience && !waiters.timed_out) return;
    if (!starts_group) verdict.kind = Kind::kUnknown;
    verdict.confidence = Confidence::kUnknown;
    verdict.code = starts_group ? Code::kRendezvousIncomplete : Code::kWaitingOnUnseen;
    verdict.reasons = {
        "The rank that they wait for may be on another node, or may not have started."};
    verdict.next_step =
        "Collect from every node: a rank that is missing there too has not started.";
  } else if (all_wait) {
    verdict.reasons = {"Every rank of the job waits on the store, so none is left to answer."};
    if (verdict.waits.front().call->call.op == Op::kStoreConnect) {
      verdict.code = Code::kTimeoutRendezvous;
      verdict.next_step =
          "Check MASTER_ADDR, MASTER_PORT and WORLD_SIZE on every node, and the firewall.";
    }
  } else {
    verdict.reasons = {"The store does not say which rank should set it, so none is blamed."};
  }
  proposals.Add(Rule::kStoreWait, std::move(verdict)).yields_to_log = true;
}

}  // namespace ncclspy
