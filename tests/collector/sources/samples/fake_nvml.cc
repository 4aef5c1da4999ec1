// Stands in for libnvidia-ml.so.1. The file that FAKE_NVML_GPUS names has a line for each GPU:
// "UUID PCI_ADDRESS CONDITION ECC_ERRORS". A file with ".read" added to that name appears once the
// last GPU has been asked for all that it knows.
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

namespace {

enum Result {
  kSuccess,
  kInvalid = 2,
  kUnsupported,
  kNotFound = 6,
  kNoDriver = 9,
  kLost = 15,
  kReset
};

struct Gpu {
  std::string uuid, address, condition;
  unsigned long long ecc_errors = 0;
};
std::vector<Gpu> gpus;
std::string path;

Result Answer(const Gpu* gpu) {
  while (gpu->condition == "hanging") pause();
  if (gpu->condition == "crashing") std::abort();
  if (gpu->condition == "reset") return kReset;
  return gpu->condition == "unsupported" ? kUnsupported : kSuccess;
}

Result Open(Gpu& gpu, Gpu** handle) {
  *handle = &gpu;
  return gpu.condition == "lost" ? kLost : kSuccess;
}

}  // namespace

extern "C" {

int nvmlInit_v2() {
  const char* variable = std::getenv("FAKE_NVML_GPUS");
  path = variable != nullptr ? variable : "";
  std::ifstream file(path);
  for (Gpu gpu; file >> gpu.uuid >> gpu.address >> gpu.condition >> gpu.ecc_errors;)
    gpus.push_back(gpu);
  return gpus.empty() ? kNoDriver : kSuccess;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = gpus.size();
  return kSuccess;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu** handle) {
  return Open(gpus.at(index), handle);
}

// As documented, any lost GPU makes this fail.
int nvmlDeviceGetHandleByUUID(const char* uuid, Gpu** handle) {
  if (std::ranges::count(gpus, "lost", &Gpu::condition) > 0) return kLost;
  const auto found = std::ranges::find(gpus, uuid, &Gpu::uuid);
  return found == gpus.end() ? kNotFound : Open(*found, handle);
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, Gpu** handle) {
  const auto found = std::ranges::find(gpus, address, &Gpu::address);
  return found == gpus.end() ? kNotFound : Open(*found, handle);
}

int nvmlDeviceGetUUID(const Gpu* gpu, char* uuid, unsigned size) {
  std::snprintf(uuid, size, "%s", gpu->uuid.c_str());
  return kSuccess;
}

// In words of nvmlFieldValue_t: the field is at 0, its result at 7 and its value at 8.
int nvmlDeviceGetFieldValues(const Gpu* gpu, int count, uint32_t* words) {
  if (count != 1 || words[0] != 230) return kInvalid;
  words[7] = Answer(gpu);
  words[8] = words[7] != kSuccess ? 99 : gpu->condition == "reboot" ? 2 : 0;
  return kSuccess;
}

int nvmlDeviceGetTotalEccErrors(const Gpu* gpu, int is_uncorrected, int is_aggregate,
                                unsigned long long* errors) {
  *errors = is_uncorrected == 1 && is_aggregate == 0 ? gpu->ecc_errors : 1000;
  return Answer(gpu);
}

int nvmlDeviceGetRemappedRows(const Gpu* gpu, unsigned* corrected, unsigned* uncorrected,
                              unsigned* pending, unsigned* failed) {
  *corrected = *uncorrected = 1;
  *pending = gpu->condition == "remapping";
  *failed = gpu->condition == "worn";
  if (gpu == &gpus.back()) std::ofstream(path + ".read").put('\n');
  return Answer(gpu);
}

}  // extern "C"
