#include "collector/sources/normalise.h"

#include <algorithm>
#include <bit>

namespace ncclspy {
namespace {

// Sums and differences of two such values cannot overflow. As Unix time, it is in the year 2096.
constexpr Nanos kLatestInstant = 4'000'000'000 * kSecond;
constexpr uint64_t kHighestIndex = uint64_t{1} << 56;

template <typename Value>
void KeepWithin(Value& value, Value least, Value most, Value otherwise) {
  if (value < least || value > most) value = otherwise;
}

template <typename Enum>
void KeepEnum(Enum& value, Enum last, Enum otherwise) {
  KeepWithin(value, Enum{}, last, otherwise);
}

void KeepInstant(Nanos& time) { KeepWithin<Nanos>(time, 0, kLatestInstant, 0); }
void KeepIndex(uint64_t& index) { KeepWithin<uint64_t>(index, 0, kHighestIndex, 0); }
void KeepSize(int& size) { KeepWithin(size, 0, kMostRanks, 0); }
bool IsRank(int rank, int size) { return rank >= 0 && rank < (size > 0 ? size : kMostRanks); }

bool IsUnpacked(const auto& deferred) { return !deferred.is_packed() && !deferred.is_unset(); }

void NormaliseCall(const Bounds& bounds, Call& call) {
  KeepIndex(call.index);
  KeepInstant(call.entered);
  KeepEnum(call.op, kLastOp, Op::kUnknown);
  KeepEnum(call.dtype, DataType::kUnknown, DataType::kUnknown);
  KeepEnum(call.reduction, Reduction::kUnknown, Reduction::kUnknown);
  KeepEnum(call.outcome, Outcome::kInOpenGroup, Outcome::kDropped);
  KeepEnum(call.progress, Progress::kDone, Progress::kUnknown);
  if (call.stack >= bounds.stacks) call.stack = kNoStack;
  if (call.membership >= bounds.sizes.size()) {
    call.membership = kNoMembership;
  } else if (call.index != 0 && (HasRoot(call.op) || IsSendOrRecv(call.op)) &&
             !IsRank(call.peer, bounds.sizes[call.membership])) {
    call.peer = -1;
  }
}

void NormaliseHistory(const Bounds& bounds, uint64_t issued, History& history) {
  history.exact_through = std::min(history.exact_through, issued);
  uint64_t previous = 0;
  size_t sound = 0;
  for (Departure& departure : history.departures) {
    NormaliseCall(bounds, departure.call);
    const uint64_t index = departure.call.index;
    if (index <= previous || (previous == 0 && index != 1) || departure.distance == 0 ||
        departure.distance > index) {
      history.exact_through = std::min(history.exact_through, previous);
      break;
    }
    previous = index;
    ++sound;
  }
  history.departures.resize(sound);
  if (sound == 0) history.exact_through = 0;

  if (!std::has_single_bit(history.block_size)) history.block_size = 0;
  const uint64_t blocks = history.block_size == 0 ? 0 : issued / history.block_size;
  if (history.prefix_hashes.size() > blocks) history.prefix_hashes.resize(blocks);
  if (history.hashed_through > issued || history.latest_hashes.size() > history.hashed_through) {
    history.latest_hashes.clear();
    history.hashed_through = 0;
  }
}

void NormaliseSequence(const Bounds& bounds, Sequence& sequence) {
  if (sequence.issued > kHighestIndex) sequence = {.issued_is_minimum = true};
  if (sequence.completed > sequence.issued) sequence.completed.reset();
  if (IsUnpacked(sequence.histories)) Normalise(bounds, sequence.issued, sequence.histories.Edit());
}

void NormaliseTransport(int size, Transport& transport) {
  KeepSize(transport.nodes);
  KeepIndex(transport.launched);
  for (Nanos* time : {&transport.last_launch, &transport.watched_until, &transport.ended})
    KeepInstant(*time);
  const auto is_unsound = [&](const LinkEnd& end) {
    return !IsRank(end.rank, size) || !IsRank(end.peer, size) || end.pattern > Pattern::kSends ||
           end.moved < 0 || end.moved > kLatestInstant;
  };
  // CollNet's operations name a peer beyond the ranks, and never take a step.
  const auto is_unused = [](const LinkEnd& end) { return end.posted == 0; };
  for (auto* ends : {&transport.sends, &transport.receives}) {
    std::erase_if(*ends, is_unused);
    transport.is_incomplete |= std::erase_if(*ends, is_unsound) != 0;
  }
  transport.is_incomplete |= std::erase_if(transport.kernels, [](const KernelCount& kernel) {
                               return kernel.pattern > Pattern::kReceives || kernel.moved < 0 ||
                                      kernel.moved > kLatestInstant;
                             }) != 0;
}

void NormaliseMembership(const Bounds& bounds, Membership& membership) {
  KeepSize(membership.size);
  if (!IsRank(membership.rank, membership.size)) membership.rank = -1;
  if (membership.global_ranks && std::ssize(*membership.global_ranks) != membership.size) {
    membership.global_ranks = nullptr;
  }
  KeepEnum(membership.created_by, kLastOp, Op::kInit);
  KeepEnum(membership.state, CommState::kAborted, CommState::kReady);
  KeepEnum(membership.backend, Backend::kStore, Backend::kNccl);
  KeepIndex(membership.splits);
  std::ranges::sort(membership.excluded);
  for (Nanos* time :
       {&membership.created, &membership.ended, &membership.polls_began, &membership.last_poll}) {
    KeepInstant(*time);
  }
  NormaliseSequence(bounds, membership.collectives);
  std::ranges::stable_sort(membership.tensor_lists, {}, &TensorList::index);
  for (TensorList& list : membership.tensor_lists) {
    for (auto* tensors : {&list.tensors, &list.received}) {
      for (Tensor& tensor : *tensors)
        KeepEnum(tensor.dtype, DataType::kUnknown, DataType::kUnknown);
    }
  }
  if (membership.size == 0 || membership.rank < 0) membership.transport.reset();
  if (membership.transport) NormaliseTransport(membership.size, *membership.transport);

  auto& peers = membership.peers;
  std::erase_if(peers, [&](const PeerTraffic& p) { return !IsRank(p.peer, membership.size); });
  if (!std::ranges::is_sorted(peers, {}, &PeerTraffic::peer)) {
    std::ranges::sort(peers, {}, &PeerTraffic::peer);
  }
  peers.erase(std::ranges::unique(peers, {}, &PeerTraffic::peer).begin(), peers.end());
  for (PeerTraffic& traffic : peers) {
    NormaliseSequence(bounds, traffic.sends);
    NormaliseSequence(bounds, traffic.receives);
  }
  const auto is_sound = [&](const SiteCount& site) {
    return (site.stack < bounds.stacks || site.stack == kNoStack) && site.calls <= kHighestIndex;
  };
  if (std::ranges::all_of(membership.site_counts, is_sound)) return;  // It stays shared.
  for (SiteCount& site : membership.site_counts.Edit()) {
    if (site.stack >= bounds.stacks) site.stack = kNoStack;
    KeepIndex(site.calls);
  }
}

void NormaliseInspection(Inspection& inspection) {
  KeepEnum(inspection.state, RunState::kStopped, RunState::kUnknown);
  KeepInstant(inspection.age);
  for (auto* rate : {&inspection.cpu_cores, &inspection.io_bytes_per_second}) {
    if (*rate && !(**rate >= 0 && **rate < 1e15)) rate->reset();
  }
  std::erase_if(inspection.stacks, [](const CurrentStack& s) { return s.stack == nullptr; });
}

// A copy made while windows were being widened may hold some twice.
void NormaliseSteps(std::vector<StepTimes>& steps) {
  std::ranges::sort(steps, {}, [](const StepTimes& s) { return std::pair(s.first, ~s.steps); });
  std::vector<StepTimes> kept;
  kept.reserve(steps.size());
  for (StepTimes& step : steps) {
    KeepIndex(step.first);
    KeepIndex(step.steps);
    for (Nanos* time : {&step.work, &step.wait, &step.longest_work, &step.host_bound_work})
      KeepInstant(*time);
    if (step.steps != 0 && step.first >= (kept.empty() ? 1 : kept.back().first + kept.back().steps))
      kept.push_back(step);
  }
  steps = std::move(kept);
}

void NormaliseTimes(const Bounds& bounds, Times& times) {
  KeepEnum(times.counted_by, CountedBy::kOptimizerSteps, CountedBy::kTurns);
  NormaliseSteps(times.latest);
  NormaliseSteps(times.windows);
  const auto keep_totals = [](LaunchTotals& totals) {
    KeepIndex(totals.launches);
    KeepInstant(totals.work);
    KeepInstant(totals.wait);
  };
  for (SiteTimes& site : times.sites) {
    for (uint32_t* stack : {&site.stack, &site.previous_stack}) {
      if (*stack >= bounds.stacks) *stack = kNoStack;
    }
    if (site.membership >= bounds.sizes.size()) site.membership = kNoMembership;
    KeepEnum(site.op, kLastOp, Op::kUnknown);
    keep_totals(site.run);
    std::ranges::for_each(site.recent, keep_totals);
  }
}

}  // namespace

std::string SkippedInput(const std::string& name, const std::string& reason) {
  return "Skipped " + name + ": " + reason + ".";
}

Bounds BoundsOf(const Process& process) {
  Bounds bounds{process.stacks.size()};
  bounds.sizes.reserve(process.memberships.size());
  for (const Membership& membership : process.memberships)
    KeepSize(bounds.sizes.emplace_back(membership.size));
  return bounds;
}

void Normalise(const Bounds& bounds, std::span<Call> calls) {
  for (Call& call : calls) NormaliseCall(bounds, call);
}

void Normalise(const Bounds& bounds, uint64_t issued, Histories& histories) {
  KeepIndex(issued);
  NormaliseHistory(bounds, issued, histories.arguments);
  NormaliseHistory(bounds, issued, histories.sites);
}

void Normalise(const Bounds& bounds, Timing& timing) {
  NormaliseTimes(bounds, timing.host);
  NormaliseTimes(bounds, timing.gpu);
}

void Normalise(Training& training) {
  for (BackwardPass& pass : training.passes) {
    KeepInstant(pass.began);
    KeepInstant(pass.stepped);
  }
  std::ranges::sort(training.passes, {}, &BackwardPass::began);
  std::erase_if(training.module_turns,
                [&](const ModuleTurn& turn) { return turn.name >= training.module_names.size(); });
  std::ranges::sort(training.module_turns, {}, &ModuleTurn::began);
}

void Normalise(Process& process) {
  KeepEnum(process.source, Source::kLog, Source::kLog);
  KeepEnum(process.liveness, Liveness::kUnseen, Liveness::kUnseen);
  for (Nanos* time : {&process.started, &process.sampled, &process.last_alive,
                      &process.last_alive_error, &process.longest_pause, &process.gpu_moved}) {
    KeepInstant(*time);
  }
  KeepWithin<Nanos>(process.unix_offset, -kLatestInstant, kLatestInstant, 0);
  Launch& launch = process.launch;
  KeepSize(launch.restart_count);
  KeepSize(launch.local_size);
  KeepWithin(launch.agent_restarts, 0, launch.restart_count, 0);
  if (!IsRank(launch.local_rank, 0)) launch.local_rank = -1;
  for (RankClaim* claim : {&launch.torch, &launch.mpi, &launch.slurm}) {
    KeepSize(claim->world_size);
    if (!IsRank(claim->rank, 0)) claim->rank = -1;
  }
  for (size_t i = 0; i < process.stacks.size(); ++i) {
    if (process.stacks[i] == nullptr) process.stacks.Edit()[i] = std::make_shared<const Stack>();
  }
  if (process.memberships.size() > kNoMembership) {
    process.memberships.resize(kNoMembership);
    process.memberships_incomplete = true;
  }
  const Bounds bounds = BoundsOf(process);
  for (Membership& membership : process.memberships) NormaliseMembership(bounds, membership);
  Normalise(bounds, process.calls.EditUnpacked());
  for (NcclError& error : process.errors) {
    KeepInstant(error.time);
    KeepEnum(error.op, kLastOp, Op::kUnknown);
    if (error.membership >= process.memberships.size()) error.membership = kNoMembership;
  }
  for (PythonException& exception : process.exceptions) {
    KeepInstant(exception.time);
    KeepEnum(exception.occasion, PythonException::kUncaught, PythonException::kCall);
  }
  if (process.signalled) KeepInstant(process.signalled->time);
  if (process.inspection) NormaliseInspection(*process.inspection);
  if (IsUnpacked(process.training)) Normalise(process.training.Edit());
  if (IsUnpacked(process.timing)) Normalise(bounds, process.timing.Edit());
  KeepEnum(process.output, Output::kPartial, Output::kPartial);
  SetSource(process, process.source);
}

void Normalise(Event& event) {
  KeepEnum(event.role, Role::kEnvironment, Role::kNote);
  KeepEnum(event.severity, Severity::kInfo, Severity::kInfo);
  KeepInstant(event.unix_time);
  KeepInstant(event.log_time);
  if (event.circumstances) KeepEnum(event.circumstances->raised, Raised::kUncaught, Raised::kNo);
  // Earlier releases kept a launcher's report of an exit only as text.
  if (event.exit_status == 0 && !event.circumstances &&
      (event.code == Code::kLauncherReport ||
       (event.code == Code::kRankCrashed && !event.text.starts_with("Fatal") &&
        !event.text.starts_with("[")))) {
    event.exit_status = event.text.ends_with("SIGKILL") ? kKilledStatus : 1;
  }
  std::erase_if(event.ranks, [](int rank) { return !IsRank(rank, 0); });
}

}  // namespace ncclspy
