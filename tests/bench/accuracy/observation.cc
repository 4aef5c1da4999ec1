#include "tests/bench/accuracy/observation.h"

#include <algorithm>
#include <csignal>
#include <map>
#include <memory>
#include <set>

#include "absl/strings/str_cat.h"
#include "tests/bench/accuracy/real_segment.h"
#include "tests/bench/accuracy/recorded_history.h"

namespace ncclspy::accuracy {
namespace {

constexpr Nanos kBeat = 10 * kMillisecond;
constexpr Nanos kPollInterval = 100 * kMillisecond;
constexpr Nanos kMarkerInterval = 250 * kMillisecond;
constexpr Nanos kPollPause = kSecond;

const std::vector<StackRef>& SiteStacks() {
  static const std::vector<StackRef> stacks = [] {
    std::vector<StackRef> all;
    for (const char* name : kSiteNames) {
      const int line = 10 * (std::ssize(all) + 1);
      all.push_back(std::make_shared<const Stack>(
          Stack{.site = Random(line).Next(), .python = {{name, "train.py", line}}}));
    }
    return all;
  }();
  return stacks;
}

class Observer {
 public:
  Observer(const Trial& trial, const std::vector<int>& numbering, int rank)
      : trial_(trial),
        program_(trial.program),
        numbering_(numbering),
        rank_(rank),
        host_(program_.HostOf(rank)),
        trace_(trial.trace.ranks[rank]),
        until_(std::min(trial.sampled[host_], trace_.ended)) {}

  Process Observe() && {
    DescribeProcess();
    for (size_t i = 0; i < trace_.steps.size() && trace_.steps[i].entered <= until_; ++i) {
      const Step& step = program_.scripts[rank_][i];
      if (step.action == Action::kCreate) Create(step, trace_.steps[i]);
      if (step.action == Action::kLaunch) Launch(step, trace_.steps[i]);
      if (step.action == Action::kDestroy) Destroy(step, trace_.steps[i]);
    }
    if (trace_.aborted <= until_) Abort();
    if (process_.calls.empty()) return {};
    process_.started = process_.calls[0].entered;
    DescribeLiveness();
    FillSequences();
    if (program_.real_segment_size != nullptr) {
      process_ = ThroughRealSegment(std::move(process_), program_.real_segment_size);
    } else {
      FillHistories();
      WrapRings();
    }
    FillCompleted();
    Inspect();
    return std::move(process_);
  }

 private:
  Nanos Local(Nanos time) const { return time + clock_offset_; }

  void DescribeProcess() {
    Random host_random(trial_.seed * 1000 + host_);
    clock_offset_ = host_random.Between(100 * kSecond, 10'000'000 * kSecond);
    const Nanos wall_clock_error = host_random.OneOf({0, 0, 0, 2, -90}) * kSecond;
    process_ = {.host = absl::StrCat("node", host_),
                .pid = 4000 + rank_ % program_.ranks_per_host,
                .pid_namespace = 1,
                .start_ticks = static_cast<uint64_t>(clock_offset_ / kBeat),
                .program = "/usr/bin/python3",
                .launch = {.job_id = "4711"},
                .nccl_version = 22809,
                .clock = absl::StrCat("boot", host_),
                .unix_offset = 1'800'000'000 * kSecond - clock_offset_ + wall_clock_error,
                .stacks = SiteStacks()};
    ncclspy::Launch& launch = process_.launch;
    launch.local_rank = std::ranges::count_if(program_.groups[0].ranks, [&](int other) {
      return program_.HostOf(other) == host_ && numbering_[other] < numbering_[rank_];
    });
    if (program_.launcher == Launcher::kTorchrun) launch.master = "node0:29500";
    (program_.launcher == Launcher::kTorchrun ? launch.torch
     : program_.launcher == Launcher::kMpi ? launch.mpi
                                           : launch.slurm) = {numbering_[rank_], program_.ranks()};
  }

  // Only an exit has an exact time. Any other end lies somewhere after the last heartbeat.
  void DescribeLiveness() {
    process_.sampled = Local(trial_.sampled[host_]);
    const bool ended = trace_.ended == until_;
    if (ended && trace_.exit_status) {
      process_.liveness = Liveness::kExited;
      process_.exit_status = trace_.exit_status;
      process_.last_alive = Local(until_);
      return;
    }
    process_.liveness = ended ? Liveness::kDead : Liveness::kAlive;
    // A busy host delays its ranks' beats by about as much, and now and then their very last one.
    Random random(trial_.seed * 64 + rank_);
    const Nanos delay =
        Random(trial_.seed * 1000 + host_).Percent(70) ? program_.heartbeat_delay : 0;
    process_.longest_pause = kBeat + random.Between(delay / 2, delay);
    const Nanos since_beat = random.Between(0, random.Percent(20) ? process_.longest_pause : kBeat);
    process_.last_alive = std::max(Local(until_ - since_beat), process_.calls.back().entered);
    for (const Membership& membership : process_.memberships) {
      process_.last_alive = std::max(process_.last_alive, membership.last_poll);
    }
    process_.last_alive_error = process_.longest_pause;
    // Of the launchers, only torchrun has the preload.
    if (!ended || program_.launcher != Launcher::kTorchrun || trial_.stops.empty()) return;
    const LauncherStop& stop = trial_.stops[rank_];
    process_.fatal_signal = until_ >= stop.time        ? SIGTERM
                            : trace_.aborted != kNever ? SIGABRT
                                                       : SIGKILL;
    process_.parent_pid = 1;
    if (until_ >= stop.time)
      process_.signalled = {Local(stop.time), SIGTERM, process_.parent_pid, stop.after_failure};
  }

  void Inspect() {
    if (!program_.inspected || process_.ended()) return;
    const auto current =
        std::ranges::upper_bound(trace_.steps, until_, {}, &StepTimes::entered) - 1;
    const Action action = program_.scripts[rank_][current - trace_.steps.begin()].action;
    process_.inspection = {.in_cuda_synchronize =
                               action == Action::kSync && current->returned > until_};
  }

  int RankIn(int group, int rank) const {
    return std::ranges::count_if(program_.groups[group].ranks,
                                 [&](int other) { return numbering_[other] < numbering_[rank]; });
  }

  Call& AddCall(Op op, int group, Site site, const StepTimes& times) {
    const bool returned = times.returned <= until_;
    const Nanos previous = process_.calls.empty() ? 0 : process_.calls.back().entered;
    return process_.calls.Edit().emplace_back(
        Call{.entered = std::max(Local(times.entered), previous + 1),
             .duration_us =
                 static_cast<uint32_t>(returned ? (times.returned - times.entered) / 1000 : 0),
             .stack = static_cast<uint32_t>(site),
             .membership = membership_of_.at(group),
             .op = op,
             .outcome = returned ? Outcome::kReturned : Outcome::kInCall,
             .thread = 1});
  }

  void Create(const Step& step, const StepTimes& times) {
    const Group& group = program_.groups[step.group];
    const bool ready = times.returned <= until_;
    const bool knows_members = ready || group.split == 0;
    const int device = rank_ % program_.ranks_per_host;
    membership_of_[step.group] = process_.memberships.size();
    process_.memberships.push_back(
        {.id = group.name,
         .parent_id = group.split != 0 ? program_.groups[0].name : "",
         .created_by = group.split != 0 ? Op::kSplit : Op::kInit,
         .size = knows_members ? static_cast<int>(group.ranks.size()) : 0,
         .rank = knows_members ? RankIn(step.group, rank_) : -1,
         .gpu = ready ? Gpu{device, absl::StrCat("GPU-", rank_), absl::StrCat("0000:1", device)}
                      : Gpu{},
         .state = ready ? CommState::kReady : CommState::kCreating,
         .created = Local(times.entered)});
    if (group.split == 0) {
      AddCall(Op::kInit, step.group, step.site, times);
    } else {
      Call& call = AddCall(Op::kSplit, 0, step.site, times);
      call.index = ++process_.memberships[0].splits;
      call.peer = step.group;
    }
  }

  Progress ProgressAt(const StepTimes& times) const {
    if (!program_.gpu_progress || times.returned > until_) return Progress::kUnknown;
    if (times.finished <= until_) return Progress::kDone;
    return times.started <= until_ ? Progress::kStarted : Progress::kQueued;
  }

  void Launch(const Step& step, const StepTimes& times) {
    const bool grouped = step.operations.size() > 1;
    groups_ += grouped;
    for (const Operation& operation : step.operations) {
      Call& call = AddCall(operation.op, step.group, step.site, times);
      call.count = operation.count;
      call.dtype = operation.dtype;
      if (HasReduction(call.op)) call.reduction = operation.reduction;
      if (operation.peer >= 0) call.peer = RankIn(step.group, operation.peer);
      call.group = grouped ? groups_ : 0;
      call.stream = program_.stream_per_group ? call.membership + 1 : 1;
      call.progress = ProgressAt(times);
      call.from_graph = step.in_graph;
    }
    const bool is_watched = program_.polls && !step.in_graph;
    if (is_watched && times.returned <= until_) Poll(membership_of_.at(step.group), times);
    NoteMovement(times, is_watched);
  }

  // The heartbeat looks at the markers now and then. A watchdog notices only work that it had found
  // unfinished.
  void NoteMovement(const StepTimes& times, bool is_watched) {
    if (times.finished > until_ || (!program_.gpu_progress && !is_watched)) return;
    const Nanos interval = program_.polls ? kPollInterval : kMarkerInterval;
    const Nanos noticed = times.finished + interval - Local(times.finished) % interval;
    if (noticed <= until_ && (program_.gpu_progress || noticed - interval > times.returned))
      process_.gpu_moved = std::max(process_.gpu_moved, Local(noticed));
  }

  // The watchdog wakes at a fixed rate, and polls the communicators that have unfinished work.
  void Poll(uint16_t index, const StepTimes& times) {
    const Nanos phase = rank_ * 7 * kMillisecond % kPollInterval;
    const auto tick_before = [&](Nanos time) { return time - Local(time + phase) % kPollInterval; };
    const Nanos first = tick_before(times.returned) + kPollInterval;
    const Nanos last = tick_before(std::min({times.finished, until_, trace_.aborted}));
    Membership& membership = process_.memberships[index];
    membership.has_watchdog |= first <= until_;  // It polls for finished work too, once.
    if (last < first) return;
    if (Local(first) - membership.last_poll >= kPollPause) membership.polls_began = Local(first);
    membership.last_poll = std::max(membership.last_poll, Local(last));
  }

  void Destroy(const Step& step, const StepTimes& times) {
    const Call& call = AddCall(Op::kDestroy, step.group, step.site, times);
    Membership& membership = process_.memberships[call.membership];
    membership.state = times.returned <= until_ ? CommState::kDestroyed : CommState::kDestroying;
    membership.ended = call.entered;
  }

  void Abort() {
    const StepTimes times = {.entered = trace_.aborted, .returned = trace_.aborted + kBeat};
    Destroy({.group = trace_.aborted_group}, times);
    Call& call = process_.calls.Edit().back();
    call.op = Op::kAbort;
    call.stack = kNoStack;
    call.thread = 2;
    if (call.outcome == Outcome::kReturned) {
      process_.memberships[call.membership].state = CommState::kAborted;
    }
  }

  // Whether the table of counters has, or has room for, the transfer's peer and direction.
  bool IsCounted(const Call& call) {
    const std::tuple key(call.membership, call.op, call.peer);
    if (program_.real_segment_size != nullptr ||
        std::ssize(counters_) < program_.most_peer_counters)
      counters_.insert(key);
    if (counters_.contains(key)) return true;
    process_.memberships[call.membership].peers_incomplete = true;
    process_.losses = {"the table of peers filled up, so some calls were not counted"};
    return false;
  }

  // Null for a call that takes no place in a sequence.
  Sequence* SequenceOf(const Call& call) {
    Membership& membership = process_.memberships[call.membership];
    if (IsCollective(call.op)) return &membership.collectives;
    if (!IsSendOrRecv(call.op) || !IsCounted(call)) return nullptr;
    auto traffic = std::ranges::lower_bound(membership.peers, call.peer, {}, &PeerTraffic::peer);
    if (traffic == membership.peers.end() || traffic->peer != call.peer) {
      traffic = membership.peers.insert(traffic, {.peer = call.peer});
    }
    return call.op == Op::kSend ? &traffic->sends : &traffic->receives;
  }

  void FillSequences() {
    for (Call& call : process_.calls.Edit()) {
      if (Sequence* sequence = SequenceOf(call)) call.index = ++sequence->issued;
      auto& counts = process_.memberships[call.membership].site_counts.Edit();
      auto count = std::ranges::find(counts, call.stack, &SiteCount::stack);
      if (count == counts.end()) count = counts.insert(count, {.stack = call.stack});
      ++count->calls;
    }
  }

  void FillHistories() {
    std::map<Sequence*, std::vector<Call>> accepted;
    for (const Call& call : process_.calls) {
      Sequence* sequence = SequenceOf(call);
      if (sequence != nullptr && call.outcome == Outcome::kReturned)
        accepted[sequence].push_back(call);
    }
    for (auto& [sequence, calls] : accepted) {
      // A communicator's peers share one ring.
      const size_t sharers = IsCollective(calls[0].op)
                                 ? 1
                                 : 2 * process_.memberships[calls[0].membership].peers.size();
      RecordHistory(calls, program_.most_departures, program_.ring_size / sharers, *sequence);
    }
  }

  // Each communicator keeps its latest collectives, and apart from them its latest transfers.
  void WrapRings() {
    std::vector<int> remaining(2 * process_.memberships.size());
    const auto ring = [&](const Call& call) -> int& {
      return remaining[2 * call.membership + IsSendOrRecv(call.op)];
    };
    for (const Call& call : process_.calls) ++ring(call);
    std::erase_if(process_.calls.Edit(),
                  [&](const Call& call) { return ring(call)-- > program_.ring_size; });
  }

  void FillCompleted() {
    for (const Call& call : process_.calls) {
      Sequence* sequence = SequenceOf(call);
      if (sequence == nullptr || call.progress == Progress::kUnknown) continue;
      if (call.progress == Progress::kDone) {
        sequence->completed = call.index;
      } else if (call.index == 1) {
        sequence->completed = 0;
      }
    }
  }

  const Trial& trial_;
  const Program& program_;
  const std::vector<int>& numbering_;
  const int rank_;
  const int host_;
  const RankTrace& trace_;
  const Nanos until_;  // Its sample or its end, whichever came first.
  Nanos clock_offset_ = 0;
  Process process_;
  std::map<int, uint16_t> membership_of_;  // By group.
  std::set<std::tuple<uint16_t, Op, int>> counters_;
  uint16_t groups_ = 0;
};

}  // namespace

Evidence Observe(const Trial& trial, const std::vector<int>& numbering) {
  Evidence evidence;
  for (int rank = 0; rank < trial.program.ranks(); ++rank) {
    Process process = Observer(trial, numbering, rank).Observe();
    // A process that has not called NCCL has no segment.
    if (!process.calls.empty()) evidence.processes.push_back(std::move(process));
  }
  return evidence;
}

}  // namespace ncclspy::accuracy
