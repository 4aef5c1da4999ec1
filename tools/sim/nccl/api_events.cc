#include "tools/sim/nccl/api_events.h"

#include "tools/sim/gpu/stream.h"

namespace ncclspy::sim {

ApiCall ApiEvents::ReportCall(const Profiler& profiler, int group_depth,
                              const CallArguments& call) {
  const int mask = Profiler::Mask();
  const bool captured = IsCapturing(call.stream);
  if (!first_.loaded() && (mask & abi::BitsEnabling(abi::kGroupApi)) != 0) {
    first_ = profiler;
    group_ = profiler.Start(mask, {.type = abi::kGroupApi, .group_api = {captured, group_depth}});
    profiler.Record(group_, abi::kGroupOpened);
  }
  abi::Descriptor event{.type = static_cast<uint64_t>(call.type), .parent = group_};
  const char* datatype = DatatypeName(call.datatype);
  if (call.type == abi::kCollApi) {
    event.coll_api = {call.function, call.count, datatype, call.root, call.stream, captured};
  } else {
    event.p2p_api = {call.function, call.count, datatype, call.stream, captured};
  }
  void* handle = profiler.Start(mask, event);
  profiler.Stop(handle);
  return {mask, handle};
}

bool IsCapturing(cudaStream_t stream) {
  CaptureInfo info;
  return GetCaptureInfo(stream, &info) == CUDA_SUCCESS &&
         info.status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace ncclspy::sim
