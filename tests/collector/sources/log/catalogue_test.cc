#include "collector/model/catalogue.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <string>

#include "collector/sources/log/lines/message_filter.h"

namespace ncclspy {
namespace {

struct CodeExample {
  Code code;
  std::string_view fires;
  std::string_view near_miss;
};

// clang-format off
constexpr CodeExample kCodeExamples[] = {
    {Code::kCallMismatch, "RuntimeError: Detected mismatch between collectives on ranks. Rank 0 is",
     "Detected mismatch between checkpoint and model keys"},
    {Code::kRankMissing, "RuntimeError: [Rank 0]: Ranks 1, 4 failed to pass monitoredBarrier in 900 ms",
     "[2] is setting up NCCL communicator and retrieving ncclUniqueId from [0] via c10d key-value store by key '0', but store->get('0') got error: Connection reset by peer"},
    {Code::kRankCrashed, "Fatal Python error: Segmentation fault", "Fatal Python error: Aborted"},
    {Code::kJobKilled, "slurmstepd: error: *** JOB 81 ON n2 CANCELLED AT 2026-01-04T10:00:00 DUE TO TIME LIMIT ***",
     "prefetch cancelled at step 4"},
    {Code::kWorldSizeMismatch, "NCCL WARN Bootstrap Root : mismatch in rank count from procs 8 : 16",
     "dataset size 1001 is not divisible by world size 8"},
    {Code::kDuplicateRank, "NCCL WARN Bootstrap Root : rank 3 of 8 ranks has already checked in",
     "worker 3 has already checked in"},
    {Code::kDuplicateGpu, "NCCL WARN Multiple Ranks are using the same GPU/Partition.",
     "no duplicate GPU found"},
    {Code::kNcclVersionMismatch, "NCCL WARN Mismatched NCCL version detected : rank 8 version 22105 rank 0 version 22703",
     "NCCL INFO TUNER/Plugin: libnccl-net.so: undefined symbol: ncclTunerPlugin_v3"},
    {Code::kNcclError, "DistBackendError: NCCL error in: NCCLUtils.cpp:77, invalid usage, NCCL version 2.26.2",
     "NCCL error handling is enabled"},
    {Code::kTimeoutRendezvous, "DistStoreError: Timed out after 901 seconds waiting for clients. 3/4 clients joined.",
     "Timeout waiting for metrics upload"},
    {Code::kConnRefused, "[E socket.cpp:9] [c10d] The client socket has failed to connect to [n1]:29500 (errno: 111 - Connection refused).",
     "NCCL INFO Call to connect returned Connection refused, retrying"},
    {Code::kPortConflict, "RuntimeError: The server socket has failed to bind to 0.0.0.0:29500 (errno: 98 - Address already in use).",
     "[W socket.cpp:436] [c10d] The server socket has failed to bind to [::]:29400 (errno: 98 - Address already in use)."},
    {Code::kConnectFail, "NCCL WARN socketPollConnect: connect to 10.0.0.7<40211> returned Connection timed out, exceeded error retry count after 35 attempts",
     "NCCL INFO socketPollConnect: connect to 10.0.0.7<40211> returned Connection refused, retrying (1/34) after sleep for 100 msec"},
    {Code::kNetUnreachable, "[c10d] The client socket has failed to connect to [n1]:29500 (errno: 101 - Network is unreachable).",
     "wandb: upload failed: Network is unreachable"},
    {Code::kStoreErr, "torch.distributed.DistStoreError: wait timeout after 60000ms, keys: /a",
     "    except DistStoreError:"},
    {Code::kRdzvConnErr, "torch.distributed.elastic.rendezvous.api.RendezvousConnectionError: The connection to the C10d store has failed.",
     "from .api import RendezvousConnectionError, RendezvousStateError"},
    {Code::kRdzvTimeout, "torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError",
     "The node 'n1' has failed to send a keep-alive heartbeat to the rendezvous '7' due to an error of type RendezvousTimeoutError."},
    {Code::kDnsFail, "[c10d] The IPv4 network addresses of (head, 29500) cannot be retrieved (gai error: -3 - Temporary failure in name resolution).",
     "sudo: unable to resolve host n1: Name or service not known"},
    {Code::kWatchdogTimeout, "[TC][rank=1][name=0] Operation timed out after 600012 ms",
     "curl: (28) Operation timed out after 5001 milliseconds"},
    {Code::kWatchdogStuck, "ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress",
     "ProcessGroupNCCL's watchdog thread started"},
    {Code::kGlooTimeout, "RuntimeError: [unbound_buffer.cc:81] Timed out waiting 1800000ms for recv operation to complete",
     "frame #2: c10d::ProcessGroupGloo::monitoredBarrier(c10d::BarrierOptions const&, bool)"},
    {Code::kEngineTimeout, "Scheduler watchdog timeout (self.watchdog_timeout=300, self.soft=False)",
     "Scheduler watchdog timeout (self.watchdog_timeout=300, self.soft=True)"},
    {Code::kXlaTimeout, "Barrier timed out. Id: PjRT_Client_Connect", "barrier timed out. Retrying"},
    {Code::kDeepEpTimeout, "DeepEP combine forwarder (NVL check) timeout, channel: 2", "DeepEP dispatch uses 24 SMs"},
    {Code::kStallWarning, "This thread has been waiting for `x` for 10 seconds and may be stuck.",
     "The download is slow and may be stuck."},
    {Code::kWrongResults, "# Out of bounds values : 4 FAILED", "# Out of bounds values : 0 OK"},
    {Code::kLauncherReport, "srun: Terminating StepId=81.0", "srun: job 81 queued and waiting for resources"},
    {Code::kPeerLost, "NCCL WARN socketProgress: Connection closed by remote peer n4<50122>",
     "NCCL INFO [Service thread] Connection closed by localRank 0"},
    {Code::kNcclCommAbort, "DistBackendError: NCCL communicator was aborted on rank 2.",
     "NCCL INFO comm 0x1 rank 0 nranks 2 cudaDev 0 busId 1 - Abort COMPLETE"},
    {Code::kDdpUnusedParameters, "Parameter indices which did not receive grad for rank 1: 4 5",
     "Parameters that did not receive a gradient are frozen."},
    {Code::kSystemError, "NCCL error in: NCCLUtils.hpp:1, unhandled system error (run with NCCL_DEBUG=INFO)",
     "A worker died by an unexpected system error."},
    {Code::kMessageTruncated, "NCCL WARN NET/Socket : peer 10.0.0.2<1> message truncated : receiving 512 bytes instead of 64.",
     "[log message truncated]"},
    {Code::kJobFinished, "[default] worker group successfully finished. Waiting 300 seconds",
     "[default] Worker group FAILED. 1/3 attempts left"},
    {Code::kNodeFailure, "srun: error: Node failure on n12", "will requeue after a node failure on any host"},
    {Code::kGpuEcc, "CUDA error: uncorrectable NVLink error detected during the execution",
     "Volatile Uncorrectable ECC errors : 0"},
    {Code::kGpuXid, "[77.1] NVRM: Xid (PCI:0000:3b:00): 79, pid=0, GPU lost",
     "[77.1] NVRM: Xid (PCI:0000:3b:00): 45, pid=12, Ch 00000010"},
    {Code::kCudaError, "RuntimeError: CUDA error: device-side assert triggered",
     "NCCL INFO Cuda failure 1 'invalid argument'"},
    {Code::kCudaAlignErr, "RuntimeError: CUDA error: misaligned address", "BAM record has an invalid alignment"},
    {Code::kCudaVisDev, "RuntimeError: CUDA error: invalid device ordinal", "export CUDA_VISIBLE_DEVICES=2,3"},
    {Code::kP2pFail, "NCCL WARN Cuda failure 217 'peer access is not supported between these two devices'",
     "NCCL INFO P2P is disabled between connected GPUs 2 and 3."},
    {Code::kNvlsFail, "NCCL WARN Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152",
     "NCCL INFO transport/nvls.cc:80 -> 1"},
    {Code::kMnnvlTopoFail, "NCCL WARN MNNVL (cliqueSize 8) is available but not working on this system.",
     "NCCL INFO MNNVL topology has 2 cliques"},
    {Code::kIfaceNotFound, "NCCL WARN Bootstrap : no socket interface found",
     "NCCL INFO NET/IB : No IP interface found."},
    {Code::kIbCompletionError, "NCCL WARN NET/IB: Got completion from peer 10.0.0.2<4> with status=IBV_WC_RETRY_EXC_ERR(12)",
     "Got completion from the model server"},
    {Code::kIbPortDown, "NCCL WARN NET/IB : mlx5_3:1 Got async event : port error",
     "NCCL WARN NET/IB : mlx5_3:1 Got async event : client reregistration"},
    {Code::kIbSetupFail, "NCCL WARN Call to ibv_modify_qp failed with 110 Connection timed out",
     "NCCL INFO Call to ibv_modify_qp failed with 110 Connection timed out, retrying 1/34"},
    {Code::kRdmaRegFail, "NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory",
     "NCCL INFO Call to ibv_reg_dmabuf_mr failed with error Operation not supported"},
    {Code::kEfaInitFail, "NCCL WARN NET/OFI OFI fi_getinfo() call failed: No data available",
     "libfabric:7:core:core:fi_getinfo_():1251<info> fi_getinfo: provider verbs returned -61"},
    {Code::kOfiError, "NCCL WARN NET/OFI Request 0x7f completed with error. RC: 103.",
     "NCCL INFO NET/OFI NCCL_OFI_RDMA_MIN_POSTED_BOUNCE_BUFFERS set to 64"},
    {Code::kEfaTcpFallback, "NCCL INFO NET/OFI Selected provider is tcp, fabric is 10.0.0.0/16",
     "NCCL INFO NET/OFI Selected provider is efa, fabric is efa-direct"},
    {Code::kOfiLoadFail, "NCCL WARN Error: network AWS Libfabric not found.",
     "NCCL INFO NET/Plugin: Could not find: libnccl-net.so."},
    {Code::kOomKill, "slurmstepd: error: Detected 2 oom-kill event(s) in step 7.0 cgroup.",
     "\"OOMKilled\": false,"},
    {Code::kCudaOom, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
     "Lower the batch size if you run out of memory"},
    {Code::kShmFull, "RuntimeError: DataLoader worker (pid 9) is killed by signal: Bus error.",
     "pcieport 0000:00:01.0: PCIe Bus Error: severity=Corrected"},
    {Code::kShmStale, "NCCL WARN unlink shared memory /dev/shm/nccl-aB3 failed, error: No such file or directory (2)",
     "will unlink shared memory at exit"},
    {Code::kEnomem, "NCCL WARN Call to ibv_create_cq failed with error Cannot allocate memory",
     "NCCL WARN denomemail is not a setting"},
    {Code::kNcclLoadFail, "ImportError: libnccl.so.2: cannot open shared object file: No such file or directory",
     "Found nccl from library libnccl.so.2"},
    {Code::kNcclNotBuilt, "RuntimeError: Distributed package doesn't have NCCL built in",
     "Distributed package doesn't have MPI built in"},
};
// clang-format on

bool Fires(Code code, std::string_view line, bool ignore_spaces = false) {
  static MessageFilter filter;
  filter.Scan(line, ignore_spaces);
  const std::vector<CatalogueMatch>& matches = filter.Matches(line);
  return std::any_of(matches.begin(), matches.end(), [&](const CatalogueMatch& match) {
    return match.entry->code == code && match.role() == match.entry->role;
  });
}

TEST(Catalogue, EachCodeFiresOnItsMessageAndNotOnANearMiss) {
  for (const CodeExample& example : kCodeExamples) {
    EXPECT_TRUE(Fires(example.code, example.fires)) << Name(example.code);
    EXPECT_FALSE(Fires(example.code, example.near_miss)) << Name(example.code);
  }
}

TEST(Catalogue, EachCodeFiresOnARejoinedLineThatLostASpace) {
  for (const CodeExample& example : kCodeExamples) {
    for (size_t space = 0; (space = example.fires.find(' ', space + 1)) != std::string::npos;) {
      const std::string line = std::string(example.fires).erase(space, 1);
      EXPECT_TRUE(Fires(example.code, line, true)) << line;
    }
  }
}

TEST(Catalogue, EachCodeWithPatternsHasAnExample) {
  std::set<Code> covered;
  for (const CodeExample& example : kCodeExamples) covered.insert(example.code);
  for (const CatalogueEntry& entry : Catalogue()) {
    EXPECT_EQ(covered.contains(entry.code), !entry.patterns.empty()) << Name(entry.code);
  }
}

TEST(Catalogue, EntriesAreCompleteAndTheirPatternsUsable) {
  for (const CatalogueEntry& entry : Catalogue()) {
    SCOPED_TRACE(Name(entry.code));
    EXPECT_EQ(&EntryOf(CodeNamed(Name(entry.code))), &entry);
    EXPECT_FALSE(entry.cause.empty() || entry.confirm.empty() || entry.fix.empty());
    EXPECT_LE(entry.fix.size(), 170U);  // Two lines of a report.
    for (const LogPattern& pattern : entry.patterns) {
      const size_t spaces = std::count(pattern.anchor.begin(), pattern.anchor.end(), ' ');
      EXPECT_GE(pattern.anchor.size() - spaces, AnchorSet::kShortestAnchor) << pattern.anchor;
      EXPECT_TRUE(LogExpression(pattern.expression).valid()) << pattern.expression;
    }
  }
}

}  // namespace
}  // namespace ncclspy
