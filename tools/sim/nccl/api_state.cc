// libnccl: queries, memory and windows.
#include <iterator>

#include "tools/sim/gpu/device.h"
#include "tools/sim/gpu/memory.h"
#include "tools/sim/nccl/export.h"

namespace sim = ncclspy::sim;

namespace ncclspy::sim {
namespace {

ncclResult_t SubmitHostBarrier(const SharedCommunicator& communicator) {
  return Submit({communicator, [communicator] {
                   return communicator->fabric.ExchangeOnHost(0).empty() ? ncclInternalError
                                                                         : ncclSuccess;
                 }});
}

}  // namespace
}  // namespace ncclspy::sim

NCCL_API(ncclResult_t, ncclGetVersion, int* version) {
  if (version == nullptr) return ncclInvalidArgument;
  *version = sim::GetKnobs().nccl_version;
  return ncclSuccess;
}

NCCL_API(const char*, ncclGetErrorString, ncclResult_t result) {
  static constexpr const char* kTexts[] = {
      "no error",
      "unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
      "unhandled system error (run with NCCL_DEBUG=INFO for details)",
      "internal error - please report this issue to the NCCL developers",
      "invalid argument (run with NCCL_DEBUG=WARN for details)",
      "invalid usage (run with NCCL_DEBUG=WARN for details)",
      "remote process exited or there was a network error",
      "NCCL operation in progress",
      "timeout",
  };
  return static_cast<size_t>(result) < std::size(kTexts) ? kTexts[result] : "unknown result code";
}

NCCL_API(const char*, ncclGetLastError, ncclComm_t) { return sim::LastWarning(); }

NCCL_API(ncclResult_t, ncclCommGetAsyncError, ncclComm_t comm, ncclResult_t* state) {
  REQUIRE_POINTER(state);
  const auto communicator = sim::FindCommunicator(comm, "ncclGetAsyncError");
  if (!communicator) return ncclInvalidArgument;
  *state = communicator->AsyncError();
  return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclCommCount, ncclComm_t comm, int* count) {
  REQUIRE_POINTER(count);
  READY_COMMUNICATOR(comm);
  *count = communicator->fabric.size();
  return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclCommUserRank, ncclComm_t comm, int* rank) {
  REQUIRE_POINTER(rank);
  READY_COMMUNICATOR(comm);
  *rank = communicator->fabric.rank();
  return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclCommCuDevice, ncclComm_t comm, int* device) {
  REQUIRE_POINTER(device);
  READY_COMMUNICATOR(comm);
  *device = communicator->device;
  return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclMemAlloc, void** pointer, size_t size) {
  REQUIRE_POINTER(pointer);
  sim::BindDevice();
  if (sim::Allocate(pointer, size, sim::MemoryKind::kDevice) == CUDA_SUCCESS) return ncclSuccess;
  return sim::Warn(ncclUnhandledCudaError, "Cuda failure 'out of memory'");
}

NCCL_API(ncclResult_t, ncclMemFree, void* pointer) {
  if (sim::Free(pointer) == CUDA_SUCCESS) return ncclSuccess;
  return sim::Warn(ncclUnhandledCudaError, "Cuda failure 'invalid argument'");
}

NCCL_API(ncclResult_t, ncclCommRegister, ncclComm_t comm, void* buffer, size_t, void** handle) {
  REQUIRE_POINTER(handle);
  READY_COMMUNICATOR(comm);
  *handle = buffer;
  return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclCommDeregister, ncclComm_t comm, void*) {
  return sim::FindCommunicator(comm, "CommDeregister") ? ncclSuccess : ncclInvalidArgument;
}

NCCL_API(ncclResult_t, ncclCommWindowRegister, ncclComm_t comm, void* buffer, size_t size,
         ncclWindow_t* window, int) {
  REQUIRE_POINTER(window);
  READY_COMMUNICATOR(comm);
  void* registration = nullptr;
  if (const ncclResult_t error = ncclCommRegister(comm, buffer, size, &registration)) return error;
  *window = reinterpret_cast<ncclWindow_t>(communicator->one_sided.Register(buffer, size));
  return sim::SubmitHostBarrier(communicator);
}

NCCL_API(ncclResult_t, ncclCommWindowDeregister, ncclComm_t comm, ncclWindow_t window) {
  READY_COMMUNICATOR(comm);
  if (window == nullptr) return ncclSuccess;
  communicator->one_sided.Deregister(*reinterpret_cast<sim::Window*>(window));
  return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclWinGetUserPtr, ncclComm_t comm, ncclWindow_t window, void** pointer) {
  REQUIRE_POINTER(window);
  REQUIRE_POINTER(pointer);
  READY_COMMUNICATOR(comm);
  *pointer = reinterpret_cast<sim::Window*>(window)->memory;
  return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclCommSuspend, ncclComm_t comm, int) {
  READY_COMMUNICATOR(comm);
  communicator->suspended = true;
  return sim::SubmitHostBarrier(communicator);
}

NCCL_API(ncclResult_t, ncclCommResume, ncclComm_t comm) {
  READY_COMMUNICATOR(comm);
  communicator->suspended = false;
  return sim::SubmitHostBarrier(communicator);
}

NCCL_API(ncclResult_t, ncclCommMemStats, ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value) {
  REQUIRE_POINTER(value);
  READY_COMMUNICATOR(comm);
  *value = stat == ncclStatGpuMemSuspended && communicator->suspended ? 1 : 0;
  return ncclSuccess;
}
