#include <cuda.h>

#include <cstring>

#include "tests/sim/ranks.h"

namespace ncclspy::sim {
namespace {

TEST(CudaTest, AGraphRepeatsItsCallsAndKeepsItsCommunicator) {
  int values[] = {1, 2};
  Ranks ranks(2);
  ranks.Connect();
  cudaGraphExec_t graphs[2];
  for (int rank = 0; rank < 2; ++rank) {
    cudaGraph_t graph = nullptr;
    ASSERT_OK(cudaStreamBeginCapture(ranks.streams[rank], cudaStreamCaptureModeGlobal));
    ASSERT_OK(ranks.Sum(rank, &values[rank]));
    ASSERT_OK(cudaStreamEndCapture(ranks.streams[rank], &graph));
    ASSERT_OK(cudaGraphInstantiateWithFlags(&graphs[rank], graph, 0));
    ASSERT_OK(cudaGraphDestroy(graph));
    ASSERT_OK(cudaStreamQuery(ranks.streams[rank]));
  }
  for (int launch = 0; launch < 3; ++launch)
    ASSERT_OK(cudaGraphLaunch(graphs[0], ranks.streams[0]));
  for (int launch = 0; launch < 2; ++launch) ASSERT_OK(cuGraphLaunch(graphs[1], ranks.streams[1]));
  ASSERT_OK(cudaStreamSynchronize(ranks.streams[1]));
  EXPECT_EQ(values[1], 6);
  EXPECT_TRUE(StaysBusy(ranks.streams[0]));

  auto destroy = std::async(std::launch::async, ncclCommDestroy, std::exchange(ranks.comms[1], {}));
  EXPECT_TRUE(StaysBlocked(destroy));
  ASSERT_OK(cudaGraphExecDestroy(graphs[1]));
  ASSERT_OK(destroy.get());
  ASSERT_OK(cudaGraphExecDestroy(graphs[0]));
}

TEST(CudaTest, CaptureSpreadsThroughEventsAndUnsafeCallsSpoilIt) {
  cudaStream_t origin = nullptr;
  cudaStream_t joined = nullptr;
  cudaEvent_t event = nullptr;
  ASSERT_OK(cudaStreamCreate(&origin));
  ASSERT_OK(cudaStreamCreate(&joined));
  ASSERT_OK(cudaEventCreate(&event));
  ASSERT_OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
  ASSERT_OK(cudaEventRecord(event, origin));
  ASSERT_OK(cudaStreamWaitEvent(joined, event, 0));

  static int memory[2];
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  ASSERT_OK(cuThreadExchangeStreamCaptureMode(&mode));
  ASSERT_OK(cuMemHostRegister(&memory[0], sizeof(int), 0));
  ASSERT_OK(cuThreadExchangeStreamCaptureMode(&mode));
  CUstreamCaptureStatus status{};
  ASSERT_OK(cuStreamIsCapturing(joined, &status));
  EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);

  EXPECT_EQ(cuMemHostRegister(&memory[1], sizeof(int), 0), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  cudaGraph_t graph = nullptr;
  EXPECT_EQ(cudaStreamEndCapture(origin, &graph), cudaErrorStreamCaptureInvalidated);
  ASSERT_OK(cudaStreamSynchronize(joined));
  ASSERT_OK(cuMemHostUnregister(&memory[0]));
}

TEST(CudaTest, AStreamWriteNeedsRegisteredMemoryAndWaitsItsTurn) {
  int values[] = {1, 2};
  uint64_t progress = 0;
  const auto address = reinterpret_cast<CUdeviceptr>(&progress);
  Ranks ranks(2);
  ranks.Connect();
  EXPECT_EQ(cuStreamWriteValue64(ranks.streams[0], address, 1, 0), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuMemHostRegister(&progress, sizeof progress, CU_MEMHOSTREGISTER_DEVICEMAP));
  ASSERT_OK(ranks.Sum(0, &values[0]));
  ASSERT_OK(cuStreamWriteValue64(ranks.streams[0], address, 42, 0));
  EXPECT_TRUE(StaysBusy(ranks.streams[0]));
  EXPECT_EQ(progress, 0);
  ASSERT_OK(ranks.Sum(1, &values[1]));
  ASSERT_OK(cudaStreamSynchronize(ranks.streams[0]));
  EXPECT_EQ(progress, 42);
  auto without_context =
      std::async(std::launch::async, [&] { return cuStreamWriteValue64(nullptr, address, 1, 0); });
  EXPECT_EQ(without_context.get(), CUDA_ERROR_INVALID_CONTEXT);
  ASSERT_OK(cuMemHostUnregister(&progress));
}

TEST(CudaTest, TheLegacyStreamWaitsForBlockingStreams) {
  std::promise<void> gate;
  cudaStream_t stream = nullptr;
  ASSERT_OK(cudaStreamCreate(&stream));
  ASSERT_OK(cudaLaunchHostFunc(
      stream, [](void* open) { static_cast<std::promise<void>*>(open)->get_future().wait(); },
      &gate));
  EXPECT_TRUE(StaysBusy(nullptr));
  gate.set_value();
  ASSERT_OK(cudaStreamSynchronize(nullptr));
}

TEST(CudaTest, AResetFinishesWorkAndReleasesOnlyItsOwnDevice) {
  static int registered = 0;
  void* memory[2] = {};
  cudaStream_t streams[2] = {};
  for (int device : {0, 1}) {
    ASSERT_OK(cudaSetDevice(8 + device));  // No other test uses these.
    ASSERT_OK(cudaMalloc(&memory[device], 64));
    ASSERT_OK(cudaStreamCreate(&streams[device]));
  }
  ASSERT_OK(cudaHostRegister(&registered, sizeof registered, 0));
  ASSERT_OK(cudaMemsetAsync(&registered, 1, 1, streams[1]));
  ASSERT_OK(cudaDeviceReset());

  EXPECT_EQ(registered, 1);
  EXPECT_EQ(cudaHostUnregister(&registered), cudaErrorHostMemoryNotRegistered);
  EXPECT_EQ(cudaFree(memory[1]), cudaErrorInvalidValue);
  EXPECT_EQ(cudaStreamQuery(streams[1]), cudaErrorInvalidResourceHandle);
  ASSERT_OK(cudaStreamSynchronize(nullptr));
  ASSERT_OK(cudaFree(memory[0]));
  ASSERT_OK(cudaStreamDestroy(streams[0]));
  ASSERT_OK(cudaSetDevice(0));
}

TEST(CudaTest, DevicesHaveIdentitiesAndEntryPointsHaveVersions) {
  char bus[16];
  ASSERT_OK(cuDeviceGetPCIBusId(bus, sizeof bus, 2));
  EXPECT_STREQ(bus, "0000:03:00.0");
  CUuuid uuids[2];
  for (int device : {0, 1}) ASSERT_OK(cuDeviceGetUuid(&uuids[device], device));
  EXPECT_NE(std::memcmp(&uuids[0], &uuids[1], sizeof(CUuuid)), 0);

  const auto find = [](const char* name, int version, int flags) {
    void* function = nullptr;
    SIM_CHECK(cuGetProcAddress(name, &function, version, flags, nullptr));
    return function;
  };
  EXPECT_EQ(find("cuGraphLaunch", 12000, 0), reinterpret_cast<void*>(&cuGraphLaunch));
  EXPECT_NE(find("cuGraphLaunch", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM),
            find("cuGraphLaunch", 12000, 0));
  EXPECT_NE(find("cuStreamGetCaptureInfo", 12030, 0), find("cuStreamGetCaptureInfo", 12000, 0));
  EXPECT_EQ(find("cuNoSuchCall", 12000, 0), nullptr);
}

}  // namespace
}  // namespace ncclspy::sim
