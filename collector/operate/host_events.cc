#include "collector/operate/host_events.h"

#include <unistd.h>

#include <algorithm>
#include <set>
#include <system_error>
#include <thread>

#include "absl/strings/str_cat.h"
#include "collector/base/clock.h"
#include "collector/operate/activity.h"
#include "collector/sources/live/gpu_state.h"
#include "collector/sources/live/host_facts.h"
#include "collector/sources/live/kernel_log.h"
#include "collector/sources/live/port_state.h"

namespace ncclspy {
namespace {

// Together well within the 15 s for which a round of `run` waits for a node.
constexpr Nanos kWaitForGpus = 5 * kSecond;
constexpr Nanos kWaitForPorts = 2 * kSecond;
constexpr Nanos kPortsWatchedFor = kSecond;

std::optional<Event> OomEvent(const Job& job, const ProcessTable& table,
                              std::optional<uint64_t> kills_at_start) {
  int member = getpid();
  for (const Process& process : job.processes) {
    if (!kills_at_start) member = table.Find(process).value_or(member);
  }
  const uint64_t kills = CgroupOomKills(member);
  if (kills <= kills_at_start.value_or(0)) return std::nullopt;
  const bool explains_death =
      kills_at_start && std::ranges::count(job.processes, Liveness::kDead, &Process::liveness) > 0;
  return Event{
      .code = Code::kCgroupOomKill,
      .role = explains_death ? Role::kDeath : Role::kNote,
      .severity = explains_death ? Severity::kError : Severity::kWarning,
      .text = absl::StrCat("the cgroup's oom_kill count ", kills_at_start ? "rose by " : "is ",
                           kills - kills_at_start.value_or(0),
                           kills_at_start ? " during this run" : ", since it was created")};
}

// Empty if a process is in a container, where it has another pid.
std::set<uint64_t> PidsAsTheKernelLogsThem(const Job& job, const std::string& clock) {
  constexpr uint64_t kInitialPidNamespace = 0xEFFFFFFC;  // PROC_PID_INIT_INO
  std::set<uint64_t> pids;
  for (const Process& process : job.processes) {
    if (process.clock != clock) continue;
    if (process.pid_namespace != kInitialPidNamespace) return {};
    pids.insert(process.pid);
  }
  return pids;
}

const Process& FirstProcessOf(const Job& job) {
  return *std::ranges::min_element(job.processes, {}, &Process::start_ticks);
}

void AddGpusOf(const Job& job, std::vector<Gpu>& gpus) {
  for (const Process& process : job.processes) {
    if (!process.clock.starts_with(OwnBootId())) continue;
    for (const Membership& m : process.memberships) {
      if (!m.gpu.uuid.empty() && std::ranges::count(gpus, m.gpu.uuid, &Gpu::uuid) == 0)
        gpus.push_back(m.gpu);
    }
  }
}

// Empty readings while they are still being taken.
DeviceReadings ReadingsIfReady(const std::shared_future<DeviceReadings>& readings) {
  const bool is_ready =
      readings.valid() && readings.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  return is_ready ? readings.get() : DeviceReadings();
}

std::shared_future<DeviceReadings> ReadInBackground(DeviceReadings (*read)()) {
  std::packaged_task<DeviceReadings()> task(read);
  std::shared_future<DeviceReadings> readings = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error&) {  // The user's limit on threads is reached.
    return {};
  }
  return readings;
}

std::vector<Event> EventsOfPorts(const DeviceReadings& at_start, bool job_is_alive) {
  DeviceReadings before = at_start;
  DeviceReadings now = ReadPorts(kWaitForPorts);
  if (before.devices.empty() && !now.devices.empty() && !now.timed_out && job_is_alive) {
    SleepFor(kPortsWatchedFor);
    before = std::exchange(now, ReadPorts(kWaitForPorts));
  }
  std::vector<Event> events = InactivePortEvents(at_start, now);
  std::ranges::move(PortErrorEvents(before, now), std::back_inserter(events));
  return events;
}

}  // namespace

DeviceBaseline BeginDeviceBaseline() {
  return {.gpus = ReadInBackground([] { return ReadAllGpus(kWaitForGpus); }),
          .ports = ReadInBackground([] { return ReadPorts(kWaitForPorts); })};
}

std::vector<Event> HostEvents(std::vector<const Job*> jobs, const ProcessTable& table,
                              const HostBaseline& baseline) {
  std::erase_if(
      jobs, [](const Job* job) { return !FirstProcessOf(*job).clock.starts_with(OwnBootId()); });
  if (jobs.empty()) return {};
  std::vector<Gpu> gpus_of_all;
  for (const Job* job : jobs) AddGpusOf(*job, gpus_of_all);
  const DeviceReadings gpus_now = ReadGpus(gpus_of_all, kWaitForGpus);
  const DeviceReadings gpus_at_start = ReadingsIfReady(baseline.devices.gpus);
  const std::vector<Event> of_ports =
      EventsOfPorts(ReadingsIfReady(baseline.devices.ports),
                    std::ranges::any_of(jobs, [](const Job* job) { return HasLiveProcess(*job); }));
  const std::string kernel_log = ReadKernelLog();

  std::vector<Event> of_all;
  for (const Job* job : jobs) {
    const Process& first = FirstProcessOf(*job);
    const double began = static_cast<double>(first.start_ticks) / sysconf(_SC_CLK_TCK);
    std::vector<Event> events =
        XidEvents(kernel_log, began, PidsAsTheKernelLogsThem(*job, first.clock));
    std::vector<Gpu> gpus;
    AddGpusOf(*job, gpus);
    std::ranges::move(GpuEvents(gpus, gpus_at_start, gpus_now), std::back_inserter(events));
    std::ranges::copy(of_ports, std::back_inserter(events));
    if (auto event = OomEvent(*job, table, baseline.oom_kills)) events.push_back(*event);
    for (Event& event : events) {
      event.host = first.host;
      event.job_of_process = KeyOf(first);
      of_all.push_back(std::move(event));
    }
  }
  return of_all;
}

}  // namespace ncclspy
