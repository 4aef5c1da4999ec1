// libcudart: errors, devices and memory.
#include <cstdio>
#include <utility>

#include "tools/sim/cuda/runtime_support.h"
#include "tools/sim/gpu/errors.h"
#include "tools/sim/gpu/memory.h"
#include "tools/sim/gpu/stream.h"

namespace sim = ncclspy::sim;

#define REQUIRE_DEVICE(device) \
  if (!sim::IsDevice(device)) return sim::Report(CUDA_ERROR_INVALID_DEVICE)

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(sim::last_runtime_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return sim::last_runtime_error; }
const char* cudaGetErrorName(cudaError_t error) { return sim::DescribeError(error).runtime_name; }
const char* cudaGetErrorString(cudaError_t error) { return sim::DescribeError(error).description; }

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}
cudaError_t cudaDriverGetVersion(int* version) {
  // A driver may be newer than the runtime, and frameworks refuse one that is older than theirs.
  *version = CUDART_VERSION / 1000 * 1000 + 90;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  sim::DriverLibrary();
  *count = sim::DeviceCount();
  return sim::Report(*count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE);
}
cudaError_t cudaGetDevice(int* device) {
  *device = sim::CurrentDevice() == sim::kNoDevice ? 0 : sim::CurrentDevice();
  return cudaSuccess;
}
cudaError_t cudaSetDevice(int device) {
  REQUIRE_DEVICE(device);
  sim::DriverLibrary();
  sim::SetCurrentDevice(device);
  return cudaSuccess;
}
cudaError_t cudaDeviceSynchronize() {
  return IN_CONTEXT(sim::SynchronizeDevice(sim::CurrentDevice()));
}
cudaError_t cudaDeviceReset() {
  if (const cudaError_t error = cudaDeviceSynchronize()) return error;
  sim::DestroyStreamsOf(sim::CurrentDevice());
  sim::ReleaseMemoryOf(sim::CurrentDevice());
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  REQUIRE_DEVICE(device);
  *value = sim::DeviceAttribute(static_cast<CUdevice_attribute>(attribute), device);
  return cudaSuccess;
}
cudaError_t cudaDeviceGetPCIBusId(char* id, int size, int device) {
  REQUIRE_DEVICE(device);
  std::snprintf(id, size, "%s", sim::PciBusId(device).c_str());
  return cudaSuccess;
}
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
  *can = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  REQUIRE_DEVICE(device);
#define ATTRIBUTE(name) sim::DeviceAttribute(CU_DEVICE_ATTRIBUTE_##name, device)
  cudaDeviceProp& p = *properties = {};
  std::snprintf(p.name, sizeof p.name, "%s", sim::kDeviceName);
  p.uuid = sim::DeviceUuid(device);
  p.totalGlobalMem = sim::kDeviceMemory;
  p.major = ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR);
  p.pciBusID = ATTRIBUTE(PCI_BUS_ID);
  p.warpSize = ATTRIBUTE(WARP_SIZE);
  p.multiProcessorCount = ATTRIBUTE(MULTIPROCESSOR_COUNT);
  p.unifiedAddressing = ATTRIBUTE(UNIFIED_ADDRESSING);
  p.canMapHostMemory = ATTRIBUTE(CAN_MAP_HOST_MEMORY);
  p.maxThreadsPerBlock = ATTRIBUTE(MAX_THREADS_PER_BLOCK);
  p.maxThreadsPerMultiProcessor = ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR);
  p.maxBlocksPerMultiProcessor = ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR);
  p.sharedMemPerBlock = ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK);
  p.sharedMemPerBlockOptin = ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  p.sharedMemPerMultiprocessor = ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  p.regsPerBlock = ATTRIBUTE(MAX_REGISTERS_PER_BLOCK);
  p.regsPerMultiprocessor = ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR);
  p.maxThreadsDim[0] = ATTRIBUTE(MAX_BLOCK_DIM_X);
  p.maxThreadsDim[1] = ATTRIBUTE(MAX_BLOCK_DIM_Y);
  p.maxThreadsDim[2] = ATTRIBUTE(MAX_BLOCK_DIM_Z);
  p.maxGridSize[0] = ATTRIBUTE(MAX_GRID_DIM_X);
  p.maxGridSize[1] = ATTRIBUTE(MAX_GRID_DIM_Y);
  p.maxGridSize[2] = ATTRIBUTE(MAX_GRID_DIM_Z);
#undef ATTRIBUTE
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = sim::kDeviceMemory;
  return cudaSuccess;
}
cudaError_t cudaMalloc(void** pointer, size_t size) {
  return IN_CONTEXT(sim::Allocate(pointer, size, sim::MemoryKind::kDevice));
}
cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned) {
  return IN_CONTEXT(sim::Allocate(pointer, size, sim::MemoryKind::kPinned));
}
cudaError_t cudaMallocHost(void** pointer, size_t size) { return cudaHostAlloc(pointer, size, 0); }
cudaError_t cudaFree(void* pointer) { return IN_CONTEXT(sim::Free(pointer)); }
cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }
cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned) {
  return IN_CONTEXT(sim::RegisterHostMemory(pointer, size));
}
cudaError_t cudaHostUnregister(void* pointer) {
  return IN_CONTEXT(sim::UnregisterHostMemory(pointer));
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  *attributes = {};
  if (const auto range = sim::FindMemory(pointer)) {
    const bool on_device = range->kind == sim::MemoryKind::kDevice;
    attributes->type = on_device ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
    attributes->device = range->device;
    attributes->devicePointer = const_cast<void*>(pointer);
    attributes->hostPointer = on_device ? nullptr : attributes->devicePointer;
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind,
                            cudaStream_t stream) {
  return IN_CONTEXT(sim::CopyAsync(to, from, size, stream));
}
cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t size,
                                cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream);
}
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  if (const cudaError_t error = cudaMemcpyAsync(to, from, size, kind, nullptr)) return error;
  return cudaStreamSynchronize(nullptr);
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
  return IN_CONTEXT(sim::SetAsync(to, value, size, stream));
}
cudaError_t cudaMemset(void* to, int value, size_t size) {
  return cudaMemsetAsync(to, value, size, nullptr);
}

}  // extern "C"
