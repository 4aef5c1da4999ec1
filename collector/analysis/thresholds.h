#pragma once

#include "collector/model/time.h"

// Every duration that the analysis relies on, besides --stall-after.
namespace ncclspy {

// ---- Waits

// A rank that has been quiet for less is never taken to hang, whatever else is known.
inline constexpr Nanos kShortestHang = kSecond;
// Ranks of a healthy job reach one call within this of each other.
inline constexpr Nanos kUsualSkew = 100 * kMillisecond;
// A host that runs ahead of its GPU issues a burst of calls within this, and then blocks.
inline constexpr Nanos kOneBurst = kSecond;
// A GPU that finishes work this long after its host's last call is working through a queue.
inline constexpr Nanos kShortestDrain = 500 * kMillisecond;
// PyTorch's default timeout. No checkpoint that a job relies on keeps ranks waiting longer.
inline constexpr Nanos kLongestPlannedWait = 600 * kSecond;
// One run of the collector samples a host's segments within this.
inline constexpr Nanos kOneSample = kSecond;

// ---- Watchdogs

// PyTorch's slowest watchdog looks once a second, so its next poll is due after this.
inline constexpr Nanos kNextPollIsDue = 1500 * kMillisecond;
// Two of its rounds and some slack. Polls that ended longer ago saw the work finish.
inline constexpr Nanos kPollGap = 2500 * kMillisecond;
// One of its rounds: by this much its polls fall short of the whole wait.
inline constexpr Nanos kOnePollRound = kSecond;
// A watchdog that polls this soon after a call is the quick kind, which looks every 100 ms.
inline constexpr Nanos kQuickFirstPoll = 500 * kMillisecond;

// ---- Deaths and suspensions

// Deaths closer together than this, plus the heartbeat's error, have no order.
inline constexpr Nanos kSameMoment = 15 * kMillisecond;
// About how soon a launcher can stop the survivors of a crash.
inline constexpr Nanos kLaunchersDelay = 50 * kMillisecond;
// A busy host's very last heartbeat may be this many times as late as its worst before.
inline constexpr int kJitterMargin = 3;
// Ranks that exit with one status within this met the same error.
inline constexpr Nanos kCommonExit = 2 * kSecond;
// A longer gap between heartbeats is Ctrl-Z or a scheduler, and not a busy host.
inline constexpr Nanos kShortestSuspension = kSecond;
// A process that lives this long after a signal has survived it. Slurm and Kubernetes give 30 s.
inline constexpr Nanos kLongestGrace = 120 * kSecond;

// ---- Joining evidence

// Ranks of one job may first call NCCL this long after others of it have ended.
inline constexpr Nanos kLatestJoin = 30 * kSecond;
// How far the wall clocks of a cluster's hosts are taken to differ.
inline constexpr Nanos kClockSkew = 2 * kSecond;
// No rank is this late to call after call, so clocks that say so are wrong.
inline constexpr Nanos kLongestUsualLag = 30 * kSecond;

// ---- Slowdowns

// A rank that arrives last by less is within the jitter of a host's scheduler.
inline constexpr Nanos kLeastLateness = 5 * kMillisecond;
// The same rank, step after step, stands out from that jitter sooner.
inline constexpr Nanos kLeastLostTime = kMillisecond;
// A shorter run says nothing about its pace.
inline constexpr Nanos kShortestSlowRun = kSecond;
// A shorter spell at the end of a longer run may be a passing load on the host.
inline constexpr Nanos kShortestSlowSpell = 5 * kSecond;
// Healthy GPUs of one model differ by a few percent.
inline constexpr double kLeastLostFraction = 0.05;
// Ordinary jitter costs a large job, and a shared network any job, several percent.
inline constexpr double kLeastUnsteadyLostFraction = 0.1;

// ---- Timeouts

// The ranks of a healthy job enter one call within this time, so they time out within it too.
inline constexpr Nanos kSpreadOfTimeouts = 30 * kSecond;

}  // namespace ncclspy
