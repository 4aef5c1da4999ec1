// The fields of every record in a snapshot, in their order. Writer and reader both walk these
// lists. Add a field at the end of its list: older readers pass over it, and older files leave it
// at its default.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

#include "collector/model/evidence.h"

namespace ncclspy::snapshot {

// Numbers refer to Tables::strings.
struct StoredFrame {
  uint32_t function = 0;
  uint32_t file = 0;
  int line = 0;
  uint32_t module = 0;
  uint64_t offset = 0;
};

// Numbers refer to Tables::frames.
struct StoredStack {
  uint64_t site = 0;
  std::vector<uint32_t> python;
  std::vector<uint32_t> native;
  bool python_is_earlier = false;
};

// What processes and events share. They refer to a stack or a rank list by its position plus one.
struct Tables {
  std::vector<std::string> strings;
  std::vector<StoredFrame> frames;
  std::vector<StoredStack> stacks;
  std::vector<std::vector<int>> rank_lists;
};

template <typename Record, typename Wanted>
concept Is = std::same_as<std::remove_const_t<Record>, Wanted>;

void Fields(auto& walk, Is<StoredFrame> auto& r) {
  walk(r.function, r.file, r.line, r.module, r.offset);
}
void Fields(auto& walk, Is<StoredStack> auto& r) {
  walk(r.site, r.python, r.native, r.python_is_earlier);
}
void Fields(auto& walk, Is<Tables> auto& r) { walk(r.strings, r.frames, r.stacks, r.rank_lists); }

void Fields(auto& walk, Is<std::pair<std::string, std::string>> auto& r) {
  walk(r.first, r.second);
}
void Fields(auto& walk, Is<History> auto& r) {
  walk(r.departures, r.exact_through, r.block_size, r.prefix_hashes, r.latest_hashes,
       r.hashed_through);
}
void Fields(auto& walk, Is<Histories> auto& r) { walk(r.arguments, r.sites); }
void Fields(auto& walk, Is<Digests> auto& r) { walk(r.arguments, r.sites); }
void Fields(auto& walk, Is<Sequence> auto& r) {
  walk(r.issued, r.issued_is_minimum, r.completed, r.histories, r.digests, r.has_whole_histories);
}
void Fields(auto& walk, Is<CallList::Chunk> auto& r) {
  walk(r.calls, r.memberships, r.has_call_under_way, r.longest_pause);
}
void Fields(auto& walk, Is<PeerTraffic> auto& r) { walk(r.peer, r.sends, r.receives); }
void Fields(auto& walk, Is<SiteCount> auto& r) { walk(r.stack, r.calls); }
void Fields(auto& walk, Is<Gpu> auto& r) { walk(r.device, r.uuid, r.pci_address); }
void Fields(auto& walk, Is<LinkEnd> auto& r) {
  walk(r.rank, r.peer, r.channel, r.pattern, r.posted, r.ready, r.passed_on, r.done,
       r.before_operation, r.moved, r.in_flight);
}
void Fields(auto& walk, Is<KernelCount> auto& r) {
  walk(r.channel, r.pattern, r.started, r.finished, r.operation, r.moved);
}
void Fields(auto& walk, Is<Transport> auto& r) {
  walk(r.hash, r.nodes, r.sends, r.receives, r.kernels, r.launched, r.last_launch, r.watched_until,
       r.ended, r.is_incomplete, r.launched_transfers);
}
void Fields(auto& walk, Is<Tensor> auto& r) { walk(r.count, r.dtype); }
void Fields(auto& walk, Is<TensorList> auto& r) { walk(r.index, r.tensors, r.received); }
void Fields(auto& walk, Is<Membership> auto& r) {
  walk(r.id, r.name, r.parent_id, r.created_by, r.size, r.rank, r.global_ranks, r.gpu, r.state,
       r.created, r.ended, r.collectives, r.peers, r.splits, r.site_counts, r.polls_began,
       r.last_poll, r.timed_out, r.unseen_graph_launches, r.peers_incomplete, r.alias_id,
       r.id_is_stale, r.has_watchdog, r.polled_by_caller, r.excluded, r.backend, r.transport,
       r.tensor_lists);
}
void Fields(auto& walk, Is<RankClaim> auto& r) { walk(r.rank, r.world_size); }
void Fields(auto& walk, Is<Launch> auto& r) {
  walk(r.job_id, r.master, r.restart_count, r.local_rank, r.torch, r.mpi, r.slurm, r.agent_restarts,
       r.local_size);
}
void Fields(auto& walk, Is<NcclError> auto& r) {
  walk(r.time, r.result, r.op, r.membership, r.text);
}
void Fields(auto& walk, Is<CurrentStack> auto& r) {
  walk(r.stack, r.pids, r.thread_name, r.is_main_thread, r.in_child);
}
void Fields(auto& walk, Is<Inspection> auto& r) {
  walk(r.state, r.cpu_cores, r.io_bytes_per_second, r.stacks, r.in_cuda_synchronize, r.age);
}
void Fields(auto& walk, Is<PythonException> auto& r) {
  walk(r.time, r.occasion, r.type, r.message, r.traceback);
}
void Fields(auto& walk, Is<SentSignal> auto& r) {
  walk(r.time, r.signal, r.sender, r.after_failure);
}
void Fields(auto& walk, Is<BackwardPass> auto& r) {
  walk(r.number, r.steps_before, r.began, r.stepped);
}
void Fields(auto& walk, Is<ModuleTurn> auto& r) { walk(r.began, r.name, r.thread); }
void Fields(auto& walk, Is<Training> auto& r) { walk(r.passes, r.module_turns, r.module_names); }
void Fields(auto& walk, Is<StepTimes> auto& r) {
  walk(r.first, r.steps, r.work, r.wait, r.longest_work, r.host_bound_work, r.elements,
       r.has_waited);
}
void Fields(auto& walk, Is<LaunchTotals> auto& r) { walk(r.launches, r.work, r.wait); }
void Fields(auto& walk, Is<SiteTimes> auto& r) {
  walk(r.stack, r.previous_stack, r.membership, r.op, r.count, r.begins_step, r.follows_collective,
       r.run, r.recent);
}
void Fields(auto& walk, Is<Times> auto& r) { walk(r.counted_by, r.latest, r.windows, r.sites); }
void Fields(auto& walk, Is<Timing> auto& r) {
  walk(r.host, r.gpu, r.lacks_steps, r.lacks_sites, r.lacks_threads, r.sees_gpu_waits);
}
void Fields(auto& walk, Is<Process> auto& r) {
  Nanos unused = 0;
  walk(r.source, r.path, r.host, r.node, r.pod, r.pid, r.pid_namespace, r.start_ticks, r.program,
       r.launch, r.nccl_version, r.settings, r.clock, r.unix_offset, r.started, r.sampled,
       r.last_alive, r.last_alive_error, r.liveness, r.exit_status, r.silent, r.memberships,
       r.calls, r.stacks, r.errors, r.inspection, r.losses, r.memberships_incomplete, r.gpu_moved,
       r.longest_pause, unused, r.output, r.watchdog_reported, r.parent_pid, r.fatal_signal,
       r.out_of_memory, r.signalled, r.exceptions, r.training, r.timing);
}
void Fields(auto& walk, Is<Circumstances> auto& r) {
  walk(r.is_timed, r.last_line, r.steps_at_first, r.steps_at_last, r.steps_at_end,
       r.connected_later, r.shape, r.raised, r.led_to_another, r.times_raised, r.has_ranked_speaker,
       r.named_first, r.was_stopped, r.names_tasks, r.is_guessed);
}
void Fields(auto& walk, Is<Event> auto& r) {
  walk(r.code, r.role, r.severity, r.text, r.ranks, r.host, r.pid, r.unix_time, r.file, r.line,
       r.repeats, r.traceback, r.job_of_process, r.covers_earlier_attempts, r.log_time,
       r.exit_status, r.lacks_ranks, r.circumstances);
}

// Calls are stored by column, which compresses better than by row. `walk.Column` gets whether to
// store differences from the row before, then how to get and how to set the value.
#define NCCLSPY_COLUMN(field, as_differences)                                             \
  walk.Column(                                                                            \
      rows, as_differences, [](const auto& row) { return static_cast<uint64_t>(field); }, \
      [](auto& row, uint64_t value) { field = static_cast<decltype(field)>(value); })

auto& CallIn(Is<Call> auto& row) { return row; }
auto& CallIn(Is<Departure> auto& row) { return row.call; }

template <typename Row>
concept CallRow = Is<Row, Call> || Is<Row, Departure>;

template <typename Rows>
void Columns(auto& walk, Rows& rows) {
  if constexpr (Is<typename Rows::value_type, Departure>) NCCLSPY_COLUMN(row.distance, false);
  NCCLSPY_COLUMN(CallIn(row).index, true);
  NCCLSPY_COLUMN(CallIn(row).count, true);
  NCCLSPY_COLUMN(CallIn(row).entered, true);
  NCCLSPY_COLUMN(CallIn(row).duration_us, false);
  NCCLSPY_COLUMN(CallIn(row).stack, true);
  NCCLSPY_COLUMN(CallIn(row).peer, true);
  NCCLSPY_COLUMN(CallIn(row).membership, false);
  NCCLSPY_COLUMN(CallIn(row).group, true);
  NCCLSPY_COLUMN(CallIn(row).op, false);
  NCCLSPY_COLUMN(CallIn(row).dtype, false);
  NCCLSPY_COLUMN(CallIn(row).reduction, false);
  NCCLSPY_COLUMN(CallIn(row).outcome, false);
  NCCLSPY_COLUMN(CallIn(row).progress, false);
  NCCLSPY_COLUMN(CallIn(row).thread, false);
  NCCLSPY_COLUMN(CallIn(row).stream, false);
  NCCLSPY_COLUMN(CallIn(row).result, false);
  NCCLSPY_COLUMN(CallIn(row).from_graph, false);
  NCCLSPY_COLUMN(CallIn(row).in_handler, false);
  NCCLSPY_COLUMN(CallIn(row).form, false);
}
#undef NCCLSPY_COLUMN

}  // namespace ncclspy::snapshot
