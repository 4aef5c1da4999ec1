#include "tests/slowdown/timed_job.h"

#include <algorithm>
#include <memory>
#include <numeric>

#include "collector/sources/normalise.h"
#include "collector/sources/segment/records.h"
#include "collector/sources/segment/timing.h"
#include "interpose/timing/timekeeper.h"
#include "tests/bench/accuracy/random.h"

namespace ncclspy::testing {
namespace {

using preload::TimingEvent;

segment::Op RecordedOp(Op op) {
  auto recorded = segment::Op::kAllReduce;
  while (ModelOp(recorded) != op)
    recorded = static_cast<segment::Op>(static_cast<int>(recorded) + 1);
  return recorded;
}

template <typename Record>
preload::Table<Record> NewTable(std::vector<Record>& records, uint32_t capacity) {
  records.resize(capacity);
  return {records.data(), capacity};
}

void KeepIntact(auto& records) {
  std::erase_if(records, [](const auto& r) { return r.version == 0 || r.version % 2 != 0; });
}

}  // namespace

TimedJob::TimedJob(int ranks, int ranks_per_host)
    : ranks_per_host_(ranks_per_host), ranks_(ranks), processes_(ranks) {
  for (int rank = 0; rank < ranks; ++rank) {
    Process& process = processes_[rank];
    process.host = process.clock = "host" + std::to_string(rank / ranks_per_host);
    process.pid = 100 + rank;
    process.started = static_cast<Nanos>(OnClockOf(rank, 0));
    process.launch = {
        .master = "host0:29500", .local_rank = rank % ranks_per_host, .torch = {rank, ranks}};
    process.liveness = Liveness::kExited;
    process.exit_status = 0;
  }
  std::vector<int> everyone(ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  Group("world", everyone);
}

// Clocks differ in their origin, and by 100 parts in a million in their rate.
uint64_t TimedJob::OnClockOf(int rank, double seconds) const {
  const int host = rank / ranks_per_host_;
  return FromSeconds(1000 + 777.7 * host + seconds * (1 + 1e-4 * (host % 2)));
}

void TimedJob::Group(const std::string& id, const std::vector<int>& members) {
  if (!groups_.try_emplace(id, members).second) return;
  for (size_t i = 0; i < members.size(); ++i) {
    processes_[members[i]].memberships.push_back({.id = id,
                                                  .name = id,
                                                  .size = static_cast<int>(members.size()),
                                                  .rank = static_cast<int>(i)});
  }
}

void TimedJob::Add(int rank, const Launch& launch) {
  auto& memberships = processes_[rank].memberships;
  const auto membership = std::ranges::find(memberships, launch.group, &Membership::id);
  if (IsCollective(launch.op)) {
    ++membership->collectives.issued;
  } else {
    const std::vector<int>& members = MembersOf(launch.group);
    const auto peer = static_cast<int>(std::ranges::find(members, launch.peer) - members.begin());
    auto& peers = membership->peers;
    auto traffic = std::ranges::lower_bound(peers, peer, {}, &PeerTraffic::peer);
    if (traffic == peers.end() || traffic->peer != peer) traffic = peers.emplace(traffic, peer);
    ++(launch.op == Op::kSend ? traffic->sends : traffic->receives).issued;
  }
  Rank& own = ranks_[rank];
  const uint64_t issued = OnClockOf(rank, launch.issued);
  const uint64_t ended = OnClockOf(rank, launch.ended);
  if (!own.issued.empty() && own.issued.back() == issued) {
    own.kernels.back().second = std::max(own.kernels.back().second, ended);
    return;
  }
  own.events.push_back(
      {issued, launch.count, static_cast<uint32_t>(membership - memberships.begin()),
       static_cast<uint16_t>(launch.line), RecordedOp(launch.op), TimingEvent::kLaunch});
  own.issued.push_back(issued);
  own.kernels.emplace_back(OnClockOf(rank, launch.started), ended);
}

void TimedJob::Synchronize(int rank, double from, double to) {
  ranks_[rank].events.push_back({.time = OnClockOf(rank, to),
                                 .value = OnClockOf(rank, to) - OnClockOf(rank, from),
                                 .kind = TimingEvent::kGpuWait});
}

void TimedJob::StepOptimizer(int rank, double time) {
  ranks_[rank].events.push_back({.time = OnClockOf(rank, time),
                                 .value = ++ranks_[rank].optimizer_steps,
                                 .kind = TimingEvent::kOptimizerStep});
}

Timing TimedJob::Time(const Rank& rank, bool with_gpu_times, Process& process) const {
  constexpr uint32_t kSites = 256;
  segment::Image image;
  const auto keeper = std::make_unique<preload::Timekeeper>();
  keeper->Init({NewTable(image.steps, 512), NewTable(image.step_windows, 128),
                NewTable(image.site_times, kSites)},
               NewTable(image.gpu_site_times, with_gpu_times ? kSites : 0), &image.process);
  auto event = rank.events.begin();
  accuracy::Random oversleep(process.pid);
  size_t started = 0;
  uint64_t busy_until = 0;
  for (uint64_t now = process.started; with_gpu_times && started < rank.kernels.size();
       now += oversleep.Between(kMillisecond, kMillisecond * 5 / 4)) {
    for (; event != rank.events.end() && event->time <= now; ++event) keeper->Note(*event);
    for (; started < rank.kernels.size() && rank.kernels[started].first <= now; ++started)
      busy_until = std::max(busy_until, rank.kernels[started].second);
    if (started != 0) keeper->Sample(now, {rank.issued[started - 1], now < busy_until});
  }
  for (; event != rank.events.end(); ++event) keeper->Note(*event);
  KeepIntact(image.steps);
  KeepIntact(image.step_windows);
  KeepIntact(image.site_times);
  KeepIntact(image.gpu_site_times);

  std::map<int, uint32_t> places;
  const auto stack_of = [&](uint16_t line) {
    const auto [place, is_new] = places.try_emplace(line, process.stacks.size());
    if (!is_new) return place->second;
    Stack stack = {line, {{"main", "train.py", line}}};
    if (frameworks.contains(line))
      stack.python.insert(stack.python.begin(), {"run", "/site-packages" + frameworks.at(line), 1});
    process.stacks.Edit().push_back(std::make_shared<Stack>(stack));
    return place->second;
  };
  return ReadTiming(image, stack_of, [](uint32_t id) { return static_cast<uint16_t>(id); });
}

Evidence TimedJob::Record(bool with_gpu_times) const {
  Evidence evidence = {processes_};
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    Process& process = evidence.processes[rank];
    process.timing = Time(ranks_[rank], with_gpu_times, process);
    process.sampled = process.last_alive = static_cast<Nanos>(ranks_[rank].events.back().time);
    Normalise(process);
  }
  return evidence;
}

}  // namespace ncclspy::testing
