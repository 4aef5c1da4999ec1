#include "collector/sources/flight_recorder/settle.h"

#include <algorithm>
#include <iterator>
#include <span>

#include "collector/sources/flight_recorder/operation.h"

namespace ncclspy::flight_recorder {
namespace {

// ProcessGroupGloo numbers its calls separately, even under the name of a group that also uses
// NCCL.
void DropCpuEntriesOfGpuGroups(Dump& dump) {
  std::vector<bool> uses_gpu(dump.groups.size());
  for (const Entry& entry : dump.entries) {
    if (entry.recorder != Recorder::kGloo) uses_gpu[entry.call.membership] = true;
  }
  std::erase_if(dump.entries, [&](const Entry& e) {
    return e.recorder == Recorder::kGloo && uses_gpu[e.call.membership];
  });
}

// Gloo's entries have one name whichever recorder wrote them, but only the hook sees them finish.
void MarkGlooGroups(Dump& dump) {
  const bool is_hooked = std::ranges::any_of(dump.entries, [](const Entry& entry) {
    return entry.recorder == Recorder::kGloo && entry.call.progress == Progress::kDone;
  });
  for (Entry& entry : dump.entries) {
    if (entry.recorder != Recorder::kGloo) continue;
    dump.groups[entry.call.membership].is_gloo = true;
    if (is_hooked) entry.recorder = Recorder::kHook;
  }
}

// Gloo, and the hook for work that has no future, retire an entry without saying that it finished.
bool RetiredUnseen(const Entry& entry) {
  return entry.retired && entry.recorder != Recorder::kProcessGroup;
}

Coverage MeasureCoverage(const Dump& dump) {
  Coverage coverage = {.groups = std::vector<GroupUse>(dump.groups.size())};
  const auto& entries = dump.entries;
  const bool unbroken =
      !entries.empty() &&
      entries.back().record_id - entries.front().record_id + 1 == std::ssize(entries);
  coverage.shows_latest = std::ranges::any_of(entries, [](const Entry& entry) {
    return entry.call.progress == Progress::kDone || RetiredUnseen(entry);
  });
  coverage.shows_everything = unbroken && entries.front().record_id == 0;

  for (const Entry& entry : entries) {
    GroupUse& use = coverage.groups[entry.call.membership];
    if (!use.has_entries) use.from_the_start = entry.p2p_seq <= (entry.is_p2p ? 1 : 0);
    if (entry.recorder == Recorder::kProcessGroup && IsSendOrRecv(entry.call.op) &&
        use.has_entries && unbroken && entry.collective_seq > use.collectives) {
      use.numbering_is_skewed = true;
    }
    use.is_hooked = entry.recorder == Recorder::kHook;
    if (use.is_hooked && unbroken && coverage.shows_latest &&
        (use.has_entries || coverage.shows_everything)) {
      use.skips_collectives |= entry.collective_seq > use.collectives + !entry.is_p2p;
      use.skips_transfers |= entry.p2p_seq > use.transfers + entry.is_p2p;
    }
    use.transfers = std::max(use.transfers, entry.p2p_seq);
    use.has_entries = true;
    use.has_p2p |= entry.is_p2p || entry.p2p_seq != 0;
    use.collectives = std::max(use.collectives, entry.collective_seq);
    use.last_counted = entry.counted();
    use.counter_offset = static_cast<int64_t>(entry.collective_seq) - entry.counted();
  }
  return coverage;
}

// The length of the batch that starts a list of entries: they share a group and a number.
size_t BatchLength(std::span<const Entry> entries) {
  const Entry& first = entries.front();
  size_t length = 1;
  for (; length < entries.size() && !entries[length - 1].closes_batch; ++length) {
    const Entry& next = entries[length];
    if (next.call.membership != first.call.membership ||
        next.collective_seq != first.collective_seq || next.p2p_seq != first.p2p_seq ||
        (next.is_p2p != first.is_p2p && !next.closes_batch)) {
      break;
    }
  }
  return length;
}

void ForgetArguments(Entry& entry) {
  entry.call.op = Op::kCoalesced;
  entry.call.count = kUnknownCount;
  entry.call.dtype = DataType::kUnknown;
  entry.list = -1;
}

// Gives the entry that closes a batch of collectives the arguments of the batch's members.
void TakeArguments(std::span<const Entry> members, Dump& dump, Entry& whole) {
  const Entry& first = members.front();
  if (members.size() == 1 && !first.is_share) {
    whole.call.op = first.call.op;
    whole.call.count = first.call.count;
    whole.call.dtype = first.call.dtype;
    whole.list = first.list;
    return;
  }
  std::vector<Tensor> tensors;
  Op op = first.call.op;
  for (const Entry& member : members) {
    if (member.call.op != op) op = Op::kCoalesced;
    if (member.call.op == Op::kAllToAll || member.is_share != first.is_share) return;
    if (member.list >= 0) {
      std::ranges::copy(dump.lists[member.list].tensors, std::back_inserter(tensors));
    } else if (member.call.count != kUnknownCount) {
      tensors.push_back({member.call.count, member.call.dtype});
    } else {
      return;
    }
  }
  whole.call.op = op;
  whole.list = dump.Keep(first.is_share ? TensorList{.tensors = std::move(tensors)}
                                        : FillBatchArguments(std::move(tensors), whole.call));
}

// Only the entry that closes a batch has events, so its members never read "completed". In a dump
// of unfinished entries, a finished batch thus leaves its members behind without that entry.
void FoldBatches(Dump& dump, const Coverage& coverage) {
  std::vector<bool> uses_batches(dump.groups.size());
  for (const Entry& entry : dump.entries) {
    if (entry.recorder == Recorder::kProcessGroup &&
        (entry.closes_batch || entry.op_id > entry.collective_seq + entry.p2p_seq)) {
      uses_batches[entry.call.membership] = true;
    }
  }
  std::vector<Entry*> latest_collective(dump.groups.size());
  size_t kept = 0;
  uint16_t batches = 0;
  for (std::span<Entry> rest = dump.entries; !rest.empty();) {
    const std::span<Entry> batch = rest.first(BatchLength(rest));
    rest = rest.subspan(batch.size());
    const Entry last = batch.back();
    const auto counters = dump.counters.find(dump.groups[last.call.membership].local_id);
    const bool left_behind =
        !coverage.shows_latest && !last.closes_batch && uses_batches[last.call.membership] &&
        counters != dump.counters.end() && last.counted() <= counters->second.completed &&
        (rest.empty() || rest.front().record_id > last.record_id + 1);
    const Progress progress = left_behind ? Progress::kDone : last.call.progress;
    if (!batch.front().is_p2p) {
      Entry whole = last;
      // Part of a batch would differ from the whole on another rank. The ring may have lost its
      // start, the dump may precede its end, and another thread's entries may divide it.
      Entry*& previous = latest_collective[last.call.membership];
      const bool is_divided =
          previous != nullptr && previous->collective_seq == last.collective_seq;
      const bool lacks_start = batch.data() == dump.entries.data() && batch.front().record_id != 0;
      if (is_divided) ForgetArguments(*previous);
      if (batch.size() > 1 || is_divided || last.is_share) ForgetArguments(whole);
      if (batch.size() > 1 && last.closes_batch && !is_divided && !lacks_start)
        TakeArguments(batch.first(batch.size() - 1), dump, whole);
      previous = &(dump.entries[kept++] = whole);
      previous->call.progress = progress;
      continue;
    }
    const uint16_t group = batch.size() > 1 ? 1 + batches++ % 0xffff : 0;
    for (Entry member : batch) {
      if (!IsSendOrRecv(member.call.op)) continue;
      if (last.closes_batch || left_behind) member.call.progress = progress;
      member.call.group = group;
      dump.entries[kept++] = member;
    }
  }
  dump.entries.resize(kept);
}

// Taking a batch for separate calls would invent a deadlock, so without a stack assume one.
void GroupHookedBatches(Dump& dump, Coverage& coverage) {
  std::vector<bool> in_batch;
  in_batch.reserve(dump.stacks.size());
  for (const StackRef& stack : dump.stacks) {
    in_batch.push_back(std::ranges::count(stack->python, "batch_isend_irecv", &Frame::function) !=
                       0);
  }
  const Call* previous = nullptr;
  uint16_t batches = 0;
  for (Entry& entry : dump.entries) {
    Call& call = entry.call;
    const bool batched = entry.recorder == Recorder::kHook && entry.is_p2p &&
                         (call.stack == kNoStack || in_batch[call.stack]);
    if (batched) {
      const bool continues =
          previous != nullptr && previous->membership == call.membership &&
          (previous->progress == Progress::kDone) == (call.progress == Progress::kDone);
      call.group = continues ? previous->group : 1 + batches++ % 0xffff;
      coverage.guessed_a_batch |=
          continues && call.stack == kNoStack && call.progress != Progress::kDone;
    }
    previous = batched ? &call : nullptr;
  }
}

// A collective whose events were lost stays "scheduled" even when later ones have finished.
void DoubtUnfinished(Dump& dump) {
  std::vector<bool> later_is_done(dump.groups.size());
  for (auto entry = dump.entries.rbegin(); entry != dump.entries.rend(); ++entry) {
    Progress& progress = entry->call.progress;
    if (progress == Progress::kDone) {
      if (!entry->is_p2p) later_is_done[entry->call.membership] = true;
    } else if (RetiredUnseen(*entry) || (!entry->is_p2p && later_is_done[entry->call.membership])) {
      progress = Progress::kUnknown;
    }
  }
}

}  // namespace

void SettleEntries(Dump& dump) {
  dump.is_hooked = !dump.entries.empty() && dump.entries.back().recorder == Recorder::kHook;
  if (std::ranges::find(dump.entries, Recorder::kGloo, &Entry::recorder) != dump.entries.end()) {
    DropCpuEntriesOfGpuGroups(dump);
    MarkGlooGroups(dump);
  }
  dump.coverage = MeasureCoverage(dump);
  FoldBatches(dump, dump.coverage);
  GroupHookedBatches(dump, dump.coverage);
  DoubtUnfinished(dump);
  dump.settled.reserve(dump.entries.size());
  for (const Entry& entry : dump.entries) {
    SettledEntry& settled = dump.settled.emplace_back();
    settled.call = entry.call;
    settled.call.index = entry.collective_seq;
    settled.list = entry.list;
    settled.is_p2p = entry.is_p2p;
    settled.retired = entry.retired;
  }
  dump.entries = std::vector<Entry>();  // The next dump reuses the memory.
}

}  // namespace ncclspy::flight_recorder
