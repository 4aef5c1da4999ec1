// libnccl: groups, and the calls that move data.
#include <cstring>
#include <vector>

#include "tools/sim/gpu/device.h"
#include "tools/sim/nccl/arithmetic.h"
#include "tools/sim/nccl/export.h"

namespace sim = ncclspy::sim;

namespace ncclspy::sim {
namespace {

constexpr int kBuiltInOps = 5;

// A custom operation is scrambled with its communicator's address. Doing it twice undoes it.
int ScrambleOp(int op, const Communicator& communicator) {
  const auto mask = static_cast<int>(reinterpret_cast<uintptr_t>(&communicator) >> 4) & 0x7fffffff;
  return op < kBuiltInOps || (op ^ mask) < kBuiltInOps ? op : op ^ mask;
}

// The checks that every call shares, then `submit`. A rejected call spoils its group, and poisons
// a non-blocking communicator.
template <typename Submitter>
ncclResult_t Checked(const char* function, ncclComm_t handle, ncclDataType_t type, int peer,
                     Submitter submit) {
  if (GetKnobs().free_calls && handle != nullptr) return ncclSuccess;
  const char* name = function + std::strlen("nccl");
  ncclResult_t result = InjectedError(function);
  const auto communicator = result ? nullptr : FindReadyCommunicator(handle, name, &result);
  if (communicator) {
    if (communicator->revoked) {
      result = Warn(ncclInvalidUsage, "%s: communicator was revoked", name);
    } else if (peer < 0 || peer >= communicator->fabric.size()) {
      result = Warn(ncclInvalidArgument, "%s : invalid root %d (root should be in the 0..%d range)",
                    name, peer, communicator->fabric.size());
    } else if (static_cast<unsigned>(type) >= kTypeCount) {
      result = Warn(ncclInvalidArgument, "%s : invalid type %d", name, type);
    } else {
      result = submit(communicator);
    }
  }
  if (result == ncclSuccess || result == ncclInProgress) return result;
  if (const auto target = handle ? FindCommunicator(handle, name) : nullptr) {
    if (!target->blocking) target->state = result;
  }
  return FailGroup(result);
}

ncclResult_t RunAlone(Communicator& communicator, const Collective& call, cudaStream_t stream) {
  const int callers_device = CurrentDevice();
  SetCurrentDevice(communicator.device);
  const ncclResult_t result = communicator.Launch({.streams = {stream}, .collectives = {call}});
  SetCurrentDevice(callers_device);
  return result;
}

ncclResult_t SubmitCollective(const char* function, Collective call, ncclComm_t handle,
                              cudaStream_t stream) {
  return Checked(function, handle, call.type, call.root, [&](const SharedCommunicator& comm) {
    if (static_cast<unsigned>(call.op) >= kBuiltInOps) {
      const auto factor = comm->factors.find(ScrambleOp(call.op, *comm));
      if (factor == comm->factors.end()) {
        return Warn(ncclInvalidArgument, "%s : reduction operation %d unknown to this communicator",
                    function + std::strlen("nccl"), call.op);
      }
      call.factor = factor->second;
      call.op = ncclSum;
    }
    if (call.count == 0 && GetKnobs().nccl_version >= 22000) return ncclSuccess;
    if (comm->fabric.size() == 1) return RunAlone(*comm, call, stream);
    return Submit(comm, stream, [&](Batch& batch) {
      call.api = ReportCall(*comm, {abi::kCollApi, FunctionName(call.kind), call.count, call.type,
                                    call.root, stream});
      batch.collectives.push_back(call);
    });
  });
}

ncclResult_t SubmitTransfer(const char* function, bool is_send, const void* buffer, size_t count,
                            ncclDataType_t type, int peer, ncclComm_t handle, cudaStream_t stream) {
  return Checked(function, handle, type, peer, [&](const SharedCommunicator& comm) {
    return Submit(comm, stream, [&](Batch& batch) {
      const ApiCall api =
          ReportCall(*comm, {abi::kP2pApi, is_send ? "Send" : "Recv", count, type, peer, stream});
      batch.transfers.push_back(
          {is_send, peer, const_cast<void*>(buffer), count * SizeOf(type), type, api});
    });
  });
}

enum class Spread { kAlltoAll, kGather, kScatter };

// These become sends and receives, in the same queues as the caller's own.
ncclResult_t SubmitSpread(const char* function, Spread kind, const void* input, void* output,
                          size_t count, ncclDataType_t type, int root, ncclComm_t handle,
                          cudaStream_t stream) {
  return Checked(function, handle, type, root, [&](const SharedCommunicator& comm) {
    if (count == 0) return ncclSuccess;
    const size_t bytes = count * SizeOf(type);
    const auto flows = [&](int from, int to) {
      return kind == Spread::kAlltoAll || (kind == Spread::kGather ? to : from) == root;
    };
    const auto report = [&](const char* name) {
      return ReportCall(*comm, {abi::kP2pApi, name, count, type, root, stream});
    };
    return Submit(comm, stream, [&](Batch& batch) {
      for (int peer = 0; peer < comm->fabric.size(); ++peer) {
        if (flows(comm->fabric.rank(), peer)) {
          char* from = static_cast<char*>(const_cast<void*>(input));
          batch.transfers.push_back({true, peer,
                                     from + (kind == Spread::kGather ? 0 : peer * bytes), bytes,
                                     type, report("Send")});
        }
        if (flows(peer, comm->fabric.rank())) {
          char* to = static_cast<char*>(output);
          batch.transfers.push_back({false, peer,
                                     to + (kind == Spread::kScatter ? 0 : peer * bytes), bytes,
                                     type, report("Recv")});
        }
      }
    });
  });
}

template <typename Call>
ncclResult_t SubmitOneSided(const char* function, ncclDataType_t type, int peer, ncclComm_t handle,
                            cudaStream_t stream, Call call) {
  return Checked(function, handle, type, peer, [&](const SharedCommunicator& comm) {
    return Submit(comm, stream, [&](Batch& batch) {
      batch.one_sided_calls.emplace_back([call, &link = comm->one_sided] { return call(link); });
    });
  });
}

}  // namespace
}  // namespace ncclspy::sim

NCCL_API(ncclResult_t, ncclGroupStart) {
  sim::StartGroup();
  return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclGroupEnd) { return sim::EndGroup(); }

NCCL_API(ncclResult_t, ncclGroupSimulateEnd, ncclSimInfo_t* info) {
  if (info != nullptr) info->estimatedTime = 10;  // Microseconds; nothing is modelled.
  return sim::EndGroup(/*simulate=*/true);
}

// Defines a collective and its *Config twin, whose tuning changes nothing here. The last arguments
// are the parameters between the type and the communicator, each followed by a comma.
#define NCCL_COLLECTIVE(name, submit, ...)                                                         \
  NCCL_API(ncclResult_t, name, const void* input, void* output, size_t count, ncclDataType_t type, \
           __VA_ARGS__ ncclComm_t comm, cudaStream_t stream) {                                     \
    return submit;                                                                                 \
  }                                                                                                \
  NCCL_API(ncclResult_t, name##Config, const void* input, void* output, size_t count,              \
           ncclDataType_t type, __VA_ARGS__ ncclComm_t comm, cudaStream_t stream,                  \
           const ncclCollConfig_t*) {                                                              \
    return submit;                                                                                 \
  }
#define ON_BOARD(kind, op, root) \
  sim::SubmitCollective(         \
      __func__, {sim::CollectiveKind::kind, input, output, count, type, op, root}, comm, stream)
#define AS_TRANSFERS(kind, root) \
  sim::SubmitSpread(__func__, sim::Spread::kind, input, output, count, type, root, comm, stream)

NCCL_COLLECTIVE(ncclAllReduce, ON_BOARD(kAllReduce, op, 0), ncclRedOp_t op, )
NCCL_COLLECTIVE(ncclReduce, ON_BOARD(kReduce, op, root), ncclRedOp_t op, int root, )
NCCL_COLLECTIVE(ncclReduceScatter, ON_BOARD(kReduceScatter, op, 0), ncclRedOp_t op, )
NCCL_COLLECTIVE(ncclBroadcast, ON_BOARD(kBroadcast, ncclSum, root), int root, )
NCCL_COLLECTIVE(ncclAllGather, ON_BOARD(kAllGather, ncclSum, 0), )
NCCL_COLLECTIVE(ncclAlltoAll, AS_TRANSFERS(kAlltoAll, 0), )
NCCL_COLLECTIVE(ncclGather, AS_TRANSFERS(kGather, root), int root, )
NCCL_COLLECTIVE(ncclScatter, AS_TRANSFERS(kScatter, root), int root, )

NCCL_API(ncclResult_t, ncclBcast, void* buffer, size_t count, ncclDataType_t type, int root,
         ncclComm_t comm, cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

NCCL_API(ncclResult_t, ncclSend, const void* input, size_t count, ncclDataType_t type, int peer,
         ncclComm_t comm, cudaStream_t stream) {
  return sim::SubmitTransfer(__func__, /*is_send=*/true, input, count, type, peer, comm, stream);
}

NCCL_API(ncclResult_t, ncclRecv, void* output, size_t count, ncclDataType_t type, int peer,
         ncclComm_t comm, cudaStream_t stream) {
  return sim::SubmitTransfer(__func__, /*is_send=*/false, output, count, type, peer, comm, stream);
}

NCCL_API(ncclResult_t, ncclPutSignal, const void* input, size_t count, ncclDataType_t type,
         int peer, ncclWindow_t window, size_t offset, int, int, unsigned, ncclComm_t comm,
         cudaStream_t stream) {
  REQUIRE_POINTER(window);
  const size_t number = reinterpret_cast<sim::Window*>(window)->number;
  return sim::SubmitOneSided(__func__, type, peer, comm, stream, [=](sim::OneSided& link) {
    return link.Put(input, count * sim::SizeOf(type), peer, number, offset) && link.Signal(peer);
  });
}

NCCL_API(ncclResult_t, ncclSignal, int peer, int, int, unsigned, ncclComm_t comm,
         cudaStream_t stream) {
  return sim::SubmitOneSided(__func__, ncclInt8, peer, comm, stream,
                             [peer](sim::OneSided& link) { return link.Signal(peer); });
}

NCCL_API(ncclResult_t, ncclWaitSignal, int count, ncclWaitSignalDesc_t* signals, ncclComm_t comm,
         cudaStream_t stream) {
  REQUIRE_POINTER(signals);
  sim::StartGroup();
  for (int i = 0; i < count; ++i) {
    sim::SubmitOneSided(__func__, ncclInt8, signals[i].peer, comm, stream,
                        [signal = signals[i]](sim::OneSided& link) {
                          return link.AwaitSignals(signal.peer, signal.opCnt);
                        });
  }
  return sim::EndGroup();
}

NCCL_API(ncclResult_t, ncclRedOpCreatePreMulSum, ncclRedOp_t* op, void* scalar, ncclDataType_t type,
         ncclScalarResidence_t, ncclComm_t comm) {
  REQUIRE_POINTER(scalar);
  READY_COMMUNICATOR(comm);
  int number = sim::kBuiltInOps;
  while (communicator->factors.contains(number)) ++number;
  std::memcpy(communicator->factors[number].data(), scalar, sim::SizeOf(type));
  *op = static_cast<ncclRedOp_t>(sim::ScrambleOp(number, *communicator));
  return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclRedOpDestroy, ncclRedOp_t op, ncclComm_t comm) {
  const auto communicator = sim::FindCommunicator(comm, "RedOpDestroy");
  if (!communicator) return ncclInvalidArgument;
  if (communicator->factors.erase(sim::ScrambleOp(op, *communicator)) != 0) return ncclSuccess;
  return sim::Warn(ncclInvalidArgument,
                   "ncclRedOpDestroy : operator unknown to this communicator.");
}
