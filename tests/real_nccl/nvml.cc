// libnvidia-ml.so.1 for a host with one GPU and no NVLink. NCCL does without the other calls.

namespace {

constexpr int kSuccess = 0;
constexpr int kNotSupported = 3;
char the_device;

template <typename T>
int Give(T* out, T value) {
  *out = value;
  return kSuccess;
}

}  // namespace

extern "C" {

int nvmlInit() { return kSuccess; }
int nvmlInit_v2() { return kSuccess; }
int nvmlShutdown() { return kSuccess; }
const char* nvmlErrorString(int) { return "not supported by the rig"; }
int nvmlDeviceGetCount(unsigned* count) { return Give(count, 1U); }
int nvmlDeviceGetCount_v2(unsigned* count) { return Give(count, 1U); }
int nvmlDeviceGetHandleByIndex(unsigned, char** device) { return Give(device, &the_device); }
int nvmlDeviceGetHandleByPciBusId(const char*, char** device) { return Give(device, &the_device); }
int nvmlDeviceGetIndex(char*, unsigned* index) { return Give(index, 0U); }
int nvmlDeviceGetP2PStatus(char*, char*, int, int* status) { return Give(status, 0); }
int nvmlDeviceGetNvLinkCapability() { return kNotSupported; }
int nvmlDeviceGetFieldValues() { return kNotSupported; }
int nvmlDeviceGetPciInfo() { return kNotSupported; }
int nvmlDeviceGetPciInfo_v3() { return kNotSupported; }
int nvmlDeviceGetCudaComputeCapability(char*, int* major, int* minor) {
  *major = 8;
  return Give(minor, 0);
}

}  // extern "C"
