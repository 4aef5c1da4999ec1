#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "collector/model/time.h"

namespace ncclspy {

// Snapshots store the numbers of the enumerations in this folder: append, never reorder.
enum class Op : uint8_t {
  kUnknown,
  // Collectives. ncclBcast and the *Config forms are recorded as the plain call.
  kAllReduce,
  kBroadcast,
  kReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kGather,
  kScatter,
  kCoalesced,  // A batch that a log or a dump counts as one collective, or one of unknown kind.
  // Between two ranks.
  kSend,
  kRecv,
  kPutSignal,
  kSignal,
  kWaitSignal,
  // Communicator management.
  kInit,
  kSplit,
  kShrink,
  kGrow,
  kRevoke,
  kFinalize,
  kDestroy,
  kAbort,
  kWindowRegister,
  kWindowDeregister,
  kSuspend,
  kResume,
  kDevCommCreate,
  kDevCommDestroy,
  kBarrier,  // A collective of Gloo's.
  // Waits on PyTorch's store.
  kStoreConnect,
  kStoreWait,
};
inline constexpr Op kLastOp = Op::kStoreWait;

// Up to kFloat8E5M2, NCCL's own numbering.
enum class DataType : uint8_t {
  kInt8,
  kUint8,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kFloat32,
  kFloat64,
  kBfloat16,
  kFloat8E4M3,
  kFloat8E5M2,
  kUnknown,
};

// Up to kAvg, NCCL's own numbering. Custom reductions have no identity across ranks.
enum class Reduction : uint8_t { kSum, kProd, kMax, kMin, kAvg, kCustom, kUnknown };

// What became of a call on the host.
enum class Outcome : uint8_t {
  kReturned,
  kInCall,       // It, or its group's end, has not returned. Its index is provisional.
  kFailed,       // NCCL returned `Call::result`.
  kCaptured,     // Recorded into a CUDA graph. Each launch appears as calls of its own.
  kDropped,      // NCCL enqueued nothing: a zero count, or a simulated group.
  kInOpenGroup,  // Its thread has not called ncclGroupEnd, so NCCL has not launched it.
};

// What became of a call on the GPU, or in Gloo.
enum class Progress : uint8_t {
  kUnknown,
  kQueued,      // Its stream has not reached it.
  kStarted,     // Its stream reached it, and it has not finished.
  kUnfinished,  // Queued or started; the source cannot tell which.
  kDone,
};

constexpr bool IsPending(Progress progress) {
  return progress != Progress::kUnknown && progress != Progress::kDone;
}

// How PyTorch was given a collective's tensors. NCCL may get the same call from two forms, but the
// ranks then came by different lines of code.
enum TensorForm : uint8_t { kUnknownForm, kSingleForm, kListForm, kCoalescedForm };

inline constexpr uint64_t kUnknownCount = std::numeric_limits<uint64_t>::max();
inline constexpr uint32_t kNoStack = std::numeric_limits<uint32_t>::max();
inline constexpr uint16_t kNoMembership = std::numeric_limits<uint16_t>::max();

// One call into NCCL, Gloo or the store. An argument that is not known, or that may rightly differ
// between ranks, keeps its default and matches anything.
struct Call {
  // Position in its Sequence, from 1. A split counts its parent's splits. 0 when it takes none.
  uint64_t index = 0;
  uint64_t count = kUnknownCount;
  Nanos entered = 0;
  uint32_t duration_us = 0;             // On the host; saturates.
  uint32_t stack = kNoStack;            // Into Process::stacks.
  int32_t peer = -1;                    // The root or the partner, as a rank of the communicator.
  uint16_t membership = kNoMembership;  // Into Process::memberships. For a split, the parent.
  uint16_t group = 0;  // Shared by neighbouring calls of one NCCL group; wraps; 0 outside a group.
  Op op = Op::kUnknown;
  DataType dtype = DataType::kUnknown;
  Reduction reduction = Reduction::kUnknown;
  Outcome outcome = Outcome::kReturned;
  Progress progress = Progress::kUnknown;
  uint8_t thread = 0;           // Numbered within the process, from 1; 0 when not known.
  uint8_t stream = 0;           // Likewise.
  uint8_t result : 4 = 0;       // An ncclResult_t.
  uint8_t form : 2 = 0;         // A TensorForm. GCC 12 mishandles a bit-field of that type.
  bool in_handler : 1 = false;  // Its thread was handling one of Process::exceptions.
  bool from_graph : 1 = false;

  bool operator==(const Call&) const = default;
};
static_assert(sizeof(Call) == 48, "a large job holds tens of millions of calls");

constexpr bool IsCollective(Op op) {
  return (op >= Op::kAllReduce && op <= Op::kCoalesced) || op == Op::kBarrier;
}
constexpr bool IsSendOrRecv(Op op) { return op == Op::kSend || op == Op::kRecv; }
constexpr bool MovesData(Op op) { return IsCollective(op) || IsSendOrRecv(op); }
constexpr bool IsTeardown(Op op) { return op >= Op::kRevoke && op <= Op::kAbort; }
constexpr bool IsStoreWait(Op op) { return op == Op::kStoreConnect || op == Op::kStoreWait; }
constexpr bool HasRoot(Op op) {
  return op == Op::kBroadcast || op == Op::kReduce || op == Op::kGather || op == Op::kScatter;
}
constexpr bool HasReduction(Op op) {
  return op == Op::kAllReduce || op == Op::kReduce || op == Op::kReduceScatter;
}

const char* Name(Op op);                // "AllReduce"
const char* Name(DataType dtype);       // "float32"
const char* Name(Reduction reduction);  // "sum"
const char* Name(Outcome outcome);      // "returned"
const char* Name(Progress progress);    // "queued"

// Count times element size, or kUnknownCount.
uint64_t Bytes(const Call& call);

// "AllReduce 264836 x float32 sum", "Broadcast 8 x int64 root 0". Leaves out what is not known, and
// a send's or receive's partner, which callers name by its global rank.
std::string Describe(const Call& call);

}  // namespace ncclspy
