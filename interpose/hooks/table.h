// Every function that the preload intercepts in NCCL and CUDA, as
//   X(name, (parameters), (arguments), observer)
// All of them return an int. Enumerations are ints, and handles and buffers are void pointers.
#pragma once

#include "interpose/hooks/torch_table.h"

// clang-format off

// Each collective has a twin whose name ends in Config, with one more parameter.
#define NCCLSPY_COLLECTIVE(X, name, parameters, arguments, observer) \
  X(name, parameters, arguments, observer) \
  X(name##Config, (NCCLSPY_ITEMS parameters, const void* config), (NCCLSPY_ITEMS arguments, config), observer)
#define NCCLSPY_ITEMS(...) __VA_ARGS__

#define NCCLSPY_PLAIN(FORM, X, name, op) \
  FORM(X, name, (const void* in, void* out, size_t count, int dtype, CommHandle comm, StreamHandle stream), \
    (in, out, count, dtype, comm, stream), DataCall(Op::op, comm, stream, count, dtype, kNone, kNone))
#define NCCLSPY_REDUCING(X, name, op) \
  NCCLSPY_COLLECTIVE(X, name, (const void* in, void* out, size_t count, int dtype, int reduction, CommHandle comm, StreamHandle stream), \
    (in, out, count, dtype, reduction, comm, stream), DataCall(Op::op, comm, stream, count, dtype, reduction, kNone))
#define NCCLSPY_ROOTED(X, name, op) \
  NCCLSPY_COLLECTIVE(X, name, (const void* in, void* out, size_t count, int dtype, int root, CommHandle comm, StreamHandle stream), \
    (in, out, count, dtype, root, comm, stream), DataCall(Op::op, comm, stream, count, dtype, kNone, root))
#define NCCLSPY_ONE_BUFFER(X, name, op) \
  X(name, (void* buffer, size_t count, int dtype, int peer, CommHandle comm, StreamHandle stream), \
    (buffer, count, dtype, peer, comm, stream), DataCall(Op::op, comm, stream, count, dtype, kNone, peer))
#define NCCLSPY_WITHOUT_TWIN(X, ...) X(__VA_ARGS__)

#define NCCLSPY_NCCL_HOOKS(X) \
  NCCLSPY_REDUCING(X, ncclAllReduce, kAllReduce) \
  NCCLSPY_REDUCING(X, ncclReduceScatter, kReduceScatter) \
  NCCLSPY_PLAIN(NCCLSPY_COLLECTIVE, X, ncclAllGather, kAllGather) \
  NCCLSPY_PLAIN(NCCLSPY_COLLECTIVE, X, ncclAlltoAll, kAllToAll) \
  NCCLSPY_ROOTED(X, ncclBroadcast, kBroadcast) \
  NCCLSPY_ROOTED(X, ncclGather, kGather) \
  NCCLSPY_ROOTED(X, ncclScatter, kScatter) \
  NCCLSPY_COLLECTIVE(X, ncclReduce, (const void* in, void* out, size_t count, int dtype, int reduction, int root, CommHandle comm, StreamHandle stream), \
    (in, out, count, dtype, reduction, root, comm, stream), DataCall(Op::kReduce, comm, stream, count, dtype, reduction, root)) \
  NCCLSPY_ONE_BUFFER(X, ncclBcast, kBroadcast) \
  NCCLSPY_ONE_BUFFER(X, ncclSend, kSend) \
  NCCLSPY_ONE_BUFFER(X, ncclRecv, kRecv) \
  X(ncclPutSignal, (const void* in, size_t count, int dtype, int peer, void* window, size_t offset, int signal, int context, unsigned flags, CommHandle comm, StreamHandle stream), \
    (in, count, dtype, peer, window, offset, signal, context, flags, comm, stream), DataCall(Op::kPutSignal, comm, stream, count, dtype, kNone, peer)) \
  X(ncclSignal, (int peer, int signal, int context, unsigned flags, CommHandle comm, StreamHandle stream), \
    (peer, signal, context, flags, comm, stream), DataCall(Op::kSignal, comm, stream, 0, kNone, kNone, peer)) \
  X(ncclWaitSignal, (int count, WaitSignalDescriptor* waits, CommHandle comm, StreamHandle stream), (count, waits, comm, stream), \
    DataCall(Op::kWaitSignal, comm, stream, count, kNone, kNone, count > 0 && waits != nullptr ? waits->peer : kNone)) \
  \
  X(ncclGroupStart, (), (), GroupStart()) \
  X(ncclGroupEnd, (), (), GroupEnd(false)) \
  X(ncclGroupSimulateEnd, (void* estimate), (estimate), GroupEnd(true)) \
  \
  X(ncclCommInitRank, (CommHandle* out, int size, UniqueId id, int rank), (out, size, id, rank), \
    Creation({.origin = Origin::kInit, .out = out, .size = size, .rank = rank, .id = &id})) \
  X(ncclCommInitRankConfig, (CommHandle* out, int size, UniqueId id, int rank, CommConfig* config), (out, size, id, rank, config), \
    Creation({.origin = Origin::kInit, .out = out, .size = size, .rank = rank, .id = &id, .config = config})) \
  X(ncclCommInitRankScalable, (CommHandle* out, int size, int rank, int id_count, UniqueId* ids, CommConfig* config), (out, size, rank, id_count, ids, config), \
    Creation({.origin = Origin::kInit, .out = out, .size = size, .rank = rank, .id = id_count > 0 ? ids : nullptr, .config = config})) \
  X(ncclCommInitAll, (CommHandle* out, int size, const int* devices), (out, size, devices), \
    Creation({.origin = Origin::kInitAll, .out = out, .size = size, .list = devices})) \
  X(ncclCommSplit, (CommHandle comm, int color, int key, CommHandle* out, CommConfig* config), (comm, color, key, out, config), \
    Creation({.origin = Origin::kSplit, .out = out, .parent = comm, .config = config, .color = color})) \
  X(ncclCommShrink, (CommHandle comm, int* excluded, int count, CommHandle* out, CommConfig* config, int flags), (comm, excluded, count, out, config, flags), \
    Creation({.origin = Origin::kShrink, .out = out, .parent = comm, .config = config, .list = excluded, .list_size = count, .aborts_parent = (flags & kShrinkAbort) != 0})) \
  X(ncclCommGrow, (CommHandle comm, int size, const UniqueId* id, int rank, CommHandle* out, CommConfig* config), (comm, size, id, rank, out, config), \
    Creation({.origin = Origin::kGrow, .out = out, .parent = comm, .size = size, .rank = rank, .id = id, .config = config})) \
  X(ncclCommGetUniqueId, (CommHandle comm, UniqueId* id), (comm, id), (GrowId{comm, id})) \
  \
  X(ncclCommGetAsyncError, (CommHandle comm, int* status), (comm, status), (AsyncErrorPoll{comm, status})) \
  X(ncclCommRevoke, (CommHandle comm, int flags), (comm, flags), ManagementCall(Op::kRevoke, comm)) \
  X(ncclCommFinalize, (CommHandle comm), (comm), ManagementCall(Op::kFinalize, comm)) \
  X(ncclCommDestroy, (CommHandle comm), (comm), ManagementCall(Op::kDestroy, comm)) \
  X(ncclCommAbort, (CommHandle comm), (comm), ManagementCall(Op::kAbort, comm)) \
  X(ncclCommSuspend, (CommHandle comm, int flags), (comm, flags), ManagementCall(Op::kSuspend, comm)) \
  X(ncclCommResume, (CommHandle comm), (comm), ManagementCall(Op::kResume, comm)) \
  X(ncclCommWindowRegister, (CommHandle comm, void* buffer, size_t bytes, void** window, int flags), (comm, buffer, bytes, window, flags), \
    ManagementCall(Op::kWindowRegister, comm, bytes)) \
  X(ncclCommWindowDeregister, (CommHandle comm, void* window), (comm, window), ManagementCall(Op::kWindowDeregister, comm)) \
  X(ncclDevCommCreate, (CommHandle comm, const void* needs, void* out), (comm, needs, out), ManagementCall(Op::kDevCommCreate, comm)) \
  X(ncclDevCommDestroy, (CommHandle comm, const void* device_comm), (comm, device_comm), ManagementCall(Op::kDevCommDestroy, comm))

// VCCL has an ncclAlltoAllv too, with one more parameter before the type, so the last four are
// passed on as whole words. RCCL's caller only has a word of its own stack copied.
#define NCCLSPY_RCCL_HOOKS(X) \
  NCCLSPY_PLAIN(NCCLSPY_WITHOUT_TWIN, X, ncclAllToAll, kAllToAll) \
  X(ncclAllToAllv, (const void* in, const size_t* in_counts, const size_t* in_offsets, void* out, const size_t* out_counts, const size_t* out_offsets, int dtype, CommHandle comm, StreamHandle stream), \
    (in, in_counts, in_offsets, out, out_counts, out_offsets, dtype, comm, stream), DataCall(Op::kAllToAllV, comm, stream, 0, dtype, kNone, kNone)) \
  X(ncclAlltoAllv, (const void* in, const size_t* in_counts, const size_t* in_offsets, void* out, const size_t* out_counts, const size_t* out_offsets, uintptr_t dtype, CommHandle comm, StreamHandle stream, uintptr_t more), \
    (in, in_counts, in_offsets, out, out_counts, out_offsets, dtype, comm, stream, more), RcclDataCall(DataCall(Op::kAllToAllV, comm, stream, 0, static_cast<int>(dtype), kNone, kNone))) \
  X(ncclAllReduceWithBias, (const void* in, void* out, size_t count, int dtype, int reduction, CommHandle comm, StreamHandle stream, const void* bias), \
    (in, out, count, dtype, reduction, comm, stream, bias), DataCall(Op::kAllReduce, comm, stream, count, dtype, reduction, kNone))

// The trailing parameters of these changed between CUDA 11 and 12 under the same names. They all
// travel in registers, so passing on the longest list serves both.
#define NCCLSPY_INSTANTIATE(X, name) \
  X(name, (void** out, void* graph, uintptr_t a, uintptr_t b, uintptr_t c), (out, graph, a, b, c), (GraphChange{GraphChange::kAttach, out, graph}))
#define NCCLSPY_UPDATE(X, name) \
  X(name, (void* executable, void* graph, uintptr_t a, uintptr_t b), (executable, graph, a, b), (GraphChange{GraphChange::kAttach, &executable, graph}))

// The runtime's and the driver's graph handles are interchangeable.
#define NCCLSPY_GRAPH_HOOKS(X, prefix) \
  NCCLSPY_INSTANTIATE(X, prefix##Instantiate) \
  NCCLSPY_INSTANTIATE(X, prefix##InstantiateWithFlags) \
  NCCLSPY_INSTANTIATE(X, prefix##InstantiateWithParams) \
  NCCLSPY_INSTANTIATE(X, prefix##InstantiateWithParams_ptsz) \
  NCCLSPY_UPDATE(X, prefix##ExecUpdate) \
  X(prefix##Clone, (void** out, void* graph), (out, graph), (GraphChange{GraphChange::kClone, out, graph})) \
  X(prefix##Destroy, (void* graph), (graph), (GraphChange{GraphChange::kDestroyGraph, &graph})) \
  X(prefix##ExecDestroy, (void* executable), (executable), (GraphChange{GraphChange::kDestroyExecutable, &executable})) \
  X(prefix##Launch, (void* executable, StreamHandle stream), (executable, stream), GraphLaunch(executable, stream)) \
  X(prefix##Launch_ptsz, (void* executable, StreamHandle stream), (executable, stream), \
    GraphLaunch(executable, stream != nullptr ? stream : PerThreadStream()))

// A copy to or from pageable memory blocks, even if it is asynchronous by name.
#define NCCLSPY_WAIT_HOOKS(X, of_copy, of_stream) \
  X(cudaStreamSynchronize##of_stream, (StreamHandle stream), (stream), GpuWait(TimingEvent::kGpuWait)) \
  X(cudaMemcpy##of_copy, (void* to, const void* from, size_t bytes, int kind), (to, from, bytes, kind), GpuWait::OfCopy(kind)) \
  X(cudaMemcpyAsync##of_stream, (void* to, const void* from, size_t bytes, int kind, StreamHandle stream), (to, from, bytes, kind, stream), GpuWait(TimingEvent::kOtherWait))

#define NCCLSPY_HOOKS(X) \
  NCCLSPY_NCCL_HOOKS(X) \
  NCCLSPY_RCCL_HOOKS(X) \
  NCCLSPY_GRAPH_HOOKS(X, cudaGraph) \
  NCCLSPY_GRAPH_HOOKS(X, cuGraph) \
  NCCLSPY_INSTANTIATE(X, cuGraphInstantiate_v2) \
  NCCLSPY_UPDATE(X, cuGraphExecUpdate_v2) \
  NCCLSPY_WAIT_HOOKS(X, , ) \
  NCCLSPY_WAIT_HOOKS(X, _ptds, _ptsz) \
  X(cudaDeviceSynchronize, (), (), GpuWait(TimingEvent::kGpuWait)) \
  X(cudaEventSynchronize, (void* event), (event), GpuWait(TimingEvent::kGpuWait)) \
  X(cudaEventQuery, (void* event), (event), EventQuery(event))

// clang-format on

namespace ncclspy::preload {

enum class Hook : int {
#define NCCLSPY_ENUMERATOR(name, ...) name,
  NCCLSPY_HOOKS(NCCLSPY_ENUMERATOR) NCCLSPY_TORCH_HOOKS(NCCLSPY_ENUMERATOR)
#undef NCCLSPY_ENUMERATOR
      kCount
};
inline constexpr int kHookCount = static_cast<int>(Hook::kCount);

inline constexpr int kFirstTorchHook = static_cast<int>(Hook::cudaEventQuery) + 1;

// Arrays of characters, unlike pointers, need no relocation at start-up.
inline constexpr char kHookNames[kFirstTorchHook][40] = {
#define NCCLSPY_NAME(name, ...) #name,
    NCCLSPY_HOOKS(NCCLSPY_NAME)
#undef NCCLSPY_NAME
};

inline constexpr char kTorchHookNames[kHookCount - kFirstTorchHook][200] = {
#define NCCLSPY_SYMBOL(name, observer, symbol) #symbol,
    NCCLSPY_TORCH_HOOKS(NCCLSPY_SYMBOL)
#undef NCCLSPY_SYMBOL
};

constexpr bool IsTorchHook(Hook hook) { return static_cast<int>(hook) >= kFirstTorchHook; }
constexpr const char* NameOf(Hook hook) {
  const int number = static_cast<int>(hook);
  return IsTorchHook(hook) ? kTorchHookNames[number - kFirstTorchHook] : kHookNames[number];
}
constexpr bool IsNcclHook(Hook hook) { return hook < Hook::cudaGraphInstantiate; }

}  // namespace ncclspy::preload
