#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "collector/analysis/rules/rules.h"
#include "collector/analysis/transport/position.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

using Blockages = std::vector<const Blockage*>;

std::vector<int> GlobalRanksOf(const Facts& facts, const Blockage& blockage) {
  std::vector<int> ranks;
  ranks.reserve(blockage.ranks.size());
  for (const int rank : blockage.ranks)
    ranks.push_back(facts.standstill.networks[blockage.network].ranks[rank].member->rank);
  return ranks;
}

// "rank 2 (host a)", or "ranks 8-15 (host b)". The host is left out if they have several.
std::string WithHost(const Job& job, const std::vector<int>& ranks) {
  const std::string& host = job.ProcessOfRank(ranks.front())->host;
  const bool is_shared =
      std::ranges::all_of(ranks, [&](int rank) { return job.ProcessOfRank(rank)->host == host; });
  return absl::StrCat(FormatRanks(ranks), is_shared && !host.empty() ? " (host " + host + ")" : "");
}

// Fills in the call that the blockage holds up, and returns its position in words.
std::string PlaceBlockage(const Facts& facts, const Blockage& blockage, Verdict& verdict) {
  const ReplayedJob& replayed = facts.replayed;
  const Network& network = facts.standstill.networks[blockage.network];
  verdict.waited = blockage.time;
  verdict.hops = HopsAround(network, blockage);
  // A sender may be done with the operation whose last steps its receiver lacks.
  const Member& member = *network.ranks[blockage.ranks.back()].member;
  const Call* call = FindHeldCall(facts.job, network, blockage, blockage.ranks.back());
  const std::string communicator = Describe(facts.job.communicators[network.communicator]);
  const std::vector<ReplayStep>& steps =
      replayed.pairings.steps[RankIndexOf(facts.job, member.rank)];
  const auto step = std::ranges::find(steps, call, &ReplayStep::call);
  if (call != nullptr && step != steps.end()) {
    verdict.waiting_site = SiteOf(facts.job.ProcessOf(member), call);
    verdict.first_divergence =
        replayed.DivergenceAt({.pairing = step->pairing, .index = step->index}, verdict.culprits);
    if (!IsTransfer(blockage.pattern)) return replayed.Position(step->pairing, step->index);
  }
  return (IsTransfer(blockage.pattern) ? "a send or receive on " : "a collective of ") +
         communicator;
}

Confidence ConfidenceIn(const Facts& facts, const Blockages& blockages) {
  const bool is_certain = std::ranges::all_of(blockages, [&](const Blockage* blockage) {
    return blockage->is_proven && blockage->time >= facts.context.options.stall_after - kUsualSkew;
  });
  return is_certain ? Confidence::kCertain : Confidence::kLikely;
}

// The one value that `key` gives for an end of every link, if there is just one.
template <typename Key>
auto OnlyCommonEnd(const std::vector<StuckLink>& links, Key key) {
  std::set common = {key(links.front().sender), key(links.front().receiver)};
  for (const StuckLink& link : links)
    std::erase_if(common, [&](const auto& end) {
      return end != key(link.sender) && end != key(link.receiver);
    });
  return common.size() == 1 ? std::optional(*common.begin()) : std::nullopt;
}

// One link cannot tell its ends apart. Several can, by what they have in common.
void NameCommonEnd(const Facts& facts, Verdict& verdict) {
  const Job& job = facts.job;
  const std::vector<StuckLink>& links = verdict.stuck_links;
  for (const StuckLink& link : links)
    verdict.suspects.insert(verdict.suspects.end(), {link.sender, link.receiver});
  verdict.suspects = Ascending(std::move(verdict.suspects));
  // Links of ranks that were not seen may be stuck too, and share something else.
  if (links.size() < 2 || !AllSeen(job)) return;
  // One fault's links come to rest a moment apart, and the first few may share a healthy end.
  const auto is_end_of_undecided = [&](const auto& end, auto key) {
    return std::ranges::all_of(facts.standstill.undecided_links, [&](const Blockage& link) {
      return std::ranges::count(GlobalRanksOf(facts, link), end, key) > 0;
    });
  };
  const auto host_of = [&](int rank) { return HostForNccl(*job.ProcessOfRank(rank)); };
  const std::optional<int> rank = OnlyCommonEnd(links, std::identity());
  const std::optional<std::string> host = OnlyCommonEnd(links, host_of);
  if (rank && is_end_of_undecided(*rank, std::identity())) {
    verdict.culprits = verdict.suspects = {*rank};
  } else if (host && is_end_of_undecided(*host, host_of)) {
    std::erase_if(verdict.suspects, [&](int suspect) { return host_of(suspect) != *host; });
  }
}

Verdict VerdictOfLinks(const Facts& facts, const Blockages& blockages) {
  const Job& job = facts.job;
  Verdict verdict{.kind = Kind::kStalled,
                  .confidence = ConfidenceIn(facts, {blockages.front()}),
                  .code = Code::kLinkStuck};
  std::set<StuckLink> links;
  std::set<int> ends;
  for (const Blockage* blockage : blockages) {
    const std::vector<int> ranks = GlobalRanksOf(facts, *blockage);
    links.insert({ranks[0], ranks[1]});
    ends.insert(ranks.begin(), ranks.end());
  }
  verdict.stuck_links.assign(links.begin(), links.end());
  NameCommonEnd(facts, verdict);
  const bool is_narrowed = verdict.suspects.size() < ends.size();

  const Blockage& first = *blockages.front();
  const std::vector<int> ranks = GlobalRanksOf(facts, first);
  const NetworkLink& link = facts.standstill.networks[first.network].links[first.link];
  verdict.summary =
      absl::StrCat("Data from ", WithHost(job, {ranks[0]}), " does not reach ",
                   WithHost(job, {ranks[1]}), ", in ", PlaceBlockage(facts, first, verdict));
  if (links.size() > 1) {
    absl::StrAppend(&verdict.summary, "; ", FormatCount(links.size()), " links are stuck in all",
                    is_narrowed ? ", each with an end at " + WithHost(job, verdict.suspects) : "");
  }
  verdict.summary += ".";
  verdict.reasons = {
      absl::StrCat("On channel ", first.channel, ", rank ", ranks[0], " has had ",
                   Counted(link.sent.ready, "step"), " ready and rank ", ranks[1], " room for ",
                   FormatCount(link.received.posted), ", yet only ", FormatCount(link.arrived()),
                   " got through, and nothing has moved for ", FormatDuration(first.time), ".")};
  if (is_narrowed) {
    verdict.confidence = Confidence::kLikely;
    verdict.reasons.emplace_back(
        "What the stuck links share is the likely fault: an adapter, its cable or its port on the "
        "switch.");
    verdict.next_step = "Restart without that host, and have its adapters and cables checked.";
  } else {
    verdict.reasons.emplace_back(
        "The counters cannot tell the two adapters and the path between them apart, so no rank is "
        "blamed.");
    verdict.next_step =
        "Test the path between those hosts with ib_write_bw or nccl-tests, and restart without "
        "them.";
  }
  return verdict;
}

Verdict VerdictOfUnstarted(const Facts& facts, const Blockages& blockages) {
  // The stream may wait for something that is not recorded, such as a custom all-reduce.
  Verdict verdict{
      .kind = Kind::kStalled, .confidence = Confidence::kLikely, .code = Code::kStreamStuck};
  for (const Blockage* blockage : blockages)
    verdict.culprits.push_back(GlobalRanksOf(facts, *blockage).front());
  verdict.culprits = Ascending(std::move(verdict.culprits));
  verdict.summary =
      absl::StrCat("The GPU of ", WithHost(facts.job, verdict.culprits), " has not started ",
                   PlaceBlockage(facts, *blockages.front(), verdict), ", and others wait for it.");
  verdict.reasons = {
      absl::StrCat("Its host issued the call, and it has run no NCCL kernel for ",
                   FormatDuration(verdict.waited),
                   ", so look at the work before the call on its stream and at the GPU itself.")};
  return verdict;
}

Verdict VerdictOfFrozen(const Facts& facts, Blockages blockages) {
  Verdict verdict{.kind = Kind::kStalled, .code = Code::kKernelStuck};
  std::ranges::stable_partition(
      blockages, [](const Blockage* blockage) { return blockage->ranks.size() == 1; });
  for (const Blockage* blockage : blockages) {
    const std::vector<int> ranks = GlobalRanksOf(facts, *blockage);
    if (std::ranges::find_first_of(ranks, verdict.culprits) != ranks.end()) continue;
    std::vector<int>& named = ranks.size() == 1 ? verdict.culprits : verdict.suspects;
    named.insert(named.end(), ranks.begin(), ranks.end());
  }
  verdict.culprits = Ascending(std::move(verdict.culprits));
  verdict.suspects = Ascending(std::move(verdict.suspects));
  verdict.confidence = ConfidenceIn(facts, blockages);
  const std::string position = PlaceBlockage(facts, *blockages.front(), verdict);
  const std::string time = FormatDuration(verdict.waited);
  if (!verdict.culprits.empty()) {
    verdict.summary =
        absl::StrCat("NCCL's kernel on the GPU of ", WithHost(facts.job, verdict.culprits),
                     " has stopped in ", position, ".");
    verdict.reasons = {absl::StrCat(
        "It waits for no data and for no room to send, yet it has taken no step for ", time, ".")};
    if (!verdict.suspects.empty())
      verdict.reasons.push_back(
          absl::StrCat("So has at least one of ", WithHost(facts.job, verdict.suspects), "."));
    return verdict;
  }
  verdict.summary = absl::StrCat(Capitalised(position), " is held up among the GPUs of ",
                                 WithHost(facts.job, verdict.suspects), ".");
  verdict.reasons = {
      absl::StrCat("Together they wait for no other host, yet they have taken no step for ", time,
                   "."),
      "Hops over NVLink and shared memory cannot be seen, so it is not known which GPU or hop it "
      "is."};
  return verdict;
}

// A wait that has ended by itself before at this line is GPU work, such as an evaluation.
bool IsKnownPause(const Facts& facts, const Verdict& verdict) {
  const auto& learned = facts.context.options.patience_at_site;
  const auto patience = learned.find(verdict.waiting_site);
  return patience != learned.end() && verdict.waited < patience->second && !facts.context.all_ended;
}

}  // namespace

// The links and GPUs at which the transport counters show a standstill to begin.
void ProposeBlockages(const Facts& facts, Proposals& proposals) {
  std::map<Blockage::Kind, Blockages> by_kind;
  for (const Blockage& blockage : facts.standstill.blockages)
    by_kind[blockage.kind].push_back(&blockage);
  for (auto& [kind, blockages] : by_kind) {
    std::ranges::stable_sort(blockages, std::greater<>(), &Blockage::time);
    Verdict verdict = kind == Blockage::kLink         ? VerdictOfLinks(facts, blockages)
                      : kind == Blockage::kNotStarted ? VerdictOfUnstarted(facts, blockages)
                                                      : VerdictOfFrozen(facts, blockages);
    if (kind == Blockage::kNotStarted && IsKnownPause(facts, verdict)) continue;
    // Among GPUs that cannot be told apart, one that never started is the better account.
    const bool is_vague = kind == Blockage::kFrozenKernel && verdict.culprits.empty();
    if (is_vague && by_kind.contains(Blockage::kNotStarted)) continue;
    const Nanos age = verdict.waited;
    proposals.Add(kind == Blockage::kLink ? Rule::kStuckLink : Rule::kStuckGpu, std::move(verdict))
        .age = age;
  }
}

}  // namespace ncclspy
