#include "collector/report/rank_facts.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"

namespace ncclspy {
namespace {

// The rank's call at the divergence, or the one that it waits in.
const CallView* CallInVerdict(const Verdict& verdict, int rank) {
  if (verdict.first_divergence) {
    for (const Side& side : verdict.first_divergence->sides) {
      if (side.call && std::ranges::binary_search(side.ranks, rank)) return &*side.call;
    }
  }
  for (const Wait& wait : verdict.waits) {
    if (wait.call && std::ranges::binary_search(wait.waiting, rank)) return &*wait.call;
  }
  return nullptr;
}

const Stack* TracebackOfRank(const Job& job, int rank) {
  for (const Event& event : job.events) {
    if (event.traceback && event.role != Role::kConsequence && !event.ranks.empty() &&
        event.ranks.front() == rank) {
      return event.traceback.get();
    }
  }
  return nullptr;
}

std::string NameCall(const Call& call) {
  return call.index > 0 ? absl::StrCat(Name(call.op), " #", call.index) : Name(call.op);
}

}  // namespace

const Gpu* GpuOfRank(const Job& job, int rank) {
  const Process* process = job.ProcessOfRank(rank);
  if (process == nullptr) return nullptr;
  const auto& seats = job.seats[process - job.processes.data()];
  for (size_t i = 0; i < seats.size(); ++i) {
    const Gpu& gpu = process->memberships[i].gpu;
    if (seats[i].rank == rank && gpu != Gpu()) return &gpu;
  }
  return nullptr;
}

const Job::Seat* SeatOf(const Job& job, int process, const Call& call) {
  const auto& seats = job.seats[process];
  return call.membership < seats.size() ? &seats[call.membership] : nullptr;
}

const Inspection* InspectionOfRank(const Job& job, int rank) {
  const Process* process = job.ProcessOfRank(rank);
  return process != nullptr && process->inspection ? &*process->inspection : nullptr;
}

Whereabouts LocateRank(const DiagnosedJob& diagnosed, int rank) {
  const Job& job = diagnosed.job;
  const Kind kind = diagnosed.diagnosis.verdict.kind;
  const Stack* traceback = TracebackOfRank(job, rank);
  const CallView* call = CallInVerdict(diagnosed.diagnosis.verdict, rank);
  if (const auto& raised = diagnosed.diagnosis.verdict.raised;
      raised && raised->ranks.front() == rank && raised->exception.traceback)
    return {"raised " + raised->exception.type + " at", raised->exception.traceback.get()};
  if (traceback != nullptr && (call == nullptr || kind == Kind::kCrashed)) {
    return {"failed at", traceback};
  }
  if (call != nullptr && call->stack) {
    return {absl::StrCat("called ", NameCall(call->call), " from"), call->stack.get()};
  }
  const Inspection* inspection = InspectionOfRank(job, rank);
  if (inspection != nullptr && !inspection->stacks.empty() && !inspection->stacks[0].in_child) {
    return {inspection->age == 0
                ? "is now at"
                : absl::StrCat("was, ", FormatDuration(inspection->age), " earlier, at"),
            inspection->stacks[0].stack.get(), true};
  }
  const std::optional<CallView> last = LastCallOf(job, rank, Teardown::kIncluded);
  if (!last || !last->stack) return {};
  return {absl::StrCat("last called ", NameCall(last->call), " from"), last->stack.get()};
}

}  // namespace ncclspy
