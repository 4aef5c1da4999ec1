#include "interpose/segment/heartbeat.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <utility>

#include "interpose/base/clock.h"
#include "interpose/base/warn.h"

namespace ncclspy::preload {
namespace {

constexpr uint64_t kBeatInterval = 10 * kMillisecond;
constexpr int kBeatsPerCheck = 25;
constexpr int kBeatsPerWindow = 100;

Chore heartbeat_chore;

// A process whose main thread called pthread_exit ends with its last thread, so this one must end
// too. Nothing is opened here, as that would disturb the numbers of the job's descriptors.
bool IsLastThread() {
  constexpr nlink_t kLinksOfMainThreadAndOurs = 4;
  struct stat threads;
  char first_byte;
  return stat("/proc/self/task", &threads) == 0 && threads.st_nlink == kLinksOfMainThreadAndOurs &&
         readlink("/proc/self/exe", &first_byte, 1) < 0 && errno == ENOENT;
}

void WarnIfDeleted(const SegmentFile& file) {
  if (access(file.path(), F_OK) == 0 || errno != ENOENT) return;
  Warn(Cause::kSegmentDeleted,
       "%s was deleted, so this process will be missing from reports. If systemd's RemoveIPC did "
       "that, set NCCLSPY_DIR to a folder outside /dev/shm",
       file.path());
}

// The markers hold no times, yet a long queue must be told from a stuck one.
void NoteGpuMovement(const SegmentFile& file, uint64_t now, uint64_t& last_sum) {
  if (Load(file.process().gpu_tracking) != segment::GpuTracking::kOn) return;
  const auto slots = file.table<segment::GpuProgress>(segment::SectionKind::kGpuProgress);
  uint64_t sum = 0;
  for (uint32_t i = 0; i < slots.capacity; ++i) sum += Load(slots.records[i].finished);
  if (std::exchange(last_sum, sum) != sum) Store(file.process().gpu_moved, now);
}

// Steps are counted without a clock, so this dates them. After a suspension every link counts as
// having moved, since none could have.
void NoteLinkMovement(const SegmentFile& file) {
  segment::Process& process = file.process();
  if (Load(process.profiling) != segment::Profiling::kOn) return;
  const uint64_t now = ReadClock(CLOCK_MONOTONIC);
  const bool was_suspended = now - process.links_checked > segment::kLongestLinkCheck;
  const auto links = file.table<segment::Link>(segment::SectionKind::kLinks);
  for (uint32_t i = 0; i < links.capacity && Load(links.records[i].version) != 0; ++i) {
    segment::Link& link = links.records[i];
    const segment::Link copy = segment::ReadRecord(link);
    if (copy.checked == CheckSum(copy) && (!was_suspended || copy.ended != 0)) continue;
    Store(link.moved, ReadClock(CLOCK_MONOTONIC));
    Store(link.checked, CheckSum(copy));
  }
  Store(process.links_checked, now);
}

void SampleStepsInFlight(const SegmentFile& file, uint64_t elapsed) {
  if (elapsed > segment::kLongestLinkCheck) return;
  const auto links = file.table<segment::Link>(segment::SectionKind::kLinks);
  for (uint32_t i = 0; i < links.capacity && Load(links.records[i].version) != 0; ++i) {
    const segment::Link copy = segment::ReadRecord(links.records[i]);
    if (copy.role == segment::LinkRole::kSend && copy.ended == 0 && copy.counts[2] > copy.counts[3])
      Store(links.records[i].in_flight, copy.in_flight + elapsed);
  }
}

// Returns the time, once a beat is due. `is_urgent` is the chore's last answer.
uint64_t AwaitBeat(uint64_t previous, bool& is_urgent) {
  for (;;) {
    const timespec pause = {.tv_nsec = static_cast<long>(is_urgent ? kMillisecond : kBeatInterval)};
    nanosleep(&pause, nullptr);
    is_urgent = heartbeat_chore.run(heartbeat_chore.argument);
    const uint64_t now = ReadClock(CLOCK_MONOTONIC);
    if (!is_urgent || now - previous + kMillisecond > kBeatInterval) return now;
  }
}

void* Beat(void* argument) {
  const auto& file = *static_cast<const SegmentFile*>(argument);
  segment::Process& process = file.process();
  pthread_setname_np(pthread_self(), segment::kHeartbeatThreadName);
  uint64_t previous = process.heartbeat;
  uint64_t longest_before = 0;
  uint64_t longest = 0;
  uint64_t marker_sum = 0;
  bool chore_is_urgent = false;
  for (uint64_t beat = 1;; ++beat) {
    const uint64_t now = AwaitBeat(previous, chore_is_urgent);
    if (now - previous > longest) longest = now - previous;
    Store(process.longest_beat_interval, longest > longest_before ? longest : longest_before);
    Store(process.heartbeat, now);
    SampleStepsInFlight(file, now - previous);
    previous = now;
    if (beat % kBeatsPerWindow == 0) {
      longest_before = longest;
      longest = 0;
    }
    if (beat % kBeatsPerCheck != 0) continue;
    if (IsLastThread()) return nullptr;
    WarnIfDeleted(file);
    NoteGpuMovement(file, now, marker_sum);
    NoteLinkMovement(file);
  }
}

}  // namespace

void StartHeartbeat(const SegmentFile& file, Chore chore) {
  heartbeat_chore = chore;
  // Creating the segment can take seconds on a busy disk, and that is no gap between beats.
  Store(file.process().heartbeat, ReadClock(CLOCK_MONOTONIC));
  // The thread inherits this mask, so the job's signals never land on it.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread;
  const int error = pthread_create(&thread, nullptr, Beat, const_cast<SegmentFile*>(&file));
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (error == 0) {
    pthread_detach(thread);
    return;
  }
  Store(file.process().longest_beat_interval, segment::kNoHeartbeat);
  Warn(Cause::kHeartbeat, "cannot start a thread (%s), so a time of death will not be known",
       strerror(error));
}

}  // namespace ncclspy::preload
