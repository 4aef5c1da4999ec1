#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "collector/analysis/match/mismatches.h"
#include "collector/analysis/notes.h"
#include "collector/analysis/transport/standstill.h"
#include "collector/analysis/wait_graph/first_deaths.h"
#include "collector/analysis/wait_graph/roots.h"
#include "collector/analysis/wait_graph/unfinished.h"

namespace ncclspy {

// What the passes found. Rules read this, and never each other's candidates.
struct Facts {
  const Job& job;
  const Context& context;
  const ReplayedJob& replayed;
  Comparison comparison;
  Roots roots;
  std::vector<UnfinishedCall> unfinished;
  StoppedCycles cycles;
  FirstDeaths deaths;
  Standstill standstill;
};

// In order of precedence: a cause comes before what it brings about, and of two accounts of one
// thing, the one with the better evidence comes first. docs/diagnosis.md gives the reasons.
enum class Rule : uint8_t {
  kStaleId,
  kDivergence,
  kCreationConflict,
  kStuckLink,
  kStuckGpu,
  kFirstNcclError,
  kFirstDeath,
  kRendezvous,
  kOmission,
  kDeadlock,
  kHiddenDeadlock,
  kAbsence,
  kLoggedError,
  kLoggedAbsence,
  kReportedAbsence,
  kSecondaryError,
  kEarlyFailure,
  kUnfinishedCreation,
  kNcclError,
  kStall,
  kStoreWait,
  kWaitOnUnseen,
  kCommonFailure,
  kReportedStall,
  kVagueError,
  kBareTimeouts,
  kLoggedWaitOnUnseen,
  kLogWithoutCause,
  kOddOneOut,
  kNoFault,
};

// "stale_id", as the JSON report gives it.
const char* Name(Rule rule);

// What another candidate must show for this one to count.
enum class Needs : uint8_t {
  kNothing,
  kHang,   // Shifted call sites explain a hang, and are only a warning without one.
  kFault,  // Heartbeats show that the job outlived a logged error, unless something failed.
};

struct Candidate {
  Rule rule = Rule::kNoFault;
  Verdict verdict;
  Nanos age = 0;                  // How long before the end it happened. The oldest of a rule wins.
  std::vector<int> accounts_for;  // The ranks whose absence follows from it.
  Needs needs = Needs::kNothing;
  std::optional<Finding> otherwise;  // What to report if that need is not met.
  bool is_logged = false;            // An event with its code is its finding.
  bool yields_to_log = false;        // A logged error may say why it happened, or to whom.
};

struct Proposals {
  Notes& notes;
  std::vector<Candidate> candidates;

  Candidate& Add(Rule rule, Verdict verdict) {
    return candidates.emplace_back(Candidate{rule, std::move(verdict)});
  }
};

// Each is defined in the file of its name.
void ProposeStaleIds(const Facts& facts, Proposals& proposals);
void ProposeDivergences(const Facts& facts, Proposals& proposals);
void ProposeWrongPeers(const Facts& facts, Proposals& proposals);
void ProposeOmissions(const Facts& facts, Proposals& proposals);
void ProposeCreation(const Facts& facts, Proposals& proposals);
void ProposeStoreWaits(const Facts& facts, Proposals& proposals);
void ProposeDeaths(const Facts& facts, Proposals& proposals);
void ProposeDeadlocks(const Facts& facts, Proposals& proposals);
void ProposeAbsences(const Facts& facts, Proposals& proposals);
void ProposeBlockages(const Facts& facts, Proposals& proposals);
void ProposeStalls(const Facts& facts, Proposals& proposals);
void ProposeUnrecordedWaits(const Facts& facts, Proposals& proposals);
void ProposeNcclErrors(const Facts& facts, Proposals& proposals);
void ProposeLoggedErrors(const Facts& facts, Proposals& proposals);
void ProposeLoggedTimeouts(const Facts& facts, Proposals& proposals);
void ProposeConfiguration(const Facts& facts, Proposals& proposals);

// The candidate of a job in which no rule found a fault: healthy, idle, or too little evidence.
Candidate NoFault(const Facts& facts, Notes& notes);

}  // namespace ncclspy
