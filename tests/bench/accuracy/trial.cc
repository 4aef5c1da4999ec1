#include "tests/bench/accuracy/trial.h"

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

#include "collector/model/names.h"
#include "tests/bench/accuracy/workload.h"

namespace ncclspy::accuracy {
namespace {

constexpr Nanos kQuickestLauncher = 60 * kMillisecond;
constexpr Nanos kWatchdogTimeout = 600 * kSecond;
// Just inside and just outside the default --stall-after.
constexpr Nanos kLongestHarmlessWait = 9 * kSecond;
constexpr Nanos kShortestHang = 12 * kSecond;

class TrialMaker {
 public:
  explicit TrialMaker(uint64_t seed) : random_(seed), trial_{.seed = seed} {}

  Trial Make() && {
    trial_.seed % 2 == 0 ? MakeHealthy() : MakeFaulty();
    if (trial_.seed / 2 % 50 == 7) trial_.program.real_segment_size = random_.OneOf({"256K", "1M"});
    if (trial_.truth.fault != Fault::kNone && trial_.truth.doubt == Doubt::kNone)
      DoubtWhatLimitsHide();
    return std::move(trial_);
  }

 private:
  const Program& program() const { return trial_.program; }
  void Run(const std::vector<Nanos>& kills = {}) {
    trial_.trace = Execute(program(), trial_.seed, kills);
  }

  bool HasFullTable(int rank) const {
    std::set<std::tuple<int, Op, int>> counters;
    for (size_t i = 0;
         i < program().scripts[rank].size() && trial_.trace.ranks[rank].steps[i].entered != kNever;
         ++i) {
      const Step& step = program().scripts[rank][i];
      for (const Operation& operation : step.operations) {
        if (IsSendOrRecv(operation.op)) counters.emplace(step.group, operation.op, operation.peer);
      }
    }
    return program().real_segment_size == nullptr &&
           std::ssize(counters) > program().most_peer_counters;
  }

  // A changed collective and a death show without any count of transfers.
  void DoubtWhatLimitsHide() {
    Truth& truth = trial_.truth;
    if (truth.kinds == std::vector{Kind::kCrashed} || truth.fault == Fault::kArgumentHangs ||
        truth.fault == Fault::kArgumentCompletes)
      return;
    bool is_hidden = HasFullTable(truth.rank);
    for (const Step& step : program().scripts[truth.rank]) {
      for (const Operation& operation : step.operations)
        is_hidden = is_hidden || (step.iteration <= 1 && IsSendOrRecv(operation.op) &&
                                  HasFullTable(operation.peer));
    }
    if (is_hidden) truth.doubt = Doubt::kNotCounted;
  }

  // Collectors on different hosts never run at the same instant.
  void Sample(Moment moment, Nanos earliest) {
    trial_.moment = moment;
    const Nanos skew = random_.OneOf({10, 300, 3000}) * kMillisecond;
    trial_.sampled.resize(program().hosts());
    for (Nanos& instant : trial_.sampled) instant = earliest + random_.Between(0, skew);
  }

  void SampleAfterLastDeath(Moment moment) {
    Nanos last = 0;
    for (const RankTrace& rank : trial_.trace.ranks) last = std::max(last, rank.ended);
    Sample(moment, last + random_.Between(1, 3600) * kSecond);
  }

  // As a scheduler does: hosts within 50 ms of each other, a host's ranks within 3 ms.
  std::vector<Nanos> JobKill(Nanos time) {
    std::vector<Nanos> kills;
    for (Nanos host_time = 0; std::ssize(kills) < program().ranks();) {
      if (kills.size() % program().ranks_per_host == 0) {
        host_time = time + random_.Between(0, 50 * kMillisecond);
      }
      kills.push_back(host_time + random_.Between(0, 3 * kMillisecond));
    }
    return kills;
  }

  // A launcher stops a dead rank's neighbours at once, and the scheduler the other hosts later.
  std::vector<Nanos> WithLauncherKills(std::vector<Nanos> deaths) {
    const Nanos by_scheduler = std::ranges::min(deaths) + random_.Between(15, 40) * kSecond;
    std::vector<Nanos> stopped(program().hosts(), by_scheduler);
    for (int rank = 0; rank < program().ranks(); ++rank) {
      if (deaths[rank] == kNever) continue;
      Nanos& time = stopped[program().HostOf(rank)];
      time =
          std::min(time, deaths[rank] + kQuickestLauncher + random_.Between(0, 80) * kMillisecond);
    }
    trial_.stops.clear();
    for (int rank = 0; rank < program().ranks(); ++rank) {
      const Nanos time = stopped[program().HostOf(rank)] + random_.Between(0, 3 * kMillisecond);
      trial_.stops.push_back({time, stopped[program().HostOf(rank)] < by_scheduler});
      deaths[rank] = std::min(deaths[rank], time);
    }
    return deaths;
  }

  void EndHungRanks(const std::vector<Nanos>& deaths) {
    for (int rank = 0; rank < program().ranks(); ++rank) {
      RankTrace& trace = trial_.trace.ranks[rank];
      trace.ended = std::min(trace.ended, deaths[rank]);
    }
  }

  // Each watchdog aborts the communicator of its rank's oldest unfinished call, then the process.
  bool FireWatchdogs() {
    const Nanos grace = random_.OneOf({100, 1000, 60000}) * kMillisecond;
    std::vector<Nanos> deaths(program().ranks(), kNever);
    for (int rank = 0; rank < program().ranks(); ++rank) {
      RankTrace& trace = trial_.trace.ranks[rank];
      for (size_t i = 0; i < trace.steps.size() && trace.ended == kNever; ++i) {
        const Step& step = program().scripts[rank][i];
        const StepTimes& times = trace.steps[i];
        if (step.action != Action::kLaunch || step.in_graph || times.returned == kNever) continue;
        if (times.finished != kNever) continue;
        trace.aborted = times.returned + kWatchdogTimeout + random_.Between(0, 100) * kMillisecond;
        trace.aborted_group = step.group;
        deaths[rank] = trace.aborted + grace;
        break;
      }
    }
    if (std::ranges::min(deaths) == kNever) return false;
    EndHungRanks(WithLauncherKills(deaths));
    return true;
  }

  // Whether one rank's long pause, such as a checkpoint, is keeping others waiting at a sample.
  bool SampledInLongPause() const {
    const auto [first, last] = std::ranges::minmax(trial_.sampled);
    for (size_t i = 0; i < program().scripts[0].size(); ++i) {
      const Step& step = program().scripts[0][i];
      const StepTimes& times = trial_.trace.ranks[0].steps[i];
      if (step.action != Action::kPause || step.phase == Phase::kEvaluation) continue;
      // Hosts that run ahead began to wait before the pause did.
      const Nanos began = trial_.trace.ranks[0].steps[i - 1].entered;
      if (first <= times.returned + kSecond && last - began > kLongestHarmlessWait) return true;
    }
    return false;
  }

  void MakeHealthy() {
    trial_.program = GenerateWorkload(random_);
    trial_.truth.kinds = {Kind::kHealthy, Kind::kIdle};
    trial_.truth.description = "no fault";
    Run();
    if (!trial_.trace.AllExitedCleanly()) throw std::logic_error("a correct job hung in the model");
    const int choice = random_.Between(0, 9);
    if (choice < 2) {
      trial_.truth.kinds = {Kind::kHealthy};
      SampleAfterLastDeath(Moment::kAfterExit);
      return;
    }
    // Pauses take most of the time, so half of the samples are taken just after a call instead.
    const auto& steps = trial_.trace.ranks[random_.Between(0, program().ranks() - 1)].steps;
    const Nanos after_call = random_.OneOf(steps).entered + random_.Between(1, kMillisecond);
    Sample(Moment::kLive,
           random_.Percent(50) ? after_call : random_.Between(kSecond, trial_.trace.last_event));
    trial_.in_long_pause = SampledInLongPause();
    if (choice == 2) {
      Run(JobKill(std::ranges::min(trial_.sampled)));
      SampleAfterLastDeath(Moment::kAfterJobKill);
    }
  }

  void MakeFaulty() {
    const auto fault = static_cast<Fault>(random_.Between(1, kFaultKinds));
    std::optional<Truth> truth;
    while (!truth) {
      trial_.program = GenerateWorkload(random_);
      truth = Inject(fault, trial_.program, random_);
    }
    trial_.truth = std::move(*truth);
    Run();
    if (fault == Fault::kKilled || fault == Fault::kException) {
      if (Crash()) return;
    } else if (trial_.trace.AllExitedCleanly()) {
      SampleCompletedJob();
      return;
    }
    if (fault == Fault::kOppositeOrder && !HangShows())
      trial_.truth.doubt = Doubt::kNothingShowsHang;
    SampleHungJob();
  }

  // Returns whether a launcher then stopped the other ranks.
  bool Crash() {
    const int culprit = trial_.truth.rank;
    const RankTrace& trace = trial_.trace.ranks[culprit];
    std::vector<Nanos> deaths(program().ranks(), kNever);
    deaths[culprit] = trace.ended + 1;
    if (trial_.truth.fault == Fault::kKilled) {
      const auto& script = program().scripts[culprit];
      const auto last = std::ranges::find(script, Phase::kShutdown, &Step::phase) - script.begin();
      const auto first = std::ranges::find(script, Phase::kTraining, &Step::phase) - script.begin();
      const StepTimes& times = trace.steps[random_.Between(first, last - 1)];
      deaths[culprit] =
          random_.Between(times.entered, std::min(times.returned, times.entered + kSecond));
    }
    const bool launcher_acts = program().launcher == Launcher::kTorchrun;
    Run(launcher_acts ? WithLauncherKills(deaths) : deaths);
    if (launcher_acts) SampleAfterLastDeath(Moment::kAfterLauncher);
    return launcher_acts;
  }

  void SampleCompletedJob() {
    if (trial_.truth.fault != Fault::kArgumentCompletes) {
      trial_.truth.doubt = Doubt::kNoEffect;
    } else if (random_.Percent(50)) {
      // By the end of the next iteration, every rank has issued the call.
      Nanos issued = 0;
      const int iteration = program().scripts[trial_.truth.rank][trial_.truth.step].iteration;
      for (int rank = 0; rank < program().ranks(); ++rank) {
        const auto& script = program().scripts[rank];
        const auto next = std::ranges::upper_bound(script, iteration, {}, &Step::iteration);
        issued = std::max(issued, trial_.trace.ranks[rank].steps[next - script.begin()].entered);
      }
      Sample(Moment::kLive, random_.Between(issued, trial_.trace.last_event));
      return;
    }
    SampleAfterLastDeath(Moment::kAfterExit);
  }

  void SampleHungJob() {
    const int choice = random_.Between(0, 3);
    if (choice < 2 && program().polls && FireWatchdogs()) {
      SampleAfterLastDeath(Moment::kAfterWatchdog);
      return;
    }
    const Nanos later = trial_.trace.last_event + random_.Between(kShortestHang, 300 * kSecond);
    if (choice == 2) {
      EndHungRanks(JobKill(later));
      SampleAfterLastDeath(Moment::kAfterJobKill);
    } else {
      Sample(Moment::kLive, later);
    }
  }

  // With a stream per communicator, an inverted order need not deadlock, so something must show
  // that it did: polls, GPU progress, a call that has not returned, or one without its partners.
  bool HangShows() const {
    if (program().polls || program().gpu_progress || !program().stream_per_group) return true;
    std::map<int, std::map<int, size_t>> collectives;
    for (int rank = 0; rank < program().ranks(); ++rank) {
      for (size_t i = 0; i < program().scripts[rank].size(); ++i) {
        const Step& step = program().scripts[rank][i];
        const StepTimes& times = trial_.trace.ranks[rank].steps[i];
        if (step.action != Action::kLaunch || !IsCollective(step.operations[0].op)) continue;
        if (times.entered != kNever && times.returned == kNever) return true;
        collectives[step.group][rank] += times.entered != kNever;
      }
    }
    return std::ranges::any_of(collectives, [](const auto& group) {
      const auto& counts = group.second;
      return std::ranges::any_of(counts,
                                 [&](auto& c) { return c.second != counts.begin()->second; });
    });
  }

  Random random_;
  Trial trial_;
};

}  // namespace

const char* Name(Moment moment) {
  return NameFrom({"live", "after every rank exited", "after the watchdog", "after the launcher",
                   "after the whole job was killed"},
                  moment);
}

Trial MakeTrial(uint64_t seed) { return TrialMaker(seed).Make(); }

}  // namespace ncclspy::accuracy
