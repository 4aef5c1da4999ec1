#include "collector/operate/gather/transports.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "collector/base/files.h"
#include "collector/base/subprocess.h"
#include "collector/operate/gather/host_list.h"
#include "collector/operate/installation.h"

namespace ncclspy {
namespace {

using Words = std::vector<std::string>;

Words Joined(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words RemoteProgram(const GatherOptions& options, bool may_share_our_files) {
  Words words = absl::StrSplit(options.remote_command, ' ', absl::SkipEmpty());
  if (!words.empty()) return words;
  if (!may_share_our_files) return {"ncclspy-collect"};
  // A virtual environment is rarely on the PATH of a remote command, so look in ours as well.
  return {"sh", "-c", R"(PATH="$0:$PATH" exec "$@")", Path(OwnExecutable()).parent_path(),
          "ncclspy-collect"};
}

absl::StatusOr<std::string> OutputOfListing(const Words& command, const GatherOptions& options) {
  const auto result = RunProgram(command, {.timeout = FromSeconds(options.timeout_seconds)});
  if (!result.ok()) return result.status();
  if (result->succeeded()) return result->output;
  return absl::UnavailableError(absl::StrCat(command.front(), " failed: ", result->Failure()));
}

absl::Status AddSlurmNodes(const GatherOptions& options, const Words& arguments,
                           std::vector<RemoteNode>& nodes) {
  const std::string& job = options.slurm_job;
  const auto allowed = [](char c) { return absl::ascii_isdigit(c) || c == '_' || c == '+'; };
  if (!absl::ascii_isdigit(job.front()) || !std::ranges::all_of(job, allowed)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "'", absl::CEscape(job), "' is not a Slurm job id. Give one as squeue shows it."));
  }
  // An array's task and each part of a heterogeneous job have a plain id of their own.
  const auto listing = OutputOfListing(
      {"squeue", "--noheader", "--states=RUNNING", "--jobs=" + job, "--format=%A %i %N"}, options);
  if (!listing.ok()) return listing.status();
  const Words lines = absl::StrSplit(*listing, '\n', absl::SkipWhitespace());
  if (lines.empty()) {
    return absl::NotFoundError(
        absl::StrCat("Slurm job ", job,
                     " is not running. Read the snapshots that `ncclspy run` saved, or try "
                     "--ssh with its nodes, where the segments may remain."));
  }
  for (const std::string& line : lines) {
    const Words fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (fields.size() != 3) {
      return absl::InternalError(
          absl::StrCat("squeue listed '", absl::CEscape(line), "' as a job"));
    }
    // Job 94, the second part of heterogeneous job 93, shows as "93+1". srun reaches it only as
    // group 1 of job 93, and its tasks have SLURM_JOB_ID=93.
    const std::pair<std::string, std::string> shown = absl::StrSplit(fields[1], '+');
    const bool is_part = !shown.second.empty();
    const Words srun = is_part
                           ? Words{"srun", "--jobid=" + shown.first, "--het-group=" + shown.second}
                           : Words{"srun", "--jobid=" + fields[0]};
    const Words ids = {fields[0], shown.first};
    const auto hosts = ExpandHosts(fields[2]);
    if (!hosts.ok()) return hosts.status();
    for (const std::string& host : *hosts) {
      // A step per node, so that one that is down holds up no other.
      const Words step = {"--overlap",   "--nodes=1",   "--ntasks=1", "--nodelist=" + host,
                          "--gres=none", "--mpi=none",  "--quiet",    "--job-name=ncclspy",
                          "--chdir=/",   "--input=none"};
      nodes.push_back({"node " + host,
                       Joined(Joined(Joined(srun, step), RemoteProgram(options, true)), arguments),
                       ids});
    }
  }
  return absl::OkStatus();
}

absl::Status AddSshNodes(const GatherOptions& options, const Words& arguments,
                         std::vector<RemoteNode>& nodes) {
  const auto hosts = ReadHosts(options.ssh_hosts);
  if (!hosts.ok()) return hosts.status();
  std::string remote;  // ssh hands this to the user's shell.
  for (const std::string& word : Joined(RemoteProgram(options, true), arguments)) {
    absl::StrAppend(&remote, remote.empty() ? "" : " ", ShellQuoted(word));
  }
  for (const std::string& host : *hosts) {
    nodes.push_back({"node " + host, {"ssh", "-T", "-o", "BatchMode=yes", "--", host, remote}});
  }
  return absl::OkStatus();
}

absl::Status AddKubePods(const GatherOptions& options, const Words& arguments,
                         std::vector<RemoteNode>& nodes) {
  Words kubectl = {"kubectl"};
  if (!options.kube_namespace.empty()) kubectl.push_back("--namespace=" + options.kube_namespace);
  const auto listing = OutputOfListing(
      Joined(kubectl, {"get", "pods", "--selector=" + options.kube_selector, "--output=name"}),
      options);
  if (!listing.ok()) return listing.status();
  const Words pods = absl::StrSplit(*listing, '\n', absl::SkipWhitespace());
  if (pods.empty()) {
    return absl::NotFoundError(
        absl::StrCat("no pod matches '", absl::CEscape(options.kube_selector),
                     "'. Check it with `kubectl get pods --show-labels`, and --kube-namespace."));
  }
  for (const std::string& pod : pods) {
    if (!pod.starts_with("pod/")) {
      return absl::InternalError(
          absl::StrCat("kubectl listed '", absl::CEscape(pod), "' as a pod"));
    }
    Words command = Joined(kubectl, {"exec", pod});
    if (!options.kube_container.empty()) command.push_back("--container=" + options.kube_container);
    command.emplace_back("--");
    nodes.push_back({"pod " + pod.substr(4),
                     Joined(Joined(command, RemoteProgram(options, false)), arguments)});
  }
  return absl::OkStatus();
}

}  // namespace

std::string ShellQuoted(const std::string& word) {
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", R"('\'')"}}), "'");
}

absl::StatusOr<std::vector<RemoteNode>> ListRemoteNodes(const GatherOptions& options,
                                                        const Words& arguments) {
  std::vector<RemoteNode> nodes;
  absl::Status status;
  if (!options.slurm_job.empty()) status.Update(AddSlurmNodes(options, arguments, nodes));
  if (!options.ssh_hosts.empty()) status.Update(AddSshNodes(options, arguments, nodes));
  if (!options.kube_selector.empty()) status.Update(AddKubePods(options, arguments, nodes));
  if (!status.ok()) return status;
  return nodes;
}

}  // namespace ncclspy
