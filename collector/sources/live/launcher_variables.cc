#include "collector/sources/live/launcher_variables.h"

#include <initializer_list>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace ncclspy {
namespace {

using VariableNames = std::initializer_list<const char*>;

std::string ValuesOfVariables(const Variables& environment, VariableNames names) {
  std::string text;
  for (const char* name : names) {
    if (environment.contains(name)) absl::StrAppend(&text, name, "=", environment.at(name), " ");
  }
  return text;
}

int FirstNumberIn(const Variables& environment, VariableNames names) {
  for (const char* name : names) {
    if (int rank = 0; absl::SimpleAtoi(VariableIn(environment, name), &rank)) return rank;
  }
  return -1;
}

}  // namespace

std::string LaunchFingerprint(const Variables& environment) {
  return ValuesOfVariables(environment, {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT",
                                         "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_JOBID",
                                         "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"});
}

std::string RankFingerprint(const Variables& environment) {
  return ValuesOfVariables(environment,
                           {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"});
}

Launch WithRanksOf(const Variables& environment, Launch sibling) {
  const auto replace = [&](int& rank, VariableNames names) {
    if (rank >= 0) rank = FirstNumberIn(environment, names);
  };
  replace(sibling.torch.rank, {"RANK"});
  replace(sibling.mpi.rank, {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"});
  replace(sibling.slurm.rank, {"SLURM_PROCID"});
  replace(sibling.local_rank, {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"});
  return sibling;
}

}  // namespace ncclspy
