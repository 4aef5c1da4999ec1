#include "interpose/record/lifecycle.h"

#include "interpose/base/clock.h"
#include "interpose/base/host_state.h"
#include "interpose/record/recorder.h"

namespace ncclspy::preload {
namespace {

using segment::CallState;
using segment::CommState;
using segment::Op;

constexpr int kInvalidArgument = 4;

// NCCL refused the call on this rank alone, so a retry must get the ordinal that the others use.
void GiveBackOrdinal(Recorder& recorder, const PendingCall& pending) {
  if (pending.creation.occurrence_key != 0) {
    recorder.registry.UncountOccurrence(pending.creation.occurrence_key);
  } else if (const LockedCommunicator parent{pending}) {
    if (pending.call.op == Op::kSplit) Store(parent->record->splits, parent->record->splits - 1);
    if (pending.call.op == Op::kGrow) --parent->grows;
  }
}

void SettleCreation(Recorder& recorder, const PendingCall& pending) {
  const segment::Call& call = pending.call;
  const PendingCall::Creation& creation = pending.creation;
  if (call.state != CallState::kAccepted && call.result == kInvalidArgument) {
    GiveBackOrdinal(recorder, pending);
  }
  bool complete = false;
  if (const LockedCommunicator child{creation.communicator, creation.id}) {
    if (call.result == kInProgress) child->SetFlag(segment::kNonBlocking);
    if (call.state != CallState::kAccepted) MarkFailed(*child->record, call.returned);
    complete = (child->record->flags & segment::kNonBlocking) == 0;
  } else {
    return;
  }

  CommHandle handle = Load(creation.communicator->handle);
  if (call.state != CallState::kAccepted) {
    if (handle == nullptr) recorder.registry.Bind(*creation.communicator, creation.id, nullptr);
    return;
  }
  if (complete && handle == nullptr && creation.out != nullptr) handle = Load(*creation.out);
  if (complete && handle != nullptr) {
    recorder.registry.Bind(*creation.communicator, creation.id, handle);
    Describe(recorder, *creation.communicator, handle);
  } else if (pending.communicator != creation.communicator) {
    if (const LockedCommunicator parent{pending}) ++parent->children_in_creation;
  }
}

void SettleTeardown(Recorder& recorder, const PendingCall& pending) {
  const Op op = pending.call.op;
  const bool accepted = pending.call.state == CallState::kAccepted;
  if (const LockedCommunicator held{pending};
      held && held->record->state == CommState::kDestroying) {
    if (!accepted) {
      Store(held->record->state, pending.state_before_teardown);
      if (pending.state_before_teardown != CommState::kDestroying) Store(held->record->ended, 0);
    } else if (op != Op::kFinalize) {
      Store(held->record->state, op == Op::kAbort ? CommState::kAborted : CommState::kDestroyed);
    }
  }
  if (accepted && op != Op::kFinalize && pending.communicator != nullptr) {
    recorder.registry.Bind(*pending.communicator, pending.call.communicator, nullptr);
  }
}

}  // namespace

void MarkReady(segment::Communicator& record, uint64_t now) {
  if (record.state != CommState::kCreating) return;
  Store(record.ready, now);
  Store(record.state, CommState::kReady);
}

void MarkFailed(segment::Communicator& record, uint64_t now) {
  if (record.state != CommState::kCreating) return;
  Store(record.ended, now);
  Store(record.state, CommState::kFailed);
}

void FreezeProgress(Recorder& recorder, const PendingCall& pending) {
  recorder.gpu.Freeze(pending);
  segment::Communicator record = {};
  if (const LockedCommunicator held{pending}) record = segment::ReadRecord(*held->record);
  if (record.id != 0) recorder.links.EndTransportOf(record);
}

void BeginTeardown(PendingCall& pending) {
  const LockedCommunicator held{pending};
  if (!held) return;
  pending.state_before_teardown = held->record->state;
  if (held->record->state == CommState::kFailed) return;
  if (held->record->ended == 0) Store(held->record->ended, pending.call.entered);
  Store(held->record->state, CommState::kDestroying);
}

int CurrentDevice(const CudaDriver* driver) {
  int device = -1;
  const bool known = driver != nullptr && driver->current_device != nullptr &&
                     driver->current_device(&device) == 0;
  return known ? device : -1;
}

void DescribeGpu(const CudaDriver* driver, int device, segment::Communicator& record) {
  record.device = device;
  int handle = 0;
  if (driver == nullptr || device < 0 || driver->device_get == nullptr ||
      driver->device_get(&handle, device) != 0) {
    return;
  }
  if (driver->device_uuid != nullptr) driver->device_uuid(record.gpu_uuid, handle);
  if (driver->device_pci_address != nullptr) {
    driver->device_pci_address(record.pci_address, sizeof(record.pci_address) - 1, handle);
  }
}

void Describe(Recorder& recorder, Communicator& communicator, CommHandle handle) {
  const KeepHostState keep;
  const uint32_t id = Load(communicator.id);
  segment::Communicator found;
  const Library* library = nullptr;
  if (const LockedCommunicator held{&communicator, id}; held && id != 0 && !held->described) {
    found = *held->record;
    library = held->library;
  } else {
    return;
  }

  const CudaDriver* driver = library->is_rccl ? nullptr : FindCudaDriver();
  if (found.state == CommState::kCreating || found.state == CommState::kReady) {
    if (found.size == 0 && library->comm_count != nullptr) library->comm_count(handle, &found.size);
    if (found.rank < 0 && library->comm_user_rank != nullptr)
      library->comm_user_rank(handle, &found.rank);
    int device = found.device;
    if (device < 0 && library->comm_device != nullptr) library->comm_device(handle, &device);
    DescribeGpu(driver, device, found);
    recorder.gpu.Prepare(driver);
  }

  const LockedCommunicator held(&communicator, id);
  if (!held || held->described) return;
  segment::Communicator& record = *held->record;
  for (size_t i = 0; i < sizeof(record.gpu_uuid); ++i) Store(record.gpu_uuid[i], found.gpu_uuid[i]);
  for (size_t i = 0; i < sizeof(record.pci_address); ++i)
    Store(record.pci_address[i], found.pci_address[i]);
  Store(record.device, found.device);
  Store(record.size, found.size);
  Store(record.rank, found.rank);
  MarkReady(record, Now());
  Store(held->driver, driver);
  Store(held->described, true);
}

void SettleManagement(ThreadState& thread, const PendingCall& pending) {
  const Op op = pending.call.op;
  if (IsCreation(op)) {
    SettleCreation(*thread.recorder, pending);
  } else if (IsTeardown(op)) {
    SettleTeardown(*thread.recorder, pending);
  } else if (op == Op::kRevoke && pending.call.state == CallState::kAccepted) {
    if (const LockedCommunicator held{pending}) held->SetFlag(segment::kRevoked);
  }
}

}  // namespace ncclspy::preload
