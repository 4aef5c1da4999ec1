#include "collector/analysis/blame/same_role.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "collector/analysis/blame/habits.h"
#include "collector/model/hash.h"
#include "collector/model/queries.h"

namespace ncclspy {
namespace {

constexpr size_t kMostCallsCompared = 1 << 20;

// Calls are told apart by communicator, kind and index. Not by peer or line: ranks in one role
// have different peers, and rank 0 often has lines of its own.
uint64_t Tally(size_t membership, SequenceKey::Kind key, uint64_t calls) {
  return calls == 0 ? 0 : Mix(Mix(Mix(1, membership), key), calls);
}

// By a sequence's digest of sites: a hash of how it began.
using Beginnings = absl::flat_hash_map<std::pair<size_t, uint64_t>, uint64_t>;

uint64_t BeginningOf(const Process& process, size_t membership, const Sequence& sequence,
                     Beginnings& known) {
  const auto [at, is_new] = known.try_emplace({membership, sequence.digests.sites}, membership);
  uint64_t& beginning = at->second;
  if (!is_new) return beginning;
  const std::shared_ptr<const Histories> histories = sequence.histories.Peek();
  for (const Departure& departure : histories->sites.departures | std::views::take(2))
    beginning = Mix(Mix(beginning, departure.call.index), SiteOf(process, &departure.call));
  return beginning;
}

// Pipeline stages differ in whom they talk to, and in how long they warm up.
uint64_t RoleOf(const Process& process, Beginnings& known) {
  uint64_t role = 0;
  for (size_t m = 0; m < process.memberships.size(); ++m) {
    absl::flat_hash_set<uint64_t> beginnings;
    for (const PeerTraffic& traffic : process.memberships[m].peers) {
      for (const Sequence* sequence : {&traffic.sends, &traffic.receives}) {
        if (sequence->issued <= 1) continue;
        const uint64_t beginning = BeginningOf(process, m, *sequence, known);
        if (beginnings.insert(beginning).second) role += beginning;
      }
    }
  }
  return role;
}

// A call, between two points of the run. A point is a hash of the role and of all counts.
struct Move {
  uint64_t from = 0;
  uint64_t to = 0;
  const Call* call = nullptr;
};

// The latest first.
std::vector<Move> MovesOf(const Process& process, size_t most, Beginnings& beginnings) {
  uint64_t point = RoleOf(process, beginnings);
  for (size_t m = 0; m < process.memberships.size(); ++m) {
    point += Tally(m, SequenceKey::kCollectives, process.memberships[m].collectives.issued);
    for (const PeerTraffic& traffic : process.memberships[m].peers) {
      point += Tally(m, SequenceKey::kSends, traffic.sends.issued) +
               Tally(m, SequenceKey::kReceives, traffic.receives.issued);
    }
  }
  std::vector<Move> moves;
  for (const Call* call : RecentCallsOf(process, most)) {
    const SequenceKey::Kind key = SequenceKeyOf(*call).value_or(SequenceKey{}).kind;
    const uint64_t to = point;
    point +=
        Tally(call->membership, key, call->index - 1) - Tally(call->membership, key, call->index);
    moves.push_back({point, to, call});
  }
  return moves;
}

class SameRoleRanks {
 public:
  SameRoleRanks(const Job& job, const std::vector<Suspect>& suspects)
      : job_(job), most_(kMostCallsCompared / job.processes.size()) {
    absl::flat_hash_set<const Process*> accused;
    for (const Suspect& suspect : suspects) accused.insert(&job.processes[suspect.process]);
    for (const Process& process : job.processes) {
      if (!process.has(Facet::kEveryCall)) continue;
      for (const Move& move : MovesOf(process, most_, beginnings_)) {
        // A suspect counts for less, so that two suspects alone cannot convict each other.
        witnesses_at_[move.from] += accused.contains(&process) ? 1 : 2;
        ++went_[{move.from, move.to}];
      }
    }
  }

  Company CompanyOf(const Suspect& suspect) {
    const Process& process = job_.processes[suspect.process];
    if (!process.has(Facet::kEveryCall)) return Company::kNone;
    absl::flat_hash_map<uint64_t, int> partings;
    bool is_kept = false;
    for (const Move& move : MovesOf(process, most_, beginnings_)) {
      const bool is_alone = went_.at({move.from, move.to}) == 1;
      if (is_alone && witnesses_at_.at(move.from) > 2) ++partings[SiteOf(process, move.call)];
      if (move.call == suspect.call) is_kept = !is_alone;
    }
    // A rank that leaves the others at one line in every step, as rank 0 does to log, is no
    // suspect.
    const auto is_once = [](const auto& parting) { return parting.second == 1; };
    if (is_kept) return Company::kKept;
    return !partings.empty() && std::ranges::all_of(partings, is_once) ? Company::kParted
                                                                       : Company::kNone;
  }

 private:
  const Job& job_;
  size_t most_;
  Beginnings beginnings_;
  absl::flat_hash_map<uint64_t, int> witnesses_at_;
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, int> went_;
};

}  // namespace

std::vector<Company> CompareWithSameRole(const Job& job, const std::vector<Suspect>& suspects) {
  SameRoleRanks same_role(job, suspects);
  std::vector<Company> companies;
  companies.reserve(suspects.size());
  for (const Suspect& suspect : suspects) companies.push_back(same_role.CompanyOf(suspect));
  return companies;
}

}  // namespace ncclspy
