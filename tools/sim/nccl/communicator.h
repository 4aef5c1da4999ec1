// One rank of a communicator, and the handles that stand for it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tools/sim/gpu/stream.h"
#include "tools/sim/nccl/collective.h"
#include "tools/sim/nccl/fabric.h"
#include "tools/sim/nccl/one_sided.h"
#include "tools/sim/nccl/transfer.h"
#include "tools/sim/nccl/transport.h"

namespace ncclspy::sim {

// What one group asks of one communicator. It becomes one kernel.
struct Batch {
  std::vector<cudaStream_t> streams;
  std::vector<Collective> collectives;
  std::vector<Transfer> transfers;
  std::vector<std::function<bool()>> one_sided_calls;
};

class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  Communicator(int device, bool blocking, std::optional<std::string> label);

  ncclResult_t Join(uint64_t rendezvous, int size, int rank);

  // The host's part of a first transfer with each peer, and of the first collective.
  void OfferConnections(const Batch& batch);
  bool AwaitConnections(const Batch& batch);
  ncclResult_t Launch(Batch batch);

  // Ends this rank's kernels and waits; new ones return at once.
  void Interrupt();
  void AwaitKernels();
  // Also waits until no graph holds one of its kernels.
  void AwaitGraphs();
  // Once its kernels have ended. With `wait`, waits for its proxy and the other ranks of its host.
  void Leave(bool wait);

  // What ncclCommGetAsyncError reports.
  ncclResult_t AsyncError() const;

  // Null unless some rank has a profiler plugin or a fault that needs steps.
  Transport* transport() const { return transport_; }

  const int device;
  const bool blocking;
  const std::optional<std::string> label;  // The configuration's commName.
  uint64_t name = 0;
  Fabric fabric;
  OneSided one_sided{fabric};
  std::atomic<ncclResult_t> state = ncclSuccess;
  std::atomic<bool> revoked = false;
  bool suspended = false;
  std::map<uint64_t, int> children;  // How many each kind of derivation has made.
  std::map<int, Scalar> factors;     // Of the PreMulSum operations.

 private:
  struct Plan;

  Work Issue(const std::shared_ptr<const Plan>& plan);
  void Run(const Batch& batch, Transport::Launch* launch);
  bool IsFaulty() const;
  std::vector<int> NetworkSenders(const Collective& call) const;
  bool RunWithFaults(const Collective& call);

  const int ordinal_;
  Topology topology_;  // Empty without a network.
  uint64_t collectives_run_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t kernels_issued_ = 0;
  uint64_t kernels_finished_ = 0;
  int plans_ = 0;
  std::unique_ptr<Transport> owned_transport_;
  std::atomic<Transport*> transport_ = nullptr;  // Abort may look while Join sets it.
};

using SharedCommunicator = std::shared_ptr<Communicator>;

// The address of the last handle released is the next one given out.
ncclComm_t NewHandle(SharedCommunicator communicator);
void ReleaseHandle(ncclComm_t handle);
// Null, with a warning, unless the handle is in use.
SharedCommunicator FindCommunicator(ncclComm_t handle, const char* function);
// The same, unless the communicator is also neither busy nor failed; `error` says which.
SharedCommunicator FindReadyCommunicator(ncclComm_t handle, const char* function,
                                         ncclResult_t* error);

}  // namespace ncclspy::sim
