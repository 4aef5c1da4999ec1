#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "collector/model/code.h"
#include "collector/model/stack.h"
#include "collector/model/time.h"

namespace ncclspy {

enum class Severity : uint8_t { kError, kWarning, kInfo };
const char* Name(Severity severity);

// The part that a message can play in a failure.
enum class Role : uint8_t {
  kNote,         // Harmless, or background.
  kProgress,     // The job got somewhere: it initialised, or it finished.
  kConsequence,  // A timeout, an abort, a launcher stopping the survivors.
  kException,    // Raised in a rank, which may have carried on.
  kDeath,        // A rank failed or was killed.
  kInit,         // Rendezvous or communicator creation failed.
  kEnvironment,  // A resource, network or configuration error.
};

// How an exception came to be printed.
enum class Raised : uint8_t {
  kNo,        // The message is not an exception.
  kIgnored,   // In a destructor or a logging handler.
  kPrinted,   // It may have been caught.
  kUncaught,  // PyTorch's hook printed it, with the rank before each line.
};

// Values of Event::exit_status.
inline constexpr int kAbortedStatus = -6;
inline constexpr int kKilledStatus = -9;
inline constexpr int kTerminatedStatus = -15;
inline constexpr int kUnstatedStatus = -256;  // The launcher says only that the process died.

// This many steps after a line show that the job went on. Fewer may have been waiting in a buffer.
inline constexpr uint64_t kStepsOfProgress = 3;

// Log stamps have no year, so two that lie more seconds apart than this straddle a new year.
inline constexpr int64_t kHalfYearOfSeconds = int64_t{183} * 24 * 3600;

// What surrounds one process's message in a log. The analysis weighs the message by it, and then
// folds it with those of other ranks.
struct Circumstances {
  bool is_timed = false;  // Event::log_time is this line's own.
  uint64_t last_line = 0;
  // How many training steps the file had reported by the message's first line, by its last, and in
  // all.
  uint64_t steps_at_first = 0;
  uint64_t steps_at_last = 0;
  uint64_t steps_at_end = 0;
  bool connected_later = false;  // A rendezvous or a communicator succeeded after its last line.
  uint64_t shape = 0;            // Tells different messages apart, under codes that cover many.
  Raised raised = Raised::kNo;
  bool led_to_another = false;  // It is an exception whose handler raised another.
  uint64_t times_raised = 0;
  bool has_ranked_speaker = false;

  // For a launcher's report of an exit.
  bool named_first = false;  // The launcher calls it the first failure, or the root cause.
  bool was_stopped = false;  // The launcher itself had sent the process a signal.
  bool names_tasks = false;  // It names srun's or mpirun's tasks, which may be whole nodes.

  // It only sounds like the end of the run, as a job script's last words do after a failure too.
  bool is_guessed = false;
};

// One process's message, among those that were folded into an event.
struct Witness {
  std::string host;
  int rank = -1;
  std::string text;
};

// Something that a log or the operating system reported.
struct Event {
  Code code = Code::kNone;
  Role role = Role::kNote;
  Severity severity = Severity::kInfo;
  std::string text;        // The message, without prefixes.
  std::vector<int> ranks;  // The global ranks that reported it, first reporter first.
  std::string host;
  int pid = 0;
  Nanos unix_time = 0;
  std::string file;  // With `line`, its first appearance.
  uint64_t line = 0;
  uint64_t repeats = 1;
  StackRef traceback;  // May be null.

  // It concerns the job of the process with this key. 0 stands for the newest job.
  uint64_t job_of_process = 0;
  // A whole log tells of every attempt of its job. `ncclspy run` reads only one attempt's part.
  bool covers_earlier_attempts = true;

  // Seconds on a calendar without years, from this line or the last stamped one before it; else 0.
  int64_t log_time = 0;
  int exit_status = 0;       // In a launcher's report: the status, or minus the signal.
  bool lacks_ranks = false;  // A limit kept some of its reporters from being told apart.
  std::optional<Circumstances> circumstances;  // Until the analysis has weighed it.
  std::vector<Witness> witnesses;              // From then on, for a cause of failure.
};

// An error that can be a cause, unlike a timeout or an abort.
bool IsError(const Event& event);

// A wait that its rank gave up.
bool IsTimeout(const Event& event);

// How many later steps show that a job with no other failure outlived the message.
uint64_t StepsThatOutlive(const Event& event);

// The earliest exception that the job is not known to have outlived, or null.
const Event* FirstCaughtException(std::span<const Event> events);

// The earliest error that can explain a failure, preferring those that say most. May be null.
const Event* FirstReportedCause(std::span<const Event> events);

// 'rank 3 raised "ValueError: bad batch" (job.log:12)'
std::string Describe(const Event& event);

}  // namespace ncclspy
