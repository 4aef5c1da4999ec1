#include "collector/report/json/job.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "collector/model/names.h"
#include "collector/model/wording.h"
#include "collector/report/json/calls.h"
#include "collector/report/phrases.h"
#include "collector/report/rank_facts.h"
#include "collector/report/tallies.h"

namespace ncclspy {
namespace {

void WriteTransport(JsonWriter& json, const Transport& transport) {
  uint64_t posted = 0;
  uint64_t done = 0;
  for (const auto* ends : {&transport.sends, &transport.receives}) {
    for (const LinkEnd& end : *ends) {
      posted += end.posted;
      done += end.done;
    }
  }
  json.Field("links", transport.sends.size() + transport.receives.size());
  json.Field("steps_posted", posted);
  json.Field("steps_done", done);
  json.Field("in_kernel", transport.has_running_kernel());
}

void WriteMember(JsonWriter& json, const Job& job, const Member& member) {
  const Membership& membership = job.MembershipOf(member);
  const PeerTotals traffic = TotalTraffic(membership);
  json.Field("rank", member.rank);
  json.Field("collectives", membership.collectives.issued);
  if (membership.collectives.issued_is_minimum) json.Field("collectives_is_minimum", true);
  json.Field("completed", membership.collectives.completed);
  json.Field("sends", traffic.sends);
  json.Field("receives", traffic.receives);
  if (membership.rank >= 0) json.Field("rank_in_communicator", membership.rank);
  json.Field("state",
             NameFrom({"ready", "creating", "failed", "destroying", "destroyed", "aborted"},
                      membership.state));
  if (membership.transport)
    json.Object("transport", [&] { WriteTransport(json, *membership.transport); });
}

void WriteCommunicator(JsonWriter& json, const Job& job, const Communicator& communicator) {
  json.Field("id", communicator.id);
  json.Field("name", communicator.name);
  json.Field("backend", communicator.backend == Backend::kGloo ? "gloo" : "nccl");
  json.Field("size", communicator.size);
  if (!communicator.members.empty()) {
    json.FieldUnlessEmpty("parent", job.MembershipOf(communicator.members.front()).parent_id);
  }
  std::vector<Member> members = communicator.members;
  std::ranges::stable_sort(members, {}, &Member::rank);
  json.Rows("members", members, [&](const Member& member) { WriteMember(json, job, member); });
}

void WriteSite(JsonWriter& json, const SiteTally& tally) {
  json.Field("calls", tally.calls);
  json.Rows("counts", tally.shares, [&](const SiteTally::Share& share) {
    json.Field("ranks", share.ranks);
    json.Field("calls", share.calls);
  });
  WriteStackFields(json, tally.stack);
}

void WriteInspection(JsonWriter& json, const Inspection& inspection) {
  json.Field("state", Name(inspection.state));
  json.Field("cpu_cores", inspection.cpu_cores);
  json.Field("io_bytes_per_second", inspection.io_bytes_per_second);
  json.Field("in_cuda_synchronize", inspection.in_cuda_synchronize);
  json.Field("age_seconds", ToSeconds(inspection.age));
  json.Objects("stacks", inspection.stacks, [&](const CurrentStack& current) {
    json.Field("pids", current.pids);
    json.FieldUnlessEmpty("thread", current.thread_name);
    json.Field("main_thread", current.is_main_thread);
    json.Field("in_child", current.in_child);
    WriteStackFields(json, current.stack.get());
  });
}

void WriteProcess(JsonWriter& json, const Process& process) {
  json.Field("exit_status", process.exit_status);
  if (process.fatal_signal != 0) json.Field("signal", SignalName(process.fatal_signal));
  if (process.out_of_memory) json.Field("out_of_memory", true);
  if (process.signalled) {
    json.Object("signalled", [&] {
      json.Field("signal", SignalName(process.signalled->signal));
      json.Field("by_pid", process.signalled->sender);
      json.Field("after_failure", process.signalled->after_failure);
    });
  }
  if (!process.exceptions.empty()) {
    json.Objects("exceptions", process.exceptions,
                 [&](const PythonException& exception) { WriteExceptionFields(json, exception); });
  }
  json.Field("source", NameFrom({"segment", "flight_recorder", "log"}, process.source));
  json.FieldUnlessEmpty("node", process.node);
  json.FieldUnlessEmpty("pod", process.pod);
  json.FieldUnlessEmpty("program", process.program);
  if (process.nccl_version > 0) json.Field("nccl_version", FormatNcclVersion(process.nccl_version));
  if (!process.errors.empty()) {
    json.Objects("errors", process.errors, [&](const NcclError& error) {
      json.Field("result", error.result);
      if (error.op != Op::kUnknown) json.Field("op", Name(error.op));
      json.Field("text", error.text);
    });
  }
  if (process.inspection) {
    json.Object("inspection", [&] { WriteInspection(json, *process.inspection); });
  }
}

void WriteRank(JsonWriter& json, const Job& job, const Rank& rank) {
  const Process* process = job.ProcessOfRank(rank.rank);
  json.Field("rank", rank.rank);
  json.Field("host", process != nullptr ? process->host : "");
  json.Field("pid", process != nullptr ? process->pid : 0);
  json.Field("state", Name(process != nullptr ? process->liveness : Liveness::kUnseen));
  if (process == nullptr) return;
  if (const Gpu* gpu = GpuOfRank(job, rank.rank)) {
    json.Object("gpu", [&] {
      if (gpu->device >= 0) json.Field("device", gpu->device);
      json.FieldUnlessEmpty("uuid", gpu->uuid);
      json.FieldUnlessEmpty("pci_address", gpu->pci_address);
    });
  }
  WriteProcess(json, *process);
  if (const std::optional<CallView> last = LastCallOf(job, rank.rank, Teardown::kIncluded)) {
    json.Object("last_call",
                [&] { WriteBriefCallFields(json, *last, DescribeSiteOf(last->stack)); });
  }
}

// Ranks nearly always share their settings, so each distinct set is written once.
void WriteSettings(JsonWriter& json, const Job& job) {
  std::map<std::vector<std::pair<std::string, std::string>>, std::vector<int>> ranks_by_settings;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0 || job.processes[rank.process].settings.empty()) continue;
    const auto& settings = job.processes[rank.process].settings;
    ranks_by_settings[{settings.begin(), settings.end()}].push_back(rank.rank);
  }
  json.Objects("settings", ranks_by_settings, [&](const auto& group) {
    json.Field("ranks", group.second);
    json.Object("variables", [&] {
      for (const auto& [name, value] : group.first) {
        if (!name.empty()) json.Field(name, value);
      }
    });
  });
}

void WriteEvent(JsonWriter& json, const Event& event) {
  json.Field("code", Name(event.code));
  json.Field("severity", Name(event.severity));
  json.Field("text", event.text);
  json.Field("reporters", event.ranks);
  json.Field("repeats", event.repeats);
  json.FieldUnlessEmpty("host", event.host);
  if (event.unix_time != 0) json.Field("time", ToSeconds(event.unix_time));
  json.FieldUnlessEmpty("file", event.file);
  if (event.line > 0) json.Field("line", event.line);
  if (event.traceback) WriteStackFields(json, event.traceback.get());
}

}  // namespace

void WriteJobIdentity(JsonWriter& json, const Job& job) {
  json.Object("job", [&] {
    json.Field("id", job.id);
    json.Field("attempt", job.attempt);
    json.Field("size", job.ranks.size());
    if (job.started_unix != 0) json.Field("started", ToSeconds(job.started_unix));
    json.Field("ranks_are_assigned", job.ranks_are_assigned);
  });
}

void WriteJobEvidence(JsonWriter& json, const Job& job) {
  auto communicators = job.communicators | std::views::filter([](const Communicator& one) {
                         return one.backend != Backend::kStore;
                       });
  json.Objects("communicators", communicators, [&](const Communicator& communicator) {
    WriteCommunicator(json, job, communicator);
  });
  json.Objects("sites", TallySites(job), [&](const SiteTally& tally) { WriteSite(json, tally); });
  json.Rows("ranks", job.ranks, [&](const Rank& rank) { WriteRank(json, job, rank); });
  WriteSettings(json, job);
  json.Objects("events", job.events, [&](const Event& event) { WriteEvent(json, event); });
}

}  // namespace ncclspy
