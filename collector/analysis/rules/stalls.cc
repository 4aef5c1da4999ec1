#include <algorithm>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

bool WaitsOnUnseen(const ReplayedJob& replayed, const UnfinishedCall& stuck) {
  const Pairing& pairing = replayed.pairings.pairings[stuck.step.pairing];
  const uint64_t index = stuck.step.index;
  const auto any = [&](auto test) { return std::ranges::any_of(pairing.participants, test); };
  if (any([&](const Participant& p) { return p.completed >= index; })) return false;
  if (pairing.has_unseen ||
      any([&](const Participant& p) { return !p.issued.Includes(index) && !p.issued.is_exact; }))
    return true;
  // A seen partner's GPU may be held up by an unseen rank elsewhere, unless it is known to be here.
  const bool is_here =
      stuck.step.call != nullptr && stuck.step.call->progress == Progress::kStarted;
  return !is_here && replayed.ProcessOfIndex(stuck.rank_index).has(Facet::kEveryCall) &&
         !AllSeen(replayed.job());
}

// Ascending ranks, by what is known of one operation on each.
struct Completion {
  std::vector<int> finished;
  std::vector<int> unfinished;
};

Completion CompletionOf(const ReplayedJob& replayed, const std::vector<UnfinishedCall>& stuck,
                        const ReplayStep& step) {
  std::set<int> held;
  for (const UnfinishedCall& call : stuck) {
    if (call.step.pairing == step.pairing && call.step.index <= step.index)
      held.insert(call.rank_index);
  }
  Completion completion;
  for (const Participant& participant : replayed.pairings.pairings[step.pairing].participants) {
    if (participant.member == nullptr) continue;
    const Member& member = *participant.member;
    const Membership& membership = replayed.job().MembershipOf(member);
    const Call* record = FindRecord(replayed.job(), member, participant.key, step.index);
    const std::optional<uint64_t> completed =
        SequenceOrEmpty(membership, participant.key).completed;
    // A framework's counter is exact, and a segment's only a lower bound.
    const bool lags = completed && *completed < step.index && !membership.has(Facet::kEveryCall);
    if (held.contains(participant.rank_index) ||
        (lags && participant.issued.Includes(step.index)) ||
        (record != nullptr && IsKnownUnfinished(*record))) {
      completion.unfinished.push_back(member.rank);
    } else if (completed >= step.index || (record != nullptr && membership.has(Facet::kEveryCall) &&
                                           (replayed.context.FinishedNormally(member.process) ||
                                            replayed.context.LastCallsFinished(member.process)))) {
      completion.finished.push_back(member.rank);
    }
  }
  return {Ascending(std::move(completion.finished)), Ascending(std::move(completion.unfinished))};
}

void SplitSides(const Completion& completion, std::vector<Side>& sides) {
  constexpr std::pair<Progress, const char*> kStates[] = {
      {Progress::kUnfinished, "not finished"},
      {Progress::kDone, "finished"},
      {Progress::kUnknown, "not known to have finished"}};
  const auto state_of = [&](int rank) {
    return std::ranges::binary_search(completion.unfinished, rank) ? Progress::kUnfinished
           : std::ranges::binary_search(completion.finished, rank) ? Progress::kDone
                                                                   : Progress::kUnknown;
  };
  std::vector<Side> split;
  for (const auto& [progress, note] : kStates) {
    for (Side side : sides) {
      std::erase_if(side.ranks, [&](int rank) { return state_of(rank) != progress; });
      if (side.ranks.empty()) continue;
      if (side.call) {
        Progress& own = side.call->call.progress;
        const bool is_finer = own == Progress::kQueued || own == Progress::kStarted;
        if (progress != Progress::kUnfinished || !is_finer) own = progress;
        side.note = note;
      }
      split.push_back(std::move(side));
    }
  }
  sides = std::move(split);
}

// A process that is stopped runs no proxy thread, so its data stays where it is.
void NameFrozenRanks(const ReplayedJob& replayed, const Pairing& pairing, Verdict& verdict) {
  for (const Participant& participant : pairing.participants) {
    if (participant.member != nullptr && replayed.context.IsFrozen(participant.member->process) &&
        replayed.context.activities[participant.member->process].in_kernel)
      verdict.culprits.push_back(participant.member->rank);
  }
  if (verdict.culprits.empty()) return;
  verdict.culprits = Ascending(std::move(verdict.culprits));
  verdict.confidence = Confidence::kLikely;
  verdict.reasons.resize(1);
  verdict.reasons.push_back(
      RanksThat(verdict.culprits, "was", "were") +
      " stopped in the middle of it, as by SIGSTOP, a debugger or a frozen cgroup.");
  verdict.next_step = "Let it continue, with kill -CONT or by leaving the debugger.";
}

Verdict VerdictOfStall(const ReplayedJob& replayed, const UnfinishedCall& first,
                       const Completion& completion) {
  const auto has_started = [&](const Participant& participant) {
    const Call* call =
        FindRecord(replayed.job(), *participant.member, participant.key, first.step.index);
    return call != nullptr &&
           (call->progress == Progress::kStarted || call->progress == Progress::kDone);
  };
  const bool all_started =
      std::ranges::all_of(replayed.pairings.pairings[first.step.pairing].participants, has_started);
  Verdict verdict = {
      .kind = Kind::kStalled,
      .confidence = all_started ? Confidence::kCertain : Confidence::kLikely,
      .code = Code::kOperationStalled,
      .summary = absl::StrCat("No calls are known to differ, yet ",
                              replayed.Position(first.step.pairing, first.step.index),
                              " has not finished on ", FormatRanks(completion.unfinished),
                              completion.finished.empty()
                                  ? ""
                                  : ", though it has on " + FormatRanks(completion.finished),
                              "."),
      .reasons = {absl::StrCat(first.evidence,
                               first.time > 0 ? ", after " + FormatDuration(first.time) : "", "."),
                  "That points at the GPU, the transport or NCCL, not at the order of your calls."},
      .next_step = absl::StrCat(
          HasTransportCounters(replayed.job())
              ? "Check"
              : "Run with NCCLSPY_TRANSPORT=1 (ncclspy run --transport) to see which link or GPU "
                "it is. Meanwhile, check",
          " PCIe ACS (lspci -vvv | grep ACSCtl), NCCL_IB_GID_INDEX on RoCE, Xid lines in dmesg, "
          "and whether a newer NCCL version fixes it.")};
  const Pairing& pairing = replayed.pairings.pairings[first.step.pairing];
  if (replayed.job().communicators[pairing.communicator].backend == Backend::kGloo) {
    verdict.confidence = Confidence::kLikely;
    verdict.reasons.back() =
        "That points at the network, or at what is not recorded of Gloo's calls, such as tags.";
    verdict.next_step =
        "Check that tags and split sizes agree, then GLOO_SOCKET_IFNAME and the network.";
  } else if (const auto call = replayed.ViewOfStep(first.rank_index, first.step);
             call && call->list && call->list->received.size() == 1) {
    verdict.reasons.back() =
        "A dump has only the totals of an all-to-all, so its splits may differ. If they agree, "
        "that "
        "points at the GPU, the transport or NCCL.";
    verdict.next_step = "Check that the split sizes agree. " + verdict.next_step;
  } else if (HasTransportCounters(replayed.job())) {
    verdict.reasons.emplace_back("The transport counters single out no link or GPU.");
  }
  NameFrozenRanks(replayed, pairing, verdict);
  return verdict;
}

}  // namespace

// Operations that are known to be unfinished although no seen rank is missing from them: `stalled`,
// or `unknown` where ranks that were not seen take part.
void ProposeStalls(const Facts& facts, Proposals& proposals) {
  const ReplayedJob& replayed = facts.replayed;
  const std::vector<UnfinishedCall>& stuck = facts.unfinished;
  // A log's counters show work in flight at any moment. Only a timeout shows that it hung.
  const bool is_logged = !AnyHas(facts.job, Facet::kLatestCalls);
  if (stuck.empty() || (is_logged && std::ranges::count(facts.job.events, Code::kWatchdogTimeout,
                                                        &Event::code) == 0))
    return;

  std::set<std::tuple<int, uint64_t, bool>> asked;  // Thousands of ranks are stuck in one call.
  const auto on_unseen = std::ranges::find_if(stuck, [&](const UnfinishedCall& s) {
    const bool started = s.step.call != nullptr && s.step.call->progress == Progress::kStarted;
    return asked.emplace(s.step.pairing, s.step.index, started).second &&
           WaitsOnUnseen(replayed, s);
  });
  const bool is_stall = on_unseen == stuck.end();
  const UnfinishedCall& first =
      is_stall ? *std::ranges::max_element(stuck, {}, &UnfinishedCall::time) : *on_unseen;
  std::vector<int> all;
  std::vector<int> here;
  for (const UnfinishedCall& s : stuck) {
    all.push_back(s.rank_index);
    if (s.step.pairing == first.step.pairing) here.push_back(s.rank_index);
  }
  const std::vector<int> ranks = RanksOf(facts.job, here);
  const Completion completion = is_stall ? CompletionOf(replayed, stuck, first.step) : Completion{};
  Verdict verdict =
      is_stall
          ? VerdictOfStall(replayed, first, completion)
          : Verdict{.kind = Kind::kUnknown,
                    .confidence = Confidence::kUnknown,
                    .code = Code::kWaitingOnUnseen,
                    .summary = absl::StrCat(RanksThat(ranks, "waits", "wait"), " in ",
                                            replayed.Position(first.step.pairing, first.step.index),
                                            ", perhaps for ranks on other nodes or not recorded."),
                    .reasons = {"No rank that was seen is missing from it."}};
  verdict.waited = first.time;
  verdict.waits = replayed.WaitsLeadingTo(all);
  const std::optional<CallView> call = replayed.ViewOfStep(first.rank_index, first.step);
  if (call && call->stack) verdict.waiting_site = call->stack->site;
  if (!is_stall) {
    verdict.waits.push_back(
        {.waiting = ranks,
         .communicator = replayed.pairings.pairings[first.step.pairing].communicator,
         .call = call});
  }
  verdict.first_divergence =
      replayed.DivergenceAt({.pairing = first.step.pairing, .index = first.step.index}, {});
  if (is_stall) SplitSides(completion, verdict.first_divergence->sides);
  proposals.Add(is_stall    ? Rule::kStall
                : is_logged ? Rule::kLoggedWaitOnUnseen
                            : Rule::kWaitOnUnseen,
                std::move(verdict));
}

}  // namespace ncclspy
