#include "tools/sim/nccl/group.h"

#include <algorithm>
#include <thread>
#include <utility>
#include <vector>

#include "tools/sim/gpu/device.h"
#include "tools/sim/nccl/log.h"

namespace ncclspy::sim {
namespace {

struct Group {
  std::vector<HostJob> jobs;
  std::vector<std::pair<SharedCommunicator, Batch>> batches;
  std::vector<SharedCommunicator> members;
  ApiEvents events;

  void AddMember(const SharedCommunicator& communicator) {
    if (std::ranges::count(members, communicator) == 0) members.push_back(communicator);
  }
};

// Apart from the group, so that an empty one costs no more than in NCCL.
thread_local int group_depth = 0;
thread_local ncclResult_t group_error = ncclSuccess;
thread_local Group* open_group = nullptr;

Group& OpenGroup() {
  if (open_group == nullptr) open_group = new Group;
  return *open_group;
}

// Side by side for different communicators, since one thread may hold several ranks.
ncclResult_t RunJobs(const Group& group) {
  std::atomic<ncclResult_t> result = ncclSuccess;
  const auto run = [&](const SharedCommunicator& member) {
    for (const HostJob& job : group.jobs) {
      if (job.communicator != member) continue;
      if (const ncclResult_t error = job.run()) result = error;
    }
  };
  if (group.jobs.empty()) return ncclSuccess;
  std::vector<std::thread> threads;
  for (size_t i = 1; i < group.members.size(); ++i) threads.emplace_back(run, group.members[i]);
  run(group.members[0]);
  for (std::thread& thread : threads) thread.join();
  return result;
}

ncclResult_t CheckSelfTransfers(const Communicator& communicator, const Batch& batch) {
  int unmatched = 0;
  for (const Transfer& transfer : batch.transfers) {
    if (transfer.peer == communicator.fabric.rank()) unmatched += transfer.is_send ? 1 : -1;
  }
  if (unmatched == 0) return ncclSuccess;
  return Warn(ncclInvalidUsage, unmatched > 0 ? "Trying to send to self without a matching recv"
                                              : "Trying to recv to self without a matching send");
}

ncclResult_t RunGroup(Group& group) {
  if (const ncclResult_t error = RunJobs(group)) return error;
  for (auto& [communicator, batch] : group.batches) {
    if (const ncclResult_t error = CheckSelfTransfers(*communicator, batch)) return error;
  }
  for (auto& [communicator, batch] : group.batches) communicator->OfferConnections(batch);
  for (auto& [communicator, batch] : group.batches) {
    if (!communicator->AwaitConnections(batch)) return ncclInternalError;
  }
  const int callers_device = CurrentDevice();
  ncclResult_t result = ncclSuccess;
  for (auto& [communicator, batch] : group.batches) {
    SetCurrentDevice(communicator->device);
    if (result == ncclSuccess) result = communicator->Launch(std::move(batch));
  }
  SetCurrentDevice(callers_device);
  return result;
}

void FinishJobs(const Group& group) {
  for (const HostJob& job : group.jobs) {
    if (job.afterwards) job.afterwards();
  }
}

ncclResult_t RunOrStartGroup(const std::shared_ptr<Group>& group) {
  const bool blocking = group->members[0]->blocking;
  if (std::ranges::any_of(group->members, [&](auto& one) { return one->blocking != blocking; })) {
    return Warn(ncclInvalidArgument,
                "Blocking and nonblocking communicators are not allowed in the same group.");
  }
  if (blocking) {
    const ncclResult_t result = RunGroup(*group);
    FinishJobs(*group);
    return result;
  }
  for (const auto& member : group->members) member->state = ncclInProgress;
  StartThread([group] {
    const ncclResult_t result = RunGroup(*group);
    for (const auto& member : group->members) {
      ncclResult_t unless_poisoned = ncclInProgress;
      member->state.compare_exchange_strong(unless_poisoned, result);
    }
    FinishJobs(*group);
  });
  return ncclInProgress;
}

}  // namespace

void StartGroup() { ++group_depth; }

ncclResult_t FailGroup(ncclResult_t error) {
  if (group_depth > 0) group_error = error;
  return error;
}

ncclResult_t EndGroup(bool simulate) {
  if (group_depth == 0) return Warn(ncclInvalidUsage, "ncclGroupEnd: not in a group call.");
  if (--group_depth > 0) return ncclSuccess;
  const ncclResult_t error = std::exchange(group_error, ncclSuccess);
  if (open_group == nullptr) return error;
  const std::shared_ptr<Group> group(std::exchange(open_group, nullptr));
  group->events.ReportGroupClosing();
  const ncclResult_t result = error != ncclSuccess || simulate ? error : RunOrStartGroup(group);
  group->events.ReportGroupEnd();
  return result;
}

ncclResult_t Submit(HostJob job) {
  StartGroup();
  OpenGroup().AddMember(job.communicator);
  OpenGroup().jobs.push_back(std::move(job));
  return EndGroup();
}

ncclResult_t Submit(const SharedCommunicator& communicator, cudaStream_t stream,
                    const std::function<void(Batch&)>& add) {
  StartGroup();
  Group& group = OpenGroup();
  group.AddMember(communicator);
  auto entry =
      std::ranges::find_if(group.batches, [&](auto& e) { return e.first == communicator; });
  if (entry == group.batches.end()) entry = group.batches.emplace(entry, communicator, Batch());
  Batch& batch = entry->second;
  if (std::ranges::count(batch.streams, stream) == 0) batch.streams.push_back(stream);
  add(batch);
  return EndGroup();
}

ApiCall ReportCall(const Communicator& communicator, const CallArguments& call) {
  const Transport* transport = communicator.transport();
  if (transport == nullptr || !transport->profiler().loaded()) return {};
  return OpenGroup().events.ReportCall(transport->profiler(), group_depth, call);
}

}  // namespace ncclspy::sim
