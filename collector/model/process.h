#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "collector/model/call_list.h"
#include "collector/model/inspection.h"
#include "collector/model/membership.h"
#include "collector/model/stack.h"
#include "collector/model/time.h"
#include "collector/model/timing.h"
#include "collector/model/training.h"

namespace ncclspy {

enum class Liveness : uint8_t {
  kAlive,
  kExited,  // It called exit, with any status.
  kDead,    // It is gone without having called exit.
  kUnseen,
};
const char* Name(Liveness liveness);

// How much of a process's own output the logs hold.
enum class Output : uint8_t {
  kNone,
  kWhole,
  kMayBeCut,  // A log ends amid the job's timeouts.
  kPartial,   // Lines were folded or dropped, or a file was not read.
};

// A rank number and a world size as a launcher's variables give them.
struct RankClaim {
  int rank = -1;
  int world_size = 0;

  bool operator==(const RankClaim&) const = default;
};

struct Launch {
  std::string job_id;  // The scheduler's job, or the launcher's run id. Empty when there is none.
  std::string master;  // "address:port" of the rendezvous.
  int restart_count = 0;  // The scheduler's requeues plus `agent_restarts`.
  int local_rank = -1;
  RankClaim torch;  // RANK and WORLD_SIZE; also what a log or a dump states.
  RankClaim mpi;
  RankClaim slurm;
  // As this node's torchrun counts them. It leaves out restarts that other nodes brought about.
  int agent_restarts = 0;
  int local_size = 0;  // How many ranks torchrun started on this node; 0 when not known.

  bool operator==(const Launch&) const = default;
};

// Also a Gloo call that a peer's end or a timeout broke, as a remote error.
struct NcclError {
  Nanos time = 0;
  int result = 0;        // An ncclResult_t.
  Op op = Op::kUnknown;  // kUnknown for an asynchronous error.
  uint16_t membership = kNoMembership;
  std::string text;

  bool operator==(const NcclError&) const = default;
};

struct PythonException {
  enum Occasion : uint8_t {
    kCall,  // It was being handled during the calls with `in_handler` that follow it.
    kExit,  // It was being handled when the process was told to exit.
    kUncaught,
  };

  Nanos time = 0;  // When it was first seen.
  Occasion occasion = kCall;
  std::string type;
  std::string message;  // Empty also where messages were not to be recorded.
  StackRef traceback;   // May be null.
};

// A request to end that another process, such as its launcher, recorded as it sent it.
struct SentSignal {
  Nanos time = 0;
  int signal = 0;
  int sender = 0;              // A pid.
  bool after_failure = false;  // The sender had just seen a child of its own fail.
};

// What one source shows of one process or, in a Job, what all of them show. Readers guarantee that
// every index into `stacks` and `memberships` is valid or the "none" value, and that no StackRef is
// null.
struct Process {
  Source source = Source::kSegment;  // The most detailed one.
  std::string path;                  // Where it was read from.

  std::string host;
  std::string node;  // Kubernetes' or Slurm's name for the host, if any.
  std::string pod;
  int pid = 0;  // In its own PID namespace.
  int parent_pid = 0;
  uint64_t pid_namespace = 0;
  uint64_t start_ticks = 0;  // As in /proc/PID/stat. With `clock` and the pid, names the process.
  std::string program;       // Never its arguments, which may hold secrets.
  Launch launch;
  int nccl_version = 0;                                      // As ncclGetVersion gives it.
  SharedList<std::pair<std::string, std::string>> settings;  // NCCL_* variables, by name.

  // Instants are comparable only between processes with the same non-empty `clock`: a boot id.
  std::string clock;
  Nanos unix_offset = 0;       // An instant plus this is the host's idea of Unix time.
  Nanos started = 0;           // Its rendezvous or first call; 0 if it has got to neither.
  Nanos sampled = 0;           // Read before its counters, so they are at least as new.
  Nanos last_alive = 0;        // Its exit or its last heartbeat.
  Nanos last_alive_error = 0;  // How much later than `last_alive` it may have died.
  Nanos longest_pause = 0;     // Between heartbeats, over the last one to two seconds that it ran.
  Nanos gpu_moved = 0;         // When its GPU was last seen to finish an operation; 0 for never.

  Liveness liveness = Liveness::kAlive;
  std::optional<int> exit_status;
  int fatal_signal = 0;  // What ended a dead process; 0 when not known.
  bool out_of_memory =
      false;  // That was SIGKILL, and its cgroup had counted an out-of-memory kill.
  std::optional<SentSignal> signalled;
  // A log shows that it belongs to the job and would hold its timeout message, yet it has none.
  bool silent = false;

  std::vector<Membership> memberships;
  CallList calls;  // The recent ones and those not returned, in order of entry.
  SharedList<StackRef> stacks;
  std::vector<NcclError> errors;
  std::vector<PythonException> exceptions;  // The latest, oldest first.
  std::optional<Inspection> inspection;
  Deferred<Training> training;
  Deferred<Timing> timing;
  std::shared_ptr<const PackedDetail> packed;  // Null unless it comes from a snapshot.

  // What was not recorded or could not be read, each a clause without a subject, such as "the stack
  // table filled up, so some calls have no stack". Equal ones are folded across ranks.
  std::vector<std::string> losses;
  bool memberships_incomplete = false;  // It may belong to communicators that are not listed.

  Output output = Output::kNone;
  bool watchdog_reported = false;  // A log has a line from its watchdog.
  Facets facets;

  bool has(Facet facet) const { return facets.has(facet); }
  const Stack* StackOf(const Call& call) const {
    return call.stack < stacks.size() ? stacks[call.stack].get() : nullptr;
  }
  Backend BackendOf(uint16_t membership) const {
    return membership < memberships.size() ? memberships[membership].backend : Backend::kNccl;
  }
  bool ended() const { return liveness == Liveness::kExited || liveness == Liveness::kDead; }
};

bool Failed(const Process& process);
bool EndedCleanly(const Process& process);
// Whether it was seen to call exit with a status other than 0, which a launcher's word does not
// show.
bool ExitedWithError(const Process& process);

// "OSError: [Errno 28] No space left on device", without the message's later lines.
std::string Describe(const PythonException& exception);

// Whether their instants can be compared.
bool ShareClock(const Process& a, const Process& b);

// The first error, from `since` on, by which NCCL or Gloo told it that a peer had failed or gone;
// or null.
const NcclError* LossOfPeer(const Process& process, Nanos since = 0);

// Sets the source, and with it the facets of the process and of each membership.
void SetSource(Process& process, Source source);

// Equal for all samples of one recorded process, wherever and whenever it is computed. Never 0.
uint64_t KeyOf(const Process& process);

// A recorded variable's value; empty if it was not set.
std::string SettingOf(const Process& process, std::string_view name);

// NCCL_HOSTID, where that is set, and else the host.
const std::string& HostForNccl(const Process& process);

// Whether NCCL_COMM_ID made the process's unique ids, so that every run has the same ones.
bool HasFixedIds(const Process& process);

}  // namespace ncclspy
