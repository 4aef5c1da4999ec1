#include "collector/sources/flight_recorder/merge.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "absl/strings/str_cat.h"
#include "collector/base/parallel.h"
#include "collector/sources/flight_recorder/mixed_groups.h"
#include "collector/sources/group_label.h"
#include "collector/sources/normalise.h"
#include "collector/sources/pools.h"

namespace ncclspy::flight_recorder {
namespace {

// What all of a job's dumps show of one group.
struct SharedGroup {
  bool has_entries = false;
  bool has_p2p = false;
  bool pairs_are_countable = true;
  bool numbering_is_skewed = false;
  bool is_gloo = false;
  bool is_mixed = false;  // Another backend shares its numbers.
  MixedGroup mixed;
  int64_t counter_offset = 0;
  std::set<int64_t> enqueued;
  std::map<uint64_t, int64_t> local_id_by_layout;
};

// By name and ranks: the parts of a split share one name.
using SharedGroups = std::map<std::string, std::map<const std::vector<int>*, SharedGroup>>;

// Equal for ranks that used the same pg_ids, which are then likely to mean the same roles.
uint64_t LayoutOf(const Dump& dump) {
  uint64_t layout = dump.groups.size();
  for (const auto& [id, counters] : dump.counters) layout = ContentHash(layout, id);
  return layout;
}

// pg_status is keyed by pg_id, which only entries link to a group. But pg_ids and numeric names
// both rise in order of creation, so two lists of equal length pair up.
void PairCountersInOrder(Dump& dump) {
  const auto numeric = [](const Group& group) {
    return !group.name.empty() && group.name.size() < 9 &&
           group.name.find_first_not_of("0123456789") == std::string::npos;
  };
  if (dump.groups.size() != dump.counters.size() ||
      (dump.groups.size() > 1 && !std::ranges::all_of(dump.groups, numeric))) {
    return;
  }
  std::vector<std::pair<Group*, int64_t>> pairs;
  pairs.reserve(dump.groups.size());
  for (Group& group : dump.groups) pairs.emplace_back(&group, 0);
  std::ranges::sort(pairs, {},
                    [](auto& p) { return std::pair(p.first->name.size(), p.first->name); });
  auto counters = dump.counters.begin();
  for (auto& [group, id] : pairs) {
    id = (counters++)->first;
    if (group->local_id >= 0 && group->local_id != id) return;
  }
  for (auto& [group, id] : pairs) group->local_id = id;
}

class JobMerger {
 public:
  explicit JobMerger(std::span<Dump> dumps) : dumps_(dumps) {
    for (Dump& dump : dumps_) {
      hooked_ |= dump.is_hooked;
      Share(dump, dump.coverage);
      PairCountersInOrder(dump);
    }
    for (Dump& dump : dumps_) BorrowLocalIds(dump);
  }

  void AddProcesses(const std::string& job_id, Evidence& evidence) {
    const size_t first = evidence.processes.size();
    evidence.processes.resize(first + dumps_.size());
    const std::span<Process> processes = std::span(evidence.processes).subspan(first);
    ParallelFor(dumps_.size(), [&](size_t i) {
      processes[i] = Convert(dumps_[i], dumps_[i].coverage);
      dumps_[i].settled = std::vector<SettledEntry>();
    });
    for (size_t i = 0; i < dumps_.size(); ++i) {
      NoteMixedMembers(dumps_[i], dumps_[i].coverage, processes[i]);
      dumps_[i] = {};
    }
    for (const auto& [name, parts] : shared_) {
      for (const auto& [ranks, shared] : parts) SeparateBackends(shared.mixed);
    }
    ParallelFor(processes.size(), [&](size_t i) {
      Process& process = processes[i];
      process.launch.job_id = job_id;
      // Every job has a group 0, and an id in common would join them.
      for (Membership& membership : process.memberships) {
        if (!job_id.empty()) absl::StrAppend(&membership.id, " of ", job_id);
      }
      Normalise(process);
    });
  }

 private:
  SharedGroup& SharedOf(const Group& group) { return shared_[group.name][group.ranks.get()]; }
  const SharedGroup& SharedOf(const Group& group) const {
    return shared_.at(group.name).at(group.ranks.get());
  }

  static const Counters* CountersOf(const Dump& dump, const Group& group) {
    const auto found = dump.counters.find(group.local_id);
    return group.local_id < 0 || found == dump.counters.end() ? nullptr : &found->second;
  }

  // How many calls the group's other backend was given after the dump's last entry.
  static uint64_t LaterCalls(const Dump& dump, const Coverage& coverage, size_t place) {
    const GroupUse& use = coverage.groups[place];
    const Counters* counters = CountersOf(dump, dump.groups[place]);
    if (!use.is_hooked || !coverage.shows_latest || counters == nullptr) return 0;
    return std::max<int64_t>(counters->enqueued - use.last_counted, 0);
  }

  void NoteMixedMembers(const Dump& dump, const Coverage& coverage, Process& process) {
    for (size_t i = 0; i < dump.groups.size(); ++i) {
      SharedGroup& shared = SharedOf(dump.groups[i]);
      if (!shared.is_mixed) continue;
      const Counters* counters = CountersOf(dump, dump.groups[i]);
      const uint64_t later_calls = LaterCalls(dump, coverage, i);
      shared.mixed.members.push_back(
          {.process = &process,
           .membership = static_cast<uint16_t>(i),
           .shows_latest = coverage.shows_latest,
           .shows_everything = coverage.shows_everything,
           .later_calls = later_calls,
           .may_be_waiting = (later_calls > 0 || !coverage.groups[i].has_entries) &&
                             counters != nullptr && counters->completed < counters->enqueued});
    }
  }

  void Share(const Dump& dump, const Coverage& coverage) {
    const uint64_t layout = LayoutOf(dump);
    for (size_t i = 0; i < dump.groups.size(); ++i) {
      const Group& group = dump.groups[i];
      const GroupUse& use = coverage.groups[i];
      SharedGroup& shared = SharedOf(group);
      shared.has_entries |= use.has_entries;
      shared.has_p2p |= use.has_p2p;
      if (use.has_entries) shared.counter_offset = use.counter_offset;
      shared.numbering_is_skewed |= use.numbering_is_skewed;
      shared.is_gloo |= group.is_gloo;
      shared.is_mixed |=
          use.skips_collectives || use.skips_transfers || LaterCalls(dump, coverage, i) > 0;
      shared.mixed.other_has_collectives |= use.skips_collectives;
      shared.mixed.other_has_transfers |= use.skips_transfers;
      shared.pairs_are_countable &=
          coverage.shows_everything && coverage.shows_latest && use.from_the_start;
      if (group.local_id >= 0) shared.local_id_by_layout[layout] = group.local_id;
      if (group.ranks && (group.name == "0" || group.description == "default_pg")) {
        world_size_ = std::max<int>(world_size_, group.ranks->size());
      }
    }
  }

  // Takes a group's pg_id from another member that used the same ones.
  void BorrowLocalIds(Dump& dump) {
    const uint64_t layout = LayoutOf(dump);
    std::set<int64_t> taken;
    for (const Group& group : dump.groups) taken.insert(group.local_id);
    for (Group& group : dump.groups) {
      SharedGroup& shared = SharedOf(group);
      const auto lent = shared.local_id_by_layout.find(layout);
      if (group.local_id < 0 && lent != shared.local_id_by_layout.end() &&
          taken.insert(lent->second).second) {
        group.local_id = lent->second;
      }
      if (const Counters* counters = CountersOf(dump, group))
        shared.enqueued.insert(counters->enqueued);
    }
  }

  // How many collectives a rank issued and finished, as far as its counters and entries agree.
  Sequence CountCollectives(const Dump& dump, const Coverage& coverage, size_t place,
                            bool all_counters_placed) const {
    const SharedGroup& shared = SharedOf(dump.groups[place]);
    if (shared.numbering_is_skewed) return {.issued_is_minimum = true};
    const GroupUse& use = coverage.groups[place];
    const Counters* counters = CountersOf(dump, dump.groups[place]);
    // Without an entry on any rank, only agreement shows that the counters are not of sends.
    if (counters != nullptr && !shared.has_p2p &&
        (shared.has_entries || shared.enqueued.size() == 1)) {
      const int64_t offset = use.has_entries      ? use.counter_offset
                             : shared.has_entries ? shared.counter_offset
                             : hooked_            ? 1
                                                  : 0;
      const auto number = [&](int64_t counter) -> uint64_t {
        return counter < 0 ? 0 : std::max<int64_t>(counter + offset, 0);
      };
      const bool entries_decide = use.has_entries && coverage.shows_latest;
      const uint64_t issued =
          entries_decide ? use.collectives : std::max(use.collectives, number(counters->enqueued));
      return {.issued = issued, .completed = std::min(number(counters->completed), issued)};
    }
    const bool never_used = counters == nullptr && all_counters_placed;
    const bool exact =
        use.has_entries
            ? coverage.shows_latest || (counters && counters->enqueued == use.last_counted)
            : never_used || (coverage.shows_everything && coverage.shows_latest);
    return {.issued = use.collectives, .issued_is_minimum = !exact};
  }

  void AddMemberships(const Dump& dump, const Coverage& coverage, Process& process) const {
    const size_t placed =
        std::ranges::count_if(dump.groups, [&](auto& g) { return CountersOf(dump, g); });
    const bool all_placed = placed != 0 && placed == dump.counters.size();
    for (size_t i = 0; i < dump.groups.size(); ++i) {
      const Group& group = dump.groups[i];
      const SharedGroup& shared = SharedOf(group);
      const bool is_default = group.name == "0" || group.description == "default_pg";
      Membership membership = {
          .id = "pg:" + group.name, .rank = group.own_rank, .global_ranks = group.ranks};
      membership.name = is_default ? "world" : GroupLabel(group.description, group.name);
      if (shared.is_gloo) membership.backend = Backend::kGloo;
      if (group.ranks != nullptr) {
        const std::vector<int>& ranks = *group.ranks;
        const auto& parts = shared_.at(group.name);
        if (parts.size() - parts.count(nullptr) > 1)
          absl::StrAppend(&membership.id, "@", ranks[0], "+", ranks.size());
        membership.size = static_cast<int>(ranks.size());
        const bool in_place = dump.rank < membership.size && ranks[dump.rank] == dump.rank;
        membership.rank =
            in_place ? dump.rank : std::ranges::find(ranks, dump.rank) - ranks.begin();
      } else if (is_default) {
        membership.size = world_size_;
        membership.rank = dump.rank;
      }
      membership.collectives = CountCollectives(dump, coverage, i, all_placed);
      membership.peers_incomplete =
          !shared.pairs_are_countable && (shared.has_p2p || !shared.has_entries);
      if (shared.numbering_is_skewed && process.losses.empty()) {
        process.losses.emplace_back(
            "PyTorch counted batches of sends and receives as collectives, as it did before 2.6, "
            "so "
            "that group's collectives cannot be matched");
      }
      process.memberships.push_back(std::move(membership));
    }
  }

  void AddCalls(Dump& dump, const Coverage& coverage, Process& process) const {
    std::vector<const SharedGroup*> shared;
    shared.reserve(dump.groups.size());
    for (const Group& group : dump.groups) shared.push_back(&SharedOf(group));
    std::map<std::pair<uint16_t, int>, PeerTraffic> traffic;
    std::vector<bool> seen_unfinished(dump.groups.size());
    std::vector<Call>& calls = process.calls.Edit();
    calls.reserve(dump.settled.size());
    for (const SettledEntry& entry : dump.settled) {
      Call& call = calls.emplace_back(entry.call);
      call.index = 0;
      Membership& membership = process.memberships[call.membership];
      const bool unfinished =
          call.progress != Progress::kDone && call.progress != Progress::kUnknown;
      Sequence* sequence = nullptr;
      if (!entry.is_p2p && !shared[call.membership]->numbering_is_skewed) {
        sequence = &membership.collectives;
        call.index = entry.call.index;
        if (entry.list >= 0) {
          membership.tensor_lists.push_back(std::move(dump.lists[entry.list]));
          membership.tensor_lists.back().index = call.index;
        }
      } else if (entry.is_p2p && call.peer < 0) {
        membership.peers_incomplete = true;
      } else if (entry.is_p2p && shared[call.membership]->pairs_are_countable) {
        PeerTraffic& pair = traffic[{call.membership, call.peer}];
        sequence = call.op == Op::kSend ? &pair.sends : &pair.receives;
        call.index = ++sequence->issued;
        if (!sequence->completed) sequence->completed = 0;
      }
      if (sequence != nullptr && call.progress == Progress::kDone) {
        sequence->completed = std::max(sequence->completed.value_or(0), call.index);
      }
      // The counters lag behind the entries, and a dump of unfinished entries has all of them.
      if (sequence != nullptr && unfinished && !entry.is_p2p && call.index != 0 &&
          !seen_unfinished[call.membership]) {
        seen_unfinished[call.membership] = true;
        if (!coverage.shows_latest || sequence->completed >= call.index)
          sequence->completed = call.index - 1;
      }
      // The watchdog retires work that has not finished only when it fails.
      if (unfinished &&
          (entry.retired || (dump.timeout > 0 && process.sampled - call.entered >= dump.timeout))) {
        membership.timed_out = true;
      }
    }
    for (auto& [key, pair] : traffic) {
      pair.peer = key.second;
      process.memberships[key.first].peers.push_back(std::move(pair));
    }
  }

  Process Convert(Dump& dump, const Coverage& coverage) const {
    Process process = {.source = Source::kFlightRecorder,
                       .path = dump.path,
                       .launch = {.torch = {dump.rank, world_size_}},
                       .nccl_version = dump.nccl_version};
    // A dump has no time of its own. Its file's will do, unless that is the time of a later copy.
    const Nanos last = dump.settled.empty() ? 0 : dump.settled.back().call.entered;
    process.sampled =
        last == 0 ? dump.written : std::clamp(dump.written, last, last + dump.timeout);
    process.last_alive = process.sampled;
    if (!dump.settled.empty()) process.started = dump.settled.front().call.entered;
    process.stacks = std::move(dump.stacks);
    AddMemberships(dump, coverage, process);
    AddCalls(dump, coverage, process);
    if (coverage.guessed_a_batch) {
      process.losses.emplace_back(
          "the dump has no stacks, so sends and receives in a row were taken for one batch, which "
          "can "
          "hide a deadlock (use a pickle dump)");
    }
    return process;
  }

  std::span<Dump> dumps_;
  SharedGroups shared_;
  int world_size_ = 0;
  bool hooked_ = false;
};

}  // namespace

Evidence MergeDumps(std::vector<Dump> dumps) {
  Evidence evidence;
  std::set<int> ranks;
  if (std::ranges::all_of(dumps,
                          [&](const Dump& dump) { return ranks.insert(dump.rank).second; })) {
    JobMerger(dumps).AddProcesses("", evidence);
    return evidence;
  }
  // A rank has several dumps, so each series of file names is a job of its own.
  std::map<std::string, std::vector<Dump>> jobs;
  for (Dump& dump : dumps) jobs[dump.series].push_back(std::move(dump));
  for (auto& [series, job] : jobs) JobMerger(job).AddProcesses(series, evidence);
  return evidence;
}

}  // namespace ncclspy::flight_recorder
