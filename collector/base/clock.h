#pragma once

#include <cerrno>
#include <ctime>

#include "collector/model/time.h"

namespace ncclspy {

inline Nanos ReadClock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

inline Nanos SteadyNow() { return ReadClock(CLOCK_MONOTONIC); }
inline Nanos UnixNow() { return ReadClock(CLOCK_REALTIME); }

inline timespec ToTimespec(Nanos duration) {
  return {.tv_sec = duration / kSecond, .tv_nsec = duration % kSecond};
}

inline void SleepFor(Nanos duration) {
  timespec left = ToTimespec(duration);
  while (nanosleep(&left, &left) != 0 && errno == EINTR) {
  }
}

}  // namespace ncclspy
