#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collector/model/call.h"
#include "collector/model/event.h"
#include "collector/model/job.h"
#include "collector/model/slowdown.h"
#include "collector/model/stack.h"

// All ranks in this file are global, and every list of them is ascending.
namespace ncclspy {

enum class Kind : uint8_t {
  kHealthy,
  kIdle,
  kMismatch,
  kMissing,
  kCrashed,
  kDeadlock,
  kStalled,
  kInit,
  kEnvironment,
  kUnknown,
};
const char* Name(Kind kind);
constexpr bool IsFault(Kind kind) { return kind != Kind::kHealthy && kind != Kind::kIdle; }

enum class Confidence : uint8_t { kCertain, kLikely, kUnknown };
const char* Name(Confidence confidence);

// A call that stands on its own, away from its process.
struct CallView {
  Call call;
  StackRef stack;                          // May be null.
  int peer_rank = -1;                      // The partner of a send or a receive.
  std::shared_ptr<const TensorList> list;  // Null where the call's count says it all.
  size_t differing_tensor = 0;             // The first of `list` that the sides disagree on.
};
// Describe(call), with "to rank 3" or "from rank 3" where there is a partner.
std::string Describe(const CallView& view);

// Ranks that did the same thing at one position.
struct Side {
  std::vector<int> ranks;
  std::optional<CallView> call;       // Empty when they have not issued one.
  std::optional<CallView> last_call;  // When they have not: their last call of any kind.
  std::string note;                   // "first call ever from here", "99,500 calls like it before".
  bool diverged = false;
  std::string module;  // For which FSDP2 made the call, where that is known.
};

struct Divergence {
  int communicator = 0;  // Into Job::communicators.
  uint64_t index = 0;    // 0 when it concerns the communicator's creation, split or end.
  std::optional<uint64_t> last_index;  // Set when it is only known to lie from `index` to this.
  std::optional<int> sender;           // With `receiver`, set for a send and a receive.
  std::optional<int> receiver;
  std::vector<Side> sides;                             // Those that diverged come first.
  SequenceKey::Kind kind = SequenceKey::kCollectives;  // kSends for a send and a receive.
};

// 'collective #7 of communicator "world" (4 ranks)', and the like for the other kinds.
std::string DescribePosition(const Job& job, const Divergence& position);

// Edges of the wait-for graph, folded.
struct Wait {
  std::vector<int> waiting;
  std::vector<int> awaited;  // Empty when they wait for ranks that were not seen.
  int communicator = 0;
  std::optional<CallView> call;
  bool proven = false;
  bool in_cycle = false;
};

// An exception behind the verdict, and the ranks that raised one of its type at its line.
struct RaisedException {
  std::vector<int> ranks;
  PythonException exception;
};

// A position in the training loop.
struct Step {
  enum Clock : uint8_t { kOptimizerSteps, kBackwardPasses, kRoundsOfCalls };

  uint64_t number = 0;   // From 1.
  bool is_over = false;  // The next may or may not have begun.
  Clock counted_by = kOptimizerSteps;
  uint64_t period = 0;  // How many calls make a round.

  bool operator==(const Step&) const = default;
};

// Data that one rank had ready, and that did not reach another that had room for it.
struct StuckLink {
  int sender = 0;
  int receiver = 0;

  auto operator<=>(const StuckLink&) const = default;
};

// One leg of the path that a stalled operation's data takes.
struct Hop {
  enum State : uint8_t {
    kIdle,
    kStuck,
    kNothingToSend,  // The receiver waits for data that the sender does not have.
    kNotTaken,       // The sender has data that the receiver does not take.
    kWithinHost,     // It takes no network steps, so nothing is known of it.
  };

  int sender = 0;
  int receiver = 0;
  State state = kIdle;
};
const char* Name(Hop::State state);

struct Verdict {
  Kind kind = Kind::kHealthy;
  std::vector<int> culprits;
  Confidence confidence = Confidence::kCertain;
  Code code = Code::kNone;           // Of the finding behind it; none when healthy or idle.
  std::string summary;               // One sentence.
  std::vector<std::string> reasons;  // A few sentences on how that is known.
  std::string next_step;             // One sentence; may be empty.
  std::optional<Divergence> first_divergence;
  std::vector<Wait> waits;  // From the farthest victims to the culprits; a cycle in its order.
  // For how long ranks have been kept waiting (also while that is not yet a fault), and at which
  // call site.
  Nanos waited = 0;
  uint64_t waiting_site = 0;

  std::optional<RaisedException> raised;
  std::optional<Step> step;

  std::vector<StuckLink> stuck_links;
  // Ranks among whose GPUs and adapters the fault lies, where that names no culprit.
  std::vector<int> suspects;
  // On one channel, those near the fault. A ring's are in their order.
  std::vector<Hop> hops;

  // What decided, by the names in docs/diagnosis.md. No tie-breaker did where it is empty.
  std::string_view rule;
  std::string_view tie_breaker;
  std::string_view advice;  // The entry of model/advice.h behind `next_step`, if any.
};

// For a side without a call at the divergence: the call that all of its ranks wait in. Else null.
const Wait* WaitInsteadOfCall(const Verdict& verdict, const Side& side);

struct Finding {
  Code code = Code::kNone;
  Severity severity = Severity::kError;
  std::string message;
  std::vector<int> ranks;
  std::string file;  // With `line`, where a log shows it.
  uint64_t line = 0;
};

// A few positions of one communicator around the first divergence, or its latest ones.
struct Timeline {
  struct Row {
    uint64_t index = 0;
    std::optional<Nanos> time;                   // Relative to the marked row, or to the last one.
    bool marked = false;                         // The first divergence.
    std::vector<std::optional<CallView>> cells;  // One per column; empty where there is no call.
  };
  int communicator = 0;
  std::vector<std::vector<int>> columns;  // Ranks with equal calls, the culprits first.
  std::vector<Row> rows;
};

struct Diagnosis {
  Verdict verdict;
  std::vector<Finding> findings;  // The verdict's own first, then by severity.
  std::optional<Timeline> timeline;
  std::vector<std::string> suspect_hosts;
  std::vector<std::string> gaps;  // All of them, the job's included.
  // Per process: what to add to its instants to draw all on one axis, aligned on matched calls.
  std::vector<Nanos> drawing_offsets;
  std::optional<Slowdown> slowdown;  // Never beside a fault.
};

// What a report shows.
struct DiagnosedJob {
  Job job;
  Diagnosis diagnosis;
};

}  // namespace ncclspy
