#pragma once

#include <optional>
#include <string>

#include "collector/model/diagnosis.h"
#include "collector/model/queries.h"

// What a job shows of one rank, which may share its process with others.
namespace ncclspy {

// Null when no source names it.
const Gpu* GpuOfRank(const Job& job, int rank);

// The communicator and the global rank of a process's call. Null for a call without a communicator.
const Job::Seat* SeatOf(const Job& job, int process, const Call& call);

// Null when it was not inspected.
const Inspection* InspectionOfRank(const Job& job, int rank);

// The one stack that says most about a rank, and the words that lead to it.
struct Whereabouts {
  std::string predicate;         // "last called AllReduce #7 from"
  const Stack* stack = nullptr;  // Null when none is known.
  bool is_current = false;       // It is the first of the Inspection's stacks.
};
Whereabouts LocateRank(const DiagnosedJob& diagnosed, int rank);

}  // namespace ncclspy
