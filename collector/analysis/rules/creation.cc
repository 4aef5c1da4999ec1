#include "collector/analysis/rules/creation.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "collector/analysis/rules/configuration.h"
#include "collector/model/queries.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// Creation is over for all once any member has a working communicator.
bool IsUnfinished(const Job& job, const Communicator& communicator) {
  return std::ranges::all_of(communicator.members, [&](const Member& member) {
    const Membership& m = job.MembershipOf(member);
    if (m.state == CommState::kCreating) return true;
    if (m.state != CommState::kFailed && m.state != CommState::kAborted) return false;
    const Call* init = FindRecord(job, member, {SequenceKey::kCreation}, 0);
    return m.collectives.issued == 0 && m.peers.empty() && m.splits == 0 &&
           (m.state == CommState::kFailed ||
            (init != nullptr && init->outcome != Outcome::kReturned));
  });
}

Candidate InitCandidate(const char* code, std::vector<int> culprits, std::string summary) {
  const Confidence confidence = culprits.empty() ? Confidence::kLikely : Confidence::kCertain;
  return {.kind = Kind::kInit,
          .culprits = std::move(culprits),
          .confidence = confidence,
          .code = code,
          .summary = std::move(summary)};
}

const std::string& HostForNccl(const Process& process) {
  for (const auto& [name, value] : process.settings) {
    if (name == "NCCL_HOSTID") return value;
  }
  return process.host;
}

std::optional<Candidate> ConflictIn(const Job& job, const Communicator& communicator,
                                    bool has_failed) {
  RanksByValue sizes, ranks, gpus, versions;
  for (const Member& member : communicator.members) {
    const Membership& m = job.MembershipOf(member);
    const Process& process = job.ProcessOf(member);
    if (m.size > 0) sizes[Counted(m.size, "rank")].push_back(member.rank);
    if (m.rank >= 0) ranks[absl::StrCat(m.rank)].push_back(member.rank);
    // NCCL fails over a shared GPU once all have joined, so that never explains a wait.
    if (!m.gpu.uuid.empty() && has_failed)
      gpus[absl::StrCat(m.gpu.uuid, " of ", HostForNccl(process))].push_back(member.rank);
    if (process.nccl_version > 0)
      versions[VersionText(process.nccl_version)].push_back(member.rank);
  }
  const std::string where = absl::StrCat("communicator \"", communicator.name, "\"");
  if (sizes.size() > 1) {
    return InitCandidate(
        "WORLD_SIZE_MISMATCH", Outvoted(sizes),
        absl::StrCat("Ranks disagree on the size of ", where, ": ", ListValues(sizes), "."));
  }
  for (const auto& [rank, holders] : ranks) {
    if (holders.size() < 2) continue;
    // Where the launcher's numbers are sound, the one that has this number there is in the right.
    std::vector<int> culprits = Ascending(holders);
    const bool one_is_right =
        !job.ranks_are_assigned && communicator.size == std::ssize(job.ranks) &&
        std::erase_if(culprits,
                      [&, &claimed = rank](int r) { return absl::StrCat(r) == claimed; }) > 0;
    return InitCandidate("DUPLICATE_RANK", one_is_right ? culprits : std::vector<int>{},
                         absl::StrCat(RanksThat(Ascending(holders), "", "all joined "), where,
                                      " as its rank ", rank, "."));
  }
  for (const auto& [gpu, users] : gpus) {
    if (users.size() < 2) continue;
    Candidate cause = InitCandidate("DUPLICATE_GPU", {},
                                    absl::StrCat(RanksThat(Ascending(users), "uses", "share"),
                                                 " one GPU in ", where, ", which NCCL refuses."));
    cause.reasons = {absl::StrCat("The GPU is ", gpu, ".")};
    return cause;
  }
  if (versions.size() > 1) {
    Candidate cause =
        InitCandidate("NCCL_VERSION_MISMATCH", Outvoted(versions),
                      absl::StrCat("Creating ", where,
                                   " has not finished, and its ranks run different versions: ",
                                   ListValues(versions), "."));
    cause.confidence = Confidence::kLikely;
    return cause;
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

// Whether local ranks show a host whose block of ranks begins at or before `rank` and goes on
// after.
bool IsWithinBlockOfHost(const Job& job, int rank) {
  std::map<std::string, int> first_of_host;
  bool is_within = false;
  bool has_neighbours = false;
  for (const Rank& other : job.ranks) {
    if (other.process < 0) continue;
    const Process& process = job.processes[other.process];
    const int first = other.rank - process.launch.local_rank;
    const auto [known, is_new] = first_of_host.try_emplace(process.host, first);
    if (process.launch.local_rank < 0 || known->second != first) return false;
    has_neighbours |= !is_new;
    is_within |= first <= rank && rank < other.rank;
  }
  // Without two ranks on one host, ranks may as well have been dealt out in turn.
  return is_within && has_neighbours;
}

// Whether an unseen rank belongs on a host that was seen, where its segment would have been found.
// Launchers give each host an equal block of ranks; this assumes the smallest blocks that fit.
bool BelongsToSeenHost(const Job& job, int rank) {
  if (IsWithinBlockOfHost(job, rank)) return true;
  const int world = static_cast<int>(job.ranks.size());
  std::map<std::string, std::vector<int>> ranks_on_host;
  int block = 1;
  for (const Rank& other : job.ranks) {
    if (other.process < 0) continue;
    const Process& process = job.processes[other.process];
    std::vector<int>& ranks = ranks_on_host[process.host];
    ranks.push_back(other.rank);
    block = std::max({block, std::min(process.launch.local_rank, world - 1) + 1,
                      static_cast<int>(ranks.size())});
    const std::string& master = process.launch.master;
    if (master.starts_with("127.") || master.starts_with("localhost:")) block = world;
  }
  // A host may lack its last rank. Lacking more, it is as likely one of unequal hosts.
  if (world % block != 0) ++block;
  if (world % block != 0) return false;
  return std::ssize(ranks_on_host) * block >= world ||
         std::ranges::any_of(ranks_on_host, [&](const auto& host) {
           return host.second.front() / block == rank / block &&
                  host.second.back() / block == rank / block;
         });
}

}  // namespace

std::vector<int> NotJoined(const Job& job, const Communicator& communicator) {
  if (UnseenMembers(communicator) == 0 || !IsUnfinished(job, communicator)) return {};
  std::vector<int> ranks;
  for (int r = 0; r < std::min<int64_t>(communicator.size, std::ssize(job.ranks)); ++r) {
    if (job.MemberAt(communicator, r) != nullptr) continue;
    if (const int rank = GlobalRank(job, communicator, r); rank >= 0) ranks.push_back(rank);
  }
  if (!ranks.empty()) return ranks;

  // A subgroup's members are not listed anywhere. But ranks create their communicators in step, so
  // those that have not got this far are the ones, if they are just as many as it lacks.
  const size_t ordinal = communicator.members.front().membership;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) return {};
    if (job.processes[rank.process].memberships.size() <= ordinal &&
        std::ranges::count(communicator.members, rank.rank, &Member::rank) == 0) {
      ranks.push_back(rank.rank);
    }
  }
  if (std::ssize(ranks) > UnseenMembers(communicator)) {
    std::erase_if(ranks, [&](int rank) {
      const auto& calls = job.ProcessOfRank(rank)->calls;
      return !calls.empty() && calls.back().outcome == Outcome::kInCall;
    });
  }
  return std::ssize(ranks) == UnseenMembers(communicator) ? ranks : std::vector<int>{};
}

std::optional<Candidate> FindCreationConflict(const Context& context) {
  for (const Communicator& communicator : context.job.communicators) {
    const bool hangs =
        IsUnfinished(context.job, communicator) && HaveStopped(context, communicator);
    const bool has_failed = HasFailedMember(context.job, communicator);
    if ((!hangs && !has_failed) || WasGivenUp(context, communicator)) continue;
    if (auto cause = ConflictIn(context.job, communicator, has_failed)) return cause;
  }
  return std::nullopt;
}

std::optional<Candidate> FindUnfinishedCreation(const Context& context) {
  const Job& job = context.job;
  for (int c = 0; c < std::ssize(job.communicators); ++c) {
    const Communicator& communicator = job.communicators[c];
    const Member& first = communicator.members.front();
    if (job.MembershipOf(first).created_by != Op::kInit || !IsUnfinished(job, communicator) ||
        WasGivenUp(context, communicator)) {
      continue;
    }
    const bool failed = HasFailedMember(job, communicator);
    if (!failed && !HaveStopped(context, communicator)) continue;

    Side joined;
    for (const Member& member : communicator.members) joined.ranks.push_back(member.rank);
    joined.ranks = Ascending(std::move(joined.ranks));
    joined.call = CallAt(job, first, {SequenceKey::kCreation}, 0);
    const std::vector<int> absent = NotJoined(job, communicator);
    const bool can_tell = !failed && !absent.empty() && std::ranges::all_of(absent, [&](int rank) {
      const Process* process = job.ProcessOfRank(rank);
      return process != nullptr ? process->memberships.empty() : BelongsToSeenHost(job, rank);
    });
    Candidate cause = InitCandidate("INIT_INCOMPLETE", can_tell ? absent : std::vector<int>{}, "");
    cause.confidence = Confidence::kLikely;
    cause.waited = context.activities[first.process].quiet();
    cause.first_divergence = {.communicator = c, .sides = {joined}};
    if (failed) {
      cause.summary = absl::StrCat("NCCL failed to create ", Mention(communicator), ".");
    } else if (can_tell) {
      cause.summary = absl::StrCat(RanksThat(absent, "has", "have"), " not joined ",
                                   Mention(communicator), ".");
      cause.reasons = {"No NCCL call of theirs was recorded on the host where they belong."};
      auto& sides = cause.first_divergence->sides;
      sides.insert(sides.begin(), {.ranks = absent, .diverged = true});
    } else if (UnseenMembers(communicator) > 0) {
      cause.summary = absl::StrCat(
          RanksThat(joined.ranks, "waits", "wait"), " to create ", Mention(communicator),
          ", which ",
          absent.empty() ? Counted(UnseenMembers(communicator), "rank") : FormatRanks(absent),
          " did not join in what was seen.");
      cause.confidence = Confidence::kUnknown;
      cause.next_step =
          "Collect from every node: a rank that is missing there too has not called NCCL.";
    } else {
      cause.summary = absl::StrCat("Every rank joined ", Mention(communicator),
                                   ", yet NCCL has not finished creating it.");
      cause.next_step =
          "Check NCCL_SOCKET_IFNAME and the firewall between the nodes; NCCL_DEBUG=INFO shows how "
          "far it got.";
    }
    return cause;
  }
  return std::nullopt;
}

}  // namespace ncclspy
