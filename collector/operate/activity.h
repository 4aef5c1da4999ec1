#pragma once

#include <cstdint>

#include "collector/model/job.h"
#include "collector/model/process.h"

// Whether a process is getting anywhere.
namespace ncclspy {

// Collectives, sends and receives.
uint64_t CallsOn(const Membership& membership);

// Changes with every call that the process makes on any communicator.
uint64_t ProgressCount(const Process& process);

// Null when there is none.
const Call* LatestCall(const Process& process);

// How long before it was sampled the process last entered or left a call.
Nanos SilenceOf(const Process& process);

bool HasFailed(const Process& process);
bool HasLiveProcess(const Job& job);
bool HasUnseenRank(const Job& job);

// Whether a scheduler or a launcher gave the job a name.
bool HasLauncherId(const Job& job);

// Whether it has unseen ranks, or ones that could not even be numbered.
bool LacksRanks(const Job& job);

}  // namespace ncclspy
