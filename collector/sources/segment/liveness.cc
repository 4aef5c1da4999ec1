#include "collector/sources/segment/liveness.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <ctime>

#include "absl/strings/str_cat.h"
#include "collector/base/files.h"

namespace ncclspy {
namespace {

constexpr Nanos kBeatInterval = 10 * kMillisecond;

Nanos ReadClock(clockid_t clock) {
  timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

// Keeps arithmetic on a corrupt time from overflowing.
Nanos Bounded(uint64_t time) {
  constexpr Nanos kBound = Nanos{1} << 61;
  return std::clamp(static_cast<Nanos>(time), -kBound, kBound);
}

bool RanSinceThisBoot(const segment::Process& recorded) {
  static const std::string boot_id = ReadFileStart("/proc/sys/kernel/random/boot_id").value_or("");
  return boot_id.substr(0, boot_id.find('\n')) == segment::TextOf(recorded.boot_id);
}

// The present on the writer's clock. That is ours, unless it is on another host or in a time
// namespace; then Unix time relates the two.
Nanos WriterNow(const segment::Process& recorded) {
  const Nanos heartbeat = Bounded(recorded.heartbeat);
  const Nanos monotonic = ReadClock(CLOCK_MONOTONIC);
  const Nanos by_unix_time = ReadClock(CLOCK_REALTIME) - Bounded(recorded.unix_offset);
  const bool other_clock = !RanSinceThisBoot(recorded) || monotonic < heartbeat ||
                           (monotonic - by_unix_time > kSecond && by_unix_time >= heartbeat);
  return std::max(other_clock ? by_unix_time : monotonic, heartbeat);
}

bool IsLocked(int fd) {
  // Asked as an open file's lock, since F_GETLK does not see the asking process's own.
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  return (fcntl(fd, F_OFD_GETLK, &lock) == 0 || fcntl(fd, F_GETLK, &lock) == 0) &&
         lock.l_type != F_UNLCK;
}

bool BeatsAgain(const segment::File& file, const segment::Process& recorded, Nanos now) {
  const Nanos interval = std::clamp(Bounded(recorded.longest_beat_interval), Nanos{0}, kSecond / 4);
  const Nanos patience = 10 * kBeatInterval + 2 * interval;
  const Nanos deadline =
      ReadClock(CLOCK_MONOTONIC) + patience - (now - Bounded(recorded.heartbeat));
  while (ReadClock(CLOCK_MONOTONIC) < deadline) {
    const timespec pause = {.tv_nsec = kBeatInterval / 2};
    nanosleep(&pause, nullptr);
    if (file.ReadProcess().heartbeat != recorded.heartbeat) return true;
  }
  return false;
}

}  // namespace

LifeSign ProbeWriter(int fd, const segment::File& file) {
  const segment::Process recorded = file.ReadProcess();
  const Nanos now = WriterNow(recorded);
  if (recorded.reaped.time != 0 || (!IsLocked(fd) && !BeatsAgain(file, recorded, now)))
    return {false, WriterNow(recorded)};
  // Another host's Unix time may be minutes from ours, so only its own beat says when it was seen.
  return {true, RanSinceThisBoot(recorded) ? now : Bounded(recorded.heartbeat)};
}

void FillLiveness(const segment::Process& recorded, const LifeSign& sign, Process& process) {
  // Exit handlers or a core dump can keep a process that has ended around for minutes.
  constexpr Nanos kTimeToEnd = 2 * kSecond;
  const Nanos ended = Bounded(recorded.ending == segment::Ending::kNone ? 0 : recorded.ended);
  const bool alive = sign.running && (ended == 0 || sign.sampled - ended < kTimeToEnd);
  const bool exited = recorded.ending == segment::Ending::kExit;
  process.liveness = alive ? Liveness::kAlive : exited ? Liveness::kExited : Liveness::kDead;
  if (process.liveness == Liveness::kExited) process.exit_status = recorded.exit_status;

  if (process.liveness == Liveness::kDead) {
    process.fatal_signal = recorded.ending == segment::Ending::kAbort && recorded.reaped.time == 0
                               ? SIGABRT
                               : recorded.reaped.signal;
    process.out_of_memory = recorded.reaped.out_of_memory != 0;
  }
  if (const segment::Signalled& sent = recorded.signalled; sent.time != 0)
    process.signalled = {Bounded(sent.time), sent.signal, sent.sender, sent.after_failure != 0};

  process.gpu_moved = Bounded(recorded.gpu_moved);

  if (!alive && ended != 0) {
    process.last_alive = ended;
  } else {
    process.last_alive = Bounded(std::max(recorded.heartbeat, recorded.started));
    if (!process.calls.empty()) {
      process.last_alive = std::max(process.last_alive, process.calls.back().entered);
    }
    for (const Membership& membership : process.memberships) {
      process.last_alive = std::max(process.last_alive, membership.last_poll);
    }
    process.last_alive_error = std::max(Bounded(recorded.longest_beat_interval), kBeatInterval);
  }
  process.sampled = sign.running ? sign.sampled : std::max(sign.sampled, process.last_alive);
  if (recorded.longest_beat_interval != segment::kNoHeartbeat) {
    // On resuming, another thread can make a call or exit before the next beat.
    process.longest_pause = std::max(Bounded(recorded.longest_beat_interval),
                                     process.last_alive - Bounded(recorded.heartbeat));
  } else if (ended == 0) {
    if (alive) process.last_alive = std::max(process.last_alive, process.sampled);
    process.last_alive_error = process.sampled - process.last_alive;
  }
  if (const Nanos reaped = Bounded(recorded.reaped.time); reaped >= process.last_alive)
    process.last_alive_error = std::min(process.last_alive_error, reaped - process.last_alive);
}

std::string WriterRoot(const segment::Process& recorded, const LifeSign& sign) {
  struct stat ours;
  const bool visible = sign.running && RanSinceThisBoot(recorded) &&
                       stat("/proc/self/ns/pid", &ours) == 0 &&
                       ours.st_ino == recorded.pid_namespace;
  return visible ? absl::StrCat("/proc/", recorded.pid, "/root") : "";
}

}  // namespace ncclspy
