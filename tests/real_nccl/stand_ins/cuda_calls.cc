#include "tests/real_nccl/stand_ins/cuda_calls.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstring>
#include <memory>

#include "tests/real_nccl/stand_ins/kernel.h"
#include "tests/real_nccl/stand_ins/settings.h"

namespace ncclspy::rig {
namespace {

template <typename T, typename Value>
int Give(T* out, Value value) {
  if (out != nullptr) *out = value;
  return 0;
}

int Succeed() { return 0; }
int Refuse() { return cudaErrorNotSupported; }
int GiveSamePointer(void** out, void* pointer) { return Give(out, pointer); }
int GetDriverVersion(int* version) { return Give(version, 13000); }
int GetStreamId(cudaStream_t stream, uintptr_t* id) {
  return Give(id, reinterpret_cast<uintptr_t>(stream));
}
int CreateMemoryPool(void** pool) { return Give(pool, reinterpret_cast<void*>(&CreateMemoryPool)); }

int GetDeviceAttribute(int* value, cudaDeviceAttr attribute, int device) {
  if (attribute == cudaDevAttrMaxSharedMemoryPerBlockOptin) return Give(value, 163 << 10);
  return cudaDeviceGetAttribute(value, attribute, device);
}

// The library may be built for another CUDA than the simulator. These fields are the same in both.
int GetDeviceProperties(void* out, int device) {
  cudaDeviceProp properties;
  if (const cudaError_t error = cudaGetDeviceProperties(&properties, device)) return error;
  std::memcpy(out, &properties, offsetof(cudaDeviceProp, maxGridSize));
  return 0;
}

int GetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  if (const cudaError_t error = cudaStreamIsCapturing(stream, status)) return error;
  if (*status != cudaStreamCaptureStatusNone) Die("CUDA graphs are not played");
  return 0;
}

// `extra` holds the arguments' address and then their size's, each after a tag.
int LaunchKernel(const CUlaunchConfig* config, CUfunction, void**, void** extra) {
  const auto* begin = static_cast<const std::byte*>(extra[1]);
  auto* arguments = new KernelArguments(begin, begin + *static_cast<const size_t*>(extra[3]));
  const auto run = [](void* data) {
    RunKernel(*std::unique_ptr<KernelArguments>(static_cast<KernelArguments*>(data)));
  };
  return cudaLaunchHostFunc(config->hStream, run, arguments);
}

void* FindInSimulator(const std::string& file, const char* name) {
  void* handle = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) Die("the simulator's " + file + " is not loaded");
  void* function = dlsym(handle, name);
  return function != nullptr ? function : reinterpret_cast<void*>(&Refuse);
}

int GetEntryPointByVersion(const char* name, void** function, unsigned, uint64_t, int* status) {
  int devices = 0;
  cudaGetDeviceCount(&devices);  // Loads the driver.
  *function = std::string_view(name) == "cuLaunchKernelEx" ? reinterpret_cast<void*>(&LaunchKernel)
                                                           : FindInSimulator("libcuda.so.1", name);
  return Give(status, 0);
}

int GetEntryPoint(const char* name, void** function, uint64_t flags, int* status) {
  return GetEntryPointByVersion(name, function, 0, flags, status);
}

void* StandInFor(std::string_view name) {
#define STAND_IN(name, function)             \
  {                                          \
    name, reinterpret_cast<void*>(&function) \
  }
  static const std::map<std::string_view, void*> kOwn = {
      STAND_IN("cudaDeviceGetAttribute", GetDeviceAttribute),
      STAND_IN("cudaDeviceSetLimit", Succeed),
      STAND_IN("cudaDriverGetVersion", GetDriverVersion),
      STAND_IN("cudaFuncGetAttributes", Succeed),
      STAND_IN("cudaGetDeviceProperties", GetDeviceProperties),
      STAND_IN("cudaGetDriverEntryPoint", GetEntryPoint),
      STAND_IN("cudaGetDriverEntryPointByVersion", GetEntryPointByVersion),
      STAND_IN("cudaGetFuncBySymbol", GiveSamePointer),
      STAND_IN("cudaHostGetDevicePointer", GiveSamePointer),
      STAND_IN("cudaMemPoolCreate", CreateMemoryPool),
      STAND_IN("cudaMemPoolDestroy", Succeed),
      STAND_IN("cudaMemPoolSetAttribute", Succeed),
      STAND_IN("cudaStreamGetCaptureInfo", GetCaptureInfo),
      STAND_IN("cudaStreamGetId", GetStreamId),
  };
#undef STAND_IN
  const auto own = kOwn.find(name.substr(0, name.find("_v")));
  if (own != kOwn.end()) return own->second;
  return FindInSimulator("libcudart.so." + std::to_string(CUDART_VERSION / 1000),
                         std::string(name).c_str());
}

}  // namespace

void RedirectCudaCalls(const Library& library) {
  Library::Redirections redirections;
  for (const Library::Symbol& symbol : library.symbols()) {
    if (symbol.name.starts_with("cuda")) redirections[symbol.address] = StandInFor(symbol.name);
  }
  if (redirections.empty() || library.Redirect(library.own_functions(), redirections) == 0) {
    Die("this is not NVIDIA's libnccl.so.2. Put its folder in LD_LIBRARY_PATH");
  }
}

}  // namespace ncclspy::rig
