#include "interpose/segment/environment.h"

#include <cstdio>
#include <cstdlib>
#include <initializer_list>

#include "interpose/base/text.h"

namespace ncclspy::preload {
namespace {

constexpr int kLongestValue = 255;

// Lists of names with a space after each, which unlike arrays of pointers need no relocation at
// start-up. They are written in this order, so a full section cuts only NCCL's settings.
constexpr char kLaunchVariables[] =
    "NCCLSPY_RUN MASTER_ADDR MASTER_PORT TORCHELASTIC_RUN_ID TORCHELASTIC_RESTART_COUNT "
    "SLURM_JOB_ID SLURM_STEP_ID SLURM_RESTART_COUNT PBS_JOBID LSB_JOBID PMIX_NAMESPACE "
    "OMPI_MCA_ess_base_jobid JAX_COORDINATOR_ADDRESS ";

constexpr char kPlacementVariables[] =
    "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK NODE_RANK "
    "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_RANK "
    "PMI_RANK PMI_SIZE PMIX_RANK MPI_LOCALRANKID "
    "MV2_COMM_WORLD_RANK MV2_COMM_WORLD_SIZE MV2_COMM_WORLD_LOCAL_RANK "
    "SLURM_JOBID SLURM_PROCID SLURM_NTASKS SLURM_STEP_NUM_TASKS SLURM_LOCALID SLURM_NODEID "
    "SLURMD_NODENAME POD_NAME POD_NAMESPACE NODE_NAME K8S_NODE_NAME KUBERNETES_SERVICE_HOST "
    "HOSTNAME CUDA_VISIBLE_DEVICES CUDA_LAUNCH_BLOCKING CUDA_DEVICE_MAX_CONNECTIONS ";

constexpr char kNcclVariables[] =
    "NCCL_ALGO NCCL_PROTO NCCL_BUFFSIZE NCCL_NTHREADS NCCL_MIN_NCHANNELS NCCL_MAX_NCHANNELS "
    "NCCL_MIN_CTAS NCCL_MAX_CTAS NCCL_CTA_POLICY NCCL_CGA_CLUSTER_SIZE NCCL_NCHANNELS_PER_NET_PEER "
    "NCCL_COMM_BLOCKING NCCL_COMM_ID NCCL_HOSTID NCCL_COMM_SPLIT_SHARE_RESOURCES "
    "NCCL_LAUNCH_MODE NCCL_LAUNCH_ORDER_IMPLICIT NCCL_RUNTIME_CONNECT NCCL_GRAPH_MIXING_SUPPORT "
    "NCCL_GRAPH_REGISTER NCCL_LOCAL_REGISTER NCCL_WIN_ENABLE NCCL_CUMEM_ENABLE "
    "NCCL_CUMEM_HOST_ENABLE NCCL_NVLS_ENABLE NCCL_MNNVL_ENABLE NCCL_COLLNET_ENABLE "
    "NCCL_PXN_DISABLE NCCL_ALLGATHERV_ENABLE "
    "NCCL_P2P_DISABLE NCCL_P2P_LEVEL NCCL_P2P_NET_CHUNKSIZE NCCL_P2P_LL_THRESHOLD NCCL_SHM_DISABLE "
    "NCCL_NET NCCL_NET_PLUGIN NCCL_TUNER_PLUGIN NCCL_PROFILER_PLUGIN NCCL_NET_GDR_LEVEL "
    "NCCL_NET_GDR_READ NCCL_DMABUF_ENABLE NCCL_CROSS_NIC NCCL_TOPO_FILE NCCL_CONF_FILE "
    "NCCL_SOCKET_IFNAME NCCL_SOCKET_FAMILY NCCL_SOCKET_NTHREADS NCCL_NSOCKS_PERTHREAD "
    "NCCL_IB_DISABLE NCCL_IB_HCA NCCL_IB_GID_INDEX NCCL_IB_TIMEOUT NCCL_IB_RETRY_CNT NCCL_IB_SL "
    "NCCL_IB_TC NCCL_IB_QPS_PER_CONNECTION NCCL_IB_SPLIT_DATA_ON_QPS NCCL_IB_ADAPTIVE_ROUTING "
    "NCCL_IB_PCI_RELAXED_ORDERING NCCL_IGNORE_CPU_AFFINITY NCCL_RAS_ENABLE NCCL_RAS_ADDR "
    "NCCL_DEBUG NCCL_DEBUG_SUBSYS ";

// Calls visit(name, value) for each listed variable that is set.
template <typename Visitor>
void ForEachVariable(const char* names, Visitor visit) {
  for (const char* end; (end = std::strchr(names, ' ')) != nullptr; names = end + 1) {
    char name[64];
    std::snprintf(name, sizeof(name), "%.*s", static_cast<int>(end - names), names);
    if (const char* value = getenv(name)) visit(name, value);
  }
}

// Unless the section has it already. The first byte goes last, as a NUL there ends the section.
void AddVariable(Table<char> section, const char* name, const char* value) {
  char entry[64 + 1 + kLongestValue + 1];
  const size_t size =
      std::snprintf(entry, sizeof(entry), "%s=%.*s", name, kLongestValue, value) + 1;
  char* end = section.records;
  for (; *end != '\0'; end += std::strlen(end) + 1) {
    if (std::strcmp(end, entry) == 0) return;
  }
  if (end - section.records + size >= section.capacity) return;
  std::memcpy(end + 1, entry + 1, size - 1);
  Store(*end, entry[0]);
}

void AddVariables(Table<char> section, const char* names) {
  ForEachVariable(names,
                  [&](const char* name, const char* value) { AddVariable(section, name, value); });
}

}  // namespace

void WriteEnvironment(Table<char> section) {
  for (const char* names : {kLaunchVariables, kPlacementVariables, kNcclVariables})
    AddVariables(section, names);
}

void UpdateNcclSettings(Table<char> section) { AddVariables(section, kNcclVariables); }

uint64_t LaunchKey() {
  uint64_t key = 0;
  ForEachVariable(kLaunchVariables, [&](const char* name, const char* value) {
    key = Mix(Mix(key, HashText(name)), HashText(value));
  });
  return key;
}

}  // namespace ncclspy::preload
