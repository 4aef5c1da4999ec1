#include "collector/analysis/explain/suspect_hosts.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "collector/analysis/explain/device_reports.h"
#include "collector/analysis/explain/findings.h"
#include "collector/model/xid.h"

namespace ncclspy {
namespace {

using HostSet = std::set<std::string>;

// Errors that broken hardware brings about. Other codes are of the job or its configuration.
constexpr Code kCodesOfHardware[] = {Code::kGpuEcc,
                                     Code::kGpuXid,
                                     Code::kNvlsFail,
                                     Code::kNodeFailure,
                                     Code::kIbCompletionError,
                                     Code::kIbPortDown,
                                     Code::kOfiError,
                                     Code::kSystemError,
                                     Code::kNcclError};

// The job's hosts, by the names that its processes have. NCCL and Slurm leave the domain out.
class JobHosts {
 public:
  explicit JobHosts(const Job& job) : job_(job) {
    for (const Process& process : job.processes) {
      if (!process.host.empty() && names_.insert(process.host).second)
        by_short_name_.try_emplace(ShortName(process.host), process.host);
    }
  }

  // Empty if it is no host of the job's processes.
  std::string Named(const std::string& name) const {
    if (names_.contains(name)) return name;
    const auto found = by_short_name_.find(ShortName(name));
    return found == by_short_name_.end() ? "" : found->second;
  }

  // Empty if that is not known.
  std::string Of(const Witness& witness) const {
    const Process* process = job_.ProcessOfRank(witness.rank);
    if (process != nullptr && !process->host.empty()) return process->host;
    const std::string known = Named(witness.host);
    return known.empty() ? witness.host : known;
  }

  // What all hosts report, or most of many, lies in something that they share.
  bool AreMost(const HostSet& hosts) const {
    const size_t others = std::ranges::count_if(
        by_short_name_, [&](const auto& named) { return !hosts.contains(named.second); });
    return hosts.size() > 1 && (others == 0 || (hosts.size() > 2 && hosts.size() > others));
  }

  // Empty unless the job is known to have exactly two hosts.
  std::string OtherThan(const std::string& host) const {
    const bool all_known = std::ranges::all_of(job_.ranks, [&](const Rank& rank) {
      return rank.process >= 0 && !job_.processes[rank.process].host.empty();
    });
    if (!all_known || by_short_name_.size() != 2 || Named(host).empty()) return "";
    const std::string& first = by_short_name_.begin()->second;
    return first != host ? first : by_short_name_.rbegin()->second;
  }

 private:
  static std::string ShortName(const std::string& name) {
    const bool is_address = !name.empty() && absl::ascii_isdigit(name.back());
    return is_address ? name : name.substr(0, name.find('.'));
  }

  const Job& job_;
  HostSet names_;
  std::map<std::string, std::string> by_short_name_;
};

// What follows `mark`, up to one of `ends`. Empty without the mark.
std::string WordAfter(const std::string& text, std::string_view mark, const char* ends) {
  const size_t at = text.find(mark);
  if (at == text.npos) return "";
  const std::string rest = text.substr(at + mark.size());
  return rest.substr(0, rest.find_first_of(ends));
}

// Whether a logged error tells of a fault of the host that logged it.
bool IsOwnHostsFault(Code code, const std::string& text) {
  switch (code) {
    case Code::kGpuEcc:
      return true;
    case Code::kGpuXid:
      return absl::StrContains(text, "fallen off the bus") ||
             ParseXid(text).value_or(Xid()).meaning == Xid::kHardware;
    case Code::kNvlsFail:
      return !absl::StrContains(text, "out of memory");
    case Code::kIbPortDown:  // An event on one queue follows from a bad request.
      return !absl::StrContains(text, "fatal event on");
    default:
      return false;
  }
}

// A transfer that its peer never acknowledged: status 12. The others are of memory or of set-up.
bool IsUnansweredTransfer(const std::string& text) {
  return absl::StrContains(text, "Got completion") &&
         std::ranges::any_of(std::array{"with error 12,", "status=12 ", "RETRY_EXC_ERR(12)"},
                             [&](const char* status) { return absl::StrContains(text, status); });
}

std::vector<Witness> UnansweredTransfers(const Job& job) {
  std::vector<Witness> transfers;
  for (const Event& event : job.events) {
    if (event.code == Code::kIbCompletionError)
      std::ranges::copy(event.witnesses, std::back_inserter(transfers));
  }
  for (const Process& process : job.processes) {
    for (const NcclError& error : process.errors)
      transfers.push_back({.host = process.host, .text = error.text});
  }
  std::erase_if(transfers, [](const Witness& w) { return !IsUnansweredTransfer(w.text); });
  return transfers;
}

// Hosts that an error names, or where a look found a device out of order.
HostSet HostsWithBrokenDevices(const Job& job, const JobHosts& hosts,
                               const std::vector<Witness>& transfers) {
  HostSet cut_off;
  for (const Witness& transfer : transfers) cut_off.insert(hosts.Of(transfer));
  HostSet broken;
  std::map<Code, HostSet> reporters;
  for (const Event& event : job.events) {
    // A port that is down may be one that the job never used.
    if (IsDeviceReport(event) && ShowsBrokenDevice(event) && ConcernsJob(job, event) &&
        (event.code != Code::kIbPortDown || cut_off.contains(event.host)))
      reporters[event.code].insert(event.host);
    if (event.severity != Severity::kError) continue;
    for (const Witness& witness : event.witnesses) {
      if (IsOwnHostsFault(event.code, witness.text))
        reporters[event.code].insert(hosts.Of(witness));
      if (event.code != Code::kNodeFailure) continue;
      // Not the host in "JOB 7 ON gpu1 CANCELLED", which only ran the batch script.
      const std::string lost = WordAfter(witness.text, "Node failure on ", " ");
      if (lost.find_first_of("[,") == lost.npos) broken.insert(hosts.Of({.host = lost}));
    }
  }
  for (auto& [code, of_code] : reporters) {
    of_code.erase("");
    if (!hosts.AreMost(of_code)) broken.merge(of_code);
  }
  broken.erase("");
  return broken;
}

// The end that all the transfers have in common, or both ends of a single link. NCCL gives a peer
// as an address, which seldom tells its name.
HostSet EndsOfTransfers(const std::vector<Witness>& transfers, const JobHosts& hosts) {
  HostSet reporters, peers;
  for (const Witness& transfer : transfers) {
    reporters.insert(hosts.Of(transfer));
    peers.insert(WordAfter(transfer.text, "from peer ", "< "));
  }
  if (transfers.empty() || reporters.contains("")) return {};
  const std::string peer = peers.size() == 1 ? hosts.Named(*peers.begin()) : "";
  HostSet ends;
  if (reporters.size() == 1) {
    ends = {*reporters.begin(), peer, hosts.OtherThan(*reporters.begin())};
  } else if (peers.size() == 1) {
    ends = {peer};
  } else if (reporters.size() == 2 && peers.size() == 2 && !hosts.AreMost(reporters)) {
    ends = reporters;
  }
  ends.erase("");
  return ends;
}

HostSet HostsBehindError(const Job& job, Code code) {
  if (std::ranges::count(kCodesOfHardware, code) == 0) return {};
  const JobHosts hosts(job);
  const std::vector<Witness> transfers = UnansweredTransfers(job);
  const HostSet broken = HostsWithBrokenDevices(job, hosts, transfers);
  // A broken device at one end clears the other.
  const bool tells_of_transfers = code == Code::kIbCompletionError || code == Code::kNcclError;
  return broken.empty() && tells_of_transfers ? EndsOfTransfers(transfers, hosts) : broken;
}

}  // namespace

std::vector<std::string> SuspectHosts(const Job& job, const Verdict& verdict) {
  std::vector<int> ranks = verdict.culprits;
  ranks.insert(ranks.end(), verdict.suspects.begin(), verdict.suspects.end());
  std::vector<std::string> of_ranks = HostsOf(job, ranks);
  if (!of_ranks.empty() || (verdict.kind != Kind::kEnvironment && verdict.code != Code::kGpuEcc))
    return of_ranks;
  const HostSet hosts = HostsBehindError(job, verdict.code);
  return {hosts.begin(), hosts.end()};
}

}  // namespace ncclspy
