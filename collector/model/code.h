#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ncclspy {

// The code of every finding. Reports and snapshots hold the names, so the order is free.
// catalogue.cc says what each means.
// clang-format off
#define NCCLSPY_CODES(X) \
  X(kCallMismatch, "CALL_MISMATCH") \
  X(kSilentMismatch, "SILENT_MISMATCH") \
  X(kCallSkipped, "CALL_SKIPPED") \
  X(kCallExtra, "CALL_EXTRA") \
  X(kCallsShifted, "CALLS_SHIFTED") \
  X(kGroupNotEnded, "GROUP_NOT_ENDED") \
  X(kCallCaptured, "CALL_CAPTURED") \
  X(kP2pMismatch, "P2P_MISMATCH") \
  X(kP2pNoPartner, "P2P_NO_PARTNER") \
  X(kP2pWrongPeer, "P2P_WRONG_PEER") \
  X(kDtypeDiffers, "DTYPE_DIFFERS") \
  X(kDeadlock, "DEADLOCK") \
  X(kOrderHazard, "ORDER_HAZARD") \
  X(kRankMissing, "RANK_MISSING") \
  X(kStoreWait, "STORE_WAIT") \
  X(kUnrecordedWait, "UNRECORDED_WAIT") \
  X(kRankExitedEarly, "RANK_EXITED_EARLY") \
  X(kRankInTeardown, "RANK_IN_TEARDOWN") \
  X(kTeardownIncomplete, "TEARDOWN_INCOMPLETE") \
  X(kRankCrashed, "RANK_CRASHED") \
  X(kJobFailed, "JOB_FAILED") \
  X(kJobKilled, "JOB_KILLED") \
  X(kStraggler, "STRAGGLER") \
  X(kSlowStage, "SLOW_STAGE") \
  X(kUnevenWork, "UNEVEN_WORK") \
  X(kSlowLink, "SLOW_LINK") \
  X(kOperationStalled, "OPERATION_STALLED") \
  X(kStreamStuck, "STREAM_STUCK") \
  X(kLinkStuck, "LINK_STUCK") \
  X(kKernelStuck, "KERNEL_STUCK") \
  X(kWaitingOnUnseen, "WAITING_ON_UNSEEN") \
  X(kNoEvidence, "NO_EVIDENCE") \
  X(kInitIncomplete, "INIT_INCOMPLETE") \
  X(kRendezvousIncomplete, "RENDEZVOUS_INCOMPLETE") \
  X(kSplitSkipped, "SPLIT_SKIPPED") \
  X(kShrinkMismatch, "SHRINK_MISMATCH") \
  X(kStaleUniqueId, "STALE_UNIQUE_ID") \
  X(kWorldSizeMismatch, "WORLD_SIZE_MISMATCH") \
  X(kDuplicateRank, "DUPLICATE_RANK") \
  X(kDuplicateGpu, "DUPLICATE_GPU") \
  X(kNcclVersionMismatch, "NCCL_VERSION_MISMATCH") \
  X(kSettingsDiffer, "SETTINGS_DIFFER") \
  X(kNcclError, "NCCL_ERROR") \
  X(kTimeoutRendezvous, "TIMEOUT_RENDEZVOUS") \
  X(kConnRefused, "CONN_REFUSED") \
  X(kPortConflict, "PORT_CONFLICT") \
  X(kConnectFail, "CONNECT_FAIL") \
  X(kNetUnreachable, "NET_UNREACHABLE") \
  X(kStoreErr, "STORE_ERR") \
  X(kRdzvConnErr, "RDZV_CONN_ERR") \
  X(kRdzvTimeout, "RDZV_TIMEOUT") \
  X(kDnsFail, "DNS_FAIL") \
  X(kWatchdogTimeout, "WATCHDOG_TIMEOUT") \
  X(kWatchdogStuck, "WATCHDOG_STUCK") \
  X(kGlooTimeout, "GLOO_TIMEOUT") \
  X(kEngineTimeout, "ENGINE_TIMEOUT") \
  X(kXlaTimeout, "XLA_TIMEOUT") \
  X(kDeepEpTimeout, "DEEPEP_TIMEOUT") \
  X(kStallWarning, "STALL_WARNING") \
  X(kRasReport, "RAS_REPORT") \
  X(kWrongResults, "WRONG_RESULTS") \
  X(kPeerLost, "PEER_LOST") \
  X(kNcclCommAbort, "NCCL_COMM_ABORT") \
  X(kPythonException, "PYTHON_EXCEPTION") \
  X(kDdpUnusedParameters, "DDP_UNUSED_PARAMETERS") \
  X(kSystemError, "SYSTEM_ERROR") \
  X(kNcclWarning, "NCCL_WARNING") \
  X(kMessageTruncated, "MESSAGE_TRUNCATED") \
  X(kLauncherReport, "LAUNCHER_REPORT") \
  X(kJobProgress, "JOB_PROGRESS") \
  X(kJobFinished, "JOB_FINISHED") \
  X(kNodeFailure, "NODE_FAILURE") \
  X(kGpuEcc, "GPU_ECC") \
  X(kGpuXid, "GPU_XID") \
  X(kNvswitchXid, "NVSWITCH_XID") \
  X(kGpuLost, "GPU_LOST") \
  X(kGpuNeedsReset, "GPU_NEEDS_RESET") \
  X(kGpuEccHistory, "GPU_ECC_HISTORY") \
  X(kDriverTimeout, "DRIVER_TIMEOUT") \
  X(kCudaError, "CUDA_ERROR") \
  X(kCudaAlignErr, "CUDA_ALIGN_ERR") \
  X(kCudaVisDev, "CUDA_VIS_DEV") \
  X(kP2pFail, "P2P_FAIL") \
  X(kNvlsFail, "NVLS_FAIL") \
  X(kMnnvlTopoFail, "MNNVL_TOPO_FAIL") \
  X(kIfaceNotFound, "IFACE_NOT_FOUND") \
  X(kIbCompletionError, "IB_COMPLETION_ERROR") \
  X(kIbPortDown, "IB_PORT_DOWN") \
  X(kIbErrorsRose, "IB_ERRORS_ROSE") \
  X(kIbSetupFail, "IB_SETUP_FAIL") \
  X(kRdmaRegFail, "RDMA_REG_FAIL") \
  X(kEfaInitFail, "EFA_INIT_FAIL") \
  X(kOfiError, "OFI_ERROR") \
  X(kEfaTcpFallback, "EFA_TCP_FALLBACK") \
  X(kOfiLoadFail, "OFI_LOAD_FAIL") \
  X(kOomKill, "OOM_KILL") \
  X(kCgroupOomKill, "CGROUP_OOM_KILL") \
  X(kCudaOom, "CUDA_OOM") \
  X(kShmFull, "SHM_FULL") \
  X(kShmStale, "SHM_STALE") \
  X(kEnomem, "ENOMEM") \
  X(kNcclLoadFail, "NCCL_LOAD_FAIL") \
  X(kNcclNotBuilt, "NCCL_NOT_BUILT") \
  X(kNcclStatic, "NCCL_STATIC") \
  X(kNcclNotFound, "NCCL_NOT_FOUND") \
  X(kNcclBypassed, "NCCL_BYPASSED") \
  X(kPreloadUnusable, "PRELOAD_UNUSABLE") \
  X(kSegmentDirUnusable, "SEGMENT_DIR_UNUSABLE") \
  X(kStaleSegments, "STALE_SEGMENTS") \
  X(kPtraceDenied, "PTRACE_DENIED") \
  X(kPySpyMissing, "PY_SPY_MISSING")
// clang-format on

enum class Code : uint8_t {
  kNone,
#define NCCLSPY_ENUMERATOR(enumerator, name) enumerator,
  NCCLSPY_CODES(NCCLSPY_ENUMERATOR)
#undef NCCLSPY_ENUMERATOR
};

// "CALL_MISMATCH"; empty for kNone.
const char* Name(Code code);
// kNone for a name that this release does not have.
Code CodeNamed(std::string_view name);

}  // namespace ncclspy
