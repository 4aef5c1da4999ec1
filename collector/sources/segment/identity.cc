#include "collector/sources/segment/identity.h"

#include <algorithm>
#include <initializer_list>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "collector/sources/segment/records.h"

namespace ncclspy {
namespace {

class RecordedVariables {
 public:
  using Names = std::initializer_list<const char*>;

  explicit RecordedVariables(const std::string& text) {
    for (const absl::string_view entry : absl::StrSplit(text, '\0')) {
      if (entry.empty()) break;
      const std::pair<std::string, std::string> variable =
          absl::StrSplit(entry, absl::MaxSplits('=', 1));
      values_[variable.first] = variable.second;
    }
  }

  // Of the first that is set.
  std::string Text(Names names) const {
    for (const char* name : names) {
      const auto found = values_.find(name);
      if (found != values_.end() && !found->second.empty()) return found->second;
    }
    return "";
  }

  int Number(Names names, int otherwise) const {
    int number = 0;
    return absl::SimpleAtoi(Text(names), &number) && number >= 0 ? number : otherwise;
  }

  RankClaim Claim(Names rank, Names size) const { return {Number(rank, -1), Number(size, 0)}; }
  const std::map<std::string, std::string>& all() const { return values_; }

 private:
  std::map<std::string, std::string> values_;
};

std::string LaunchId(const RecordedVariables& variables) {
  std::string id = variables.Text({"SLURM_JOB_ID", "SLURM_JOBID", "PBS_JOBID", "LSB_JOBID"});
  if (id.empty()) id = variables.Text({"TORCHELASTIC_RUN_ID"});
  if (id.empty() || id == "none") {  // torchrun's default names nothing.
    id = variables.Text({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"});
  }
  return id;
}

Launch ParseLaunch(const RecordedVariables& variables) {
  const std::string address = variables.Text({"MASTER_ADDR"});
  const auto restarts = [&](const char* name) {
    return std::min(variables.Number({name}, 0), 1 << 19);
  };
  return {
      .job_id = LaunchId(variables),
      .master = address.empty() ? variables.Text({"JAX_COORDINATOR_ADDRESS"})
                                : address + ":" + variables.Text({"MASTER_PORT"}),
      .restart_count = restarts("TORCHELASTIC_RESTART_COUNT") + restarts("SLURM_RESTART_COUNT"),
      .local_rank =
          variables.Number({"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK",
                            "MPI_LOCALRANKID", "SLURM_LOCALID"},
                           -1),
      .torch = variables.Claim({"RANK"}, {"WORLD_SIZE"}),
      .mpi =
          variables.Claim({"OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"},
                          {"OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE"}),
      .slurm = variables.Claim({"SLURM_PROCID"}, {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}),
      .agent_restarts = restarts("TORCHELASTIC_RESTART_COUNT"),
      .local_size = variables.Number({"LOCAL_WORLD_SIZE"}, 0),
  };
}

// Ranks that torch.multiprocessing starts have their numbers in no variable.
void AdoptRankOfRendezvous(const segment::Image& image, Launch& launch) {
  const segment::Rendezvous& rendezvous = image.process.rendezvous;
  if (rendezvous.reached == 0 || launch.torch.rank >= 0) return;
  RankClaim claim = {rendezvous.rank, rendezvous.size};
  for (const segment::Communicator& recorded : image.communicators) {
    if (claim.rank < 0 && (recorded.flags & segment::kGloo) != 0 &&
        ModelMembership(recorded).name == kDefaultGlooName)
      claim = {recorded.rank, recorded.size};
  }
  if (claim.rank < 0 || claim.world_size < 2 || claim == launch.mpi || claim == launch.slurm)
    return;
  launch.torch = claim;
  if (launch.master.empty()) launch.master = segment::TextOf(rendezvous.address);
}

// By segment::Loss. They hold no numbers, so that reports can fold them across ranks.
constexpr const char* kLossClauses[] = {
    "the communicator table filled up, so some are not listed (raise NCCLSPY_SEGMENT_SIZE)",
    "the records of communicators that had ended made way for new ones",
    "calls on a communicator that is not listed were not counted",
    "the table of peers filled up, so some calls were not counted (raise NCCLSPY_SEGMENT_SIZE)",
    "some calls were counted but had no room for their details (raise NCCLSPY_SEGMENT_SIZE)",
    "the stack table filled up, so some calls have no stack (raise NCCLSPY_SEGMENT_SIZE)",
    "the table of call sites filled up, so their counts are too low (raise NCCLSPY_SEGMENT_SIZE)",
    "more threads called NCCL than the segment lists",
    "more streams were used than the segment can tell apart",
    "CUDA graphs captured more calls than can be kept, so their launches were not counted",
    "only the first and the last NCCL errors were kept",
    "a group was too long to track, so some calls were counted before its ncclGroupEnd",
    "some Python stacks had no room for their native frames (raise NCCLSPY_SEGMENT_SIZE)",
    "waits in Gloo and on the store may be hidden, as this build of PyTorch is not known",
    "waits in Gloo and on the store were not recorded, as NCCLSPY_TORCH is 0",
    "too many Gloo calls were under way at once to tell when each finished",
    "more threads waited on the store than the segment lists",
    "too many stores were opened, so later Gloo groups may not be matched with their other members",
    "the table of network links filled up, so some were not counted (raise NCCLSPY_SEGMENT_SIZE)",
};
// The rest concern only timing, whose analysis tells of them where they matter.
static_assert(std::size(kLossClauses) == segment::kTimingEventsDropped &&
              segment::kSiteTimesDropped + 1 == segment::kLossCount);

std::vector<std::string> DescribeLosses(const segment::Process& recorded) {
  std::vector<std::string> losses;
  for (size_t loss = 0; loss < std::size(kLossClauses); ++loss) {
    if (recorded.losses[loss] != 0) losses.emplace_back(kLossClauses[loss]);
  }
  if (recorded.python == segment::PythonSupport::kUnknownVersion) {
    losses.push_back(absl::StrCat("the stacks of Python ", segment::TextOf(recorded.python_version),
                                  " cannot be read"));
  } else if (recorded.python == segment::PythonSupport::kFreeThreaded) {
    losses.emplace_back("the stacks of a free-threaded Python cannot be read");
  }
  if (recorded.gpu_tracking == segment::GpuTracking::kFailed) {
    losses.emplace_back("GPU progress could not be recorded");
  }
  return losses;
}

}  // namespace

void FillIdentity(const segment::Image& image, Process& process) {
  const segment::Process& recorded = image.process;
  process.host = segment::TextOf(recorded.host);
  process.pid = recorded.pid;
  process.pid_namespace = recorded.pid_namespace;
  process.start_ticks = recorded.start_ticks;
  process.program = segment::TextOf(recorded.program);
  process.parent_pid = recorded.parent_pid;
  process.nccl_version = recorded.nccl_version;
  for (const segment::Communicator& communicator : image.communicators) {
    if (process.nccl_version == 0) process.nccl_version = communicator.nccl_version;
  }
  process.clock = segment::TextOf(recorded.boot_id);
  process.unix_offset = recorded.unix_offset;
  process.started = static_cast<Nanos>(recorded.started);
  process.losses = DescribeLosses(recorded);
  process.memberships_incomplete = recorded.losses[segment::kCommunicatorsDropped] != 0 ||
                                   recorded.losses[segment::kCommunicatorsRecycled] != 0 ||
                                   recorded.losses[segment::kCallsOnUnknownHandle] != 0 ||
                                   recorded.losses[segment::kTorchUnknown] != 0 ||
                                   recorded.losses[segment::kStoresDropped] != 0 ||
                                   recorded.losses[segment::kGlooTurnedOff] != 0;

  FillFromVariables(image.environment, process);
  AdoptRankOfRendezvous(image, process.launch);
}

void FillFromVariables(const std::string& environment, Process& process) {
  const RecordedVariables variables(environment);
  process.launch = ParseLaunch(variables);
  process.node = variables.Text({"NODE_NAME", "K8S_NODE_NAME", "SLURMD_NODENAME"});
  process.pod = variables.Text({"POD_NAME"});
  if (process.pod.empty() && !variables.Text({"KUBERNETES_SERVICE_HOST"}).empty()) {
    process.pod = process.host;
  }
  for (const auto& [name, value] : variables.all()) {
    if (name.starts_with("NCCL_") || name == "NCCLSPY_RUN")
      process.settings.Edit().emplace_back(name, value);
  }
}

}  // namespace ncclspy
