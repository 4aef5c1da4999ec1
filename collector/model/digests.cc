#include "collector/model/digests.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "collector/model/hash.h"
#include "collector/model/queries.h"

namespace ncclspy {
namespace {

// A send and its receive give the same.
uint64_t MixArguments(uint64_t hash, const Call& call) {
  const Op op = IsSendOrRecv(call.op) ? Op::kSend : call.op;
  for (const uint64_t value :
       {call.index, call.count, static_cast<uint64_t>(op), static_cast<uint64_t>(call.dtype),
        static_cast<uint64_t>(HasReduction(op) ? call.reduction : Reduction::kUnknown),
        static_cast<uint64_t>(HasRoot(op) ? call.peer : -1), uint64_t{call.form}})
    hash = Mix(hash, value);
  return hash;
}

struct ArgumentsSoFar {
  uint64_t hash = 0;
  uint64_t through = 0;
  bool is_of_departures = false;
};

// Where sizes come from the data, one end of a pair may have had room for all its departures and
// the other not. Only the running hash is then the same on both.
ArgumentsSoFar HashHistory(const History& history, bool is_of_transfers) {
  constexpr uint64_t kFewestCallsPerDeparture = 4;
  const bool is_irregular =
      is_of_transfers &&
      history.departures.size() * kFewestCallsPerDeparture > history.exact_through;
  uint64_t hash = 0;
  if (history.latest_hashes.empty() ||
      (history.exact_through >= history.hashed_through && !is_irregular)) {
    for (const Departure& departure : history.departures)
      hash = Mix(MixArguments(hash, departure.call), departure.distance);
    return {hash, history.exact_through, true};
  }
  // The running hash has bytes in place of types.
  uint32_t types = 0;
  for (const Departure& departure : history.departures) {
    const uint32_t type = 1U << static_cast<int>(departure.call.dtype);
    if ((types & type) == 0) hash = Mix(Mix(hash, type), departure.call.index);
    types |= type;
  }
  return {Mix(hash, history.latest_hashes.back()), history.hashed_through};
}

uint64_t HashSites(const Process& process, const Sequence& sequence, bool is_of_transfers) {
  const History& sites = sequence.sites();
  uint64_t hash = sequence.issued;
  for (const Departure& departure : sites.departures) {
    hash = Mix(Mix(hash, departure.call.index), departure.distance);
    hash = Mix(hash, SiteOf(process, &departure.call));
  }
  if (sites.exact_through >= sequence.issued) return hash;
  if (is_of_transfers) return Mix(hash, sites.exact_through);
  for (const uint64_t prefix : sites.prefix_hashes) hash = Mix(hash, prefix);
  return Mix(hash, SiteOf(process, process.calls.empty() ? nullptr : &process.calls.back()));
}

}  // namespace

void AddDigests(Process& process) {
  // Those with calls that their history lacks, as they have not returned.
  absl::flat_hash_map<const Sequence*, std::pair<Sequence*, ArgumentsSoFar>> unfinished;
  const auto add = [&](const Membership& membership, Sequence& sequence, bool is_of_transfers) {
    if (sequence.digests.sites != 0 || sequence.issued == 0) return;
    sequence.digests.sites = HashSites(process, sequence, is_of_transfers);
    if (!membership.has(Facet::kEveryCall)) return;
    const ArgumentsSoFar arguments = HashHistory(sequence.arguments(), is_of_transfers);
    if (arguments.through < sequence.issued) {
      unfinished[&sequence] = {&sequence, arguments};
      return;
    }
    sequence.digests.arguments = arguments.hash;
    sequence.has_whole_histories =
        arguments.is_of_departures && sequence.sites().exact_through >= sequence.issued;
  };
  for (Membership& membership : process.memberships) {
    add(membership, membership.collectives, false);
    for (PeerTraffic& traffic : membership.peers) {
      add(membership, traffic.sends, true);
      add(membership, traffic.receives, true);
    }
  }
  if (unfinished.empty()) return;
  for (const Call& call : process.calls.Forwards()) {
    const std::optional<SequenceKey> key = SequenceKeyOf(call);
    if (!key || !WasIssued(call)) continue;
    const auto found = unfinished.find(SequenceOf(process.memberships[call.membership], *key));
    if (found == unfinished.end()) continue;
    auto& [sequence, arguments] = found->second;
    if (call.index != arguments.through + 1) continue;
    arguments = {MixArguments(arguments.hash, call), call.index};
    if (call.index == sequence->issued) sequence->digests.arguments = arguments.hash;
  }
}

}  // namespace ncclspy
