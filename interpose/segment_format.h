// The segment: one fixed-size file per process, written by libncclspy.so and read by the collector.
//
//   +--------+---------------+-----------+-----------+-----+
//   | Header | Section table | section 1 | section 2 | ... |   little-endian, sections page-aligned
//   +--------+---------------+-----------+-----------+-----+
//
// Only the recorded process writes, but for the GPU in GpuProgress and other processes in
// Signalled and Reaped. Readers write nothing and take no lock. The writer may be killed at any
// instruction, so the file is valid at every instant. It gets its final name, ending in
// kFileSuffix, only once Header and Process are complete.
//
// Most sections are arrays of slots that begin with a `version`: 0 was never used, odd is being
// filled or was given up, and even holds a record. Slots are reused and their order means nothing,
// so scan them with ReadSlot. A section fills from its start, and after 32 KiB of zeroes the rest
// is unused too. Fields marked "live" change under an unchanged version. Each such change is
// atomic, and a field lies before the fields that it vouches for, so the ascending copy that
// ReadSlot makes is consistent.
//
// To read a running process, note the time and then copy in this order, which is that of
// SectionKind: Process, Communicators, Sequences, Departures, Checkpoints, then the rest, but
// those from StoreWaits on right before Stacks, and the frame lists right after. Whatever a record
// refers to was written before it and is copied after it, with one exception: drop records whose
// communicator or sequence is not in the copy, as it is newer or was recycled. Calls may be ahead
// of their Sequence. Communicators read first may be recycled during the copy; only ended ones ever
// are, and Process::losses, read again, tells.
//
// Times are CLOCK_MONOTONIC nanoseconds, and 0 means never. Text in a char array ends with a NUL.
// Within a format version, records only grow at the end (step by Section::record_size), and unknown
// sections, ops, flags and losses are to be ignored.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace ncclspy::segment {

inline constexpr char kMagic[8] = {'N', 'C', 'C', 'L', 'S', 'P', 'Y', 'S'};
inline constexpr uint32_t kFormatVersion = 2;
inline constexpr char kFileSuffix[] = ".segment";
inline constexpr char kHeartbeatThreadName[] = "ncclspy";

// The writer's folder is NCCLSPY_DIR, else the first of these, followed by the uid, that has room.
inline constexpr const char* kDefaultFolderPrefixes[] = {"/dev/shm/ncclspy-", "/tmp/ncclspy-"};

// For statfs's f_type: the name of a file system on which a store into a mapped file can fail or
// wait although the file's space was reserved, or else null. They copy on write, or are remote.
constexpr const char* UnsafeFileSystem(uint32_t type) {
  switch (type) {
    case 0x9123683e:
      return "btrfs";
    case 0x2fc12fc1:
      return "ZFS";
    case 0xca451a4e:
      return "bcachefs";
    case 0x6969:
      return "NFS";
    case 0xfe534d42:
    case 0xff534d42:
      return "SMB";
    case 0x00c36400:
      return "CephFS";
    case 0x0bd00bd0:
      return "Lustre";
    case 0x47504653:
      return "GPFS";
    case 0x19830326:
      return "BeeGFS";
    case 0x65735546:
      return "FUSE";
    default:
      return nullptr;
  }
}

enum class SectionKind : uint32_t {
  kProcess = 1,     // One Process.
  kCommunicators,   // Slots of Communicator.
  kSequences,       // Slots of Sequence.
  kDepartures,      // Slots of Departure.
  kCheckpoints,     // Slots of Checkpoint.
  kCalls,           // Slots of Call.
  kThreads,         // Slots of Thread.
  kGpuProgress,     // Slots of GpuProgress.
  kSiteCounts,      // Slots of SiteCount.
  kErrors,          // Slots of Error.
  kStacks,          // Slots of Stack. A stack's id is its position; 0 is "no stack".
  kPythonFrames,    // PythonFrames by position, written once; 0 is "none".
  kNativeFrames,    // NativeFrames, likewise.
  kModules,         // Modules, likewise.
  kStrings,         // NUL-terminated UTF-8 by byte offset, written once; offset 0 is "".
  kEnvironment,     // "NAME=value\0" for each allow-listed variable, then a NUL. It only grows,
                    // and a later value replaces an earlier one.
  kPythonLists,     // Frame lists (see Stack) by byte offset, written once. Not in format 1.
  kNativeLists,     // Likewise.
  kStoreWaits,      // Slots of StoreWait. This and those after it may be absent.
  kExceptions,      // Slots of Exception.
  kBackwardPasses,  // Slots of BackwardPass.
  kModuleTurns,     // Slots of ModuleTurn.
  kTransports,      // Slots of Transport. This and the next are empty without NCCLSPY_TRANSPORT.
  kLinks,           // Slots of Link.
  kSteps,           // Slots of StepTimes: the latest steps.
  kStepWindows,     // Slots of StepTimes: all steps, in windows.
  kSiteTimes,       // Slots of SiteTimes: the host's.
  kGpuSiteTimes,    // Likewise the GPU's. Empty without NCCLSPY_GPU_PROGRESS or NCCLSPY_TRANSPORT.
};
inline constexpr uint32_t kSectionCount = 28;

struct Section {
  SectionKind kind;
  uint32_t record_size;  // 1 for text.
  uint64_t offset;       // From the start of the file.
  uint64_t capacity;     // In records.
};

// Followed at once by `section_count` Sections. Written once.
struct Header {
  char magic[8];
  uint32_t format_version;
  uint32_t section_count;
  uint64_t file_size;
  char writer_version[24];
};

// ---- The process

enum class Ending : uint32_t {
  kNone,   // Running, or ended in a way that cannot be seen, such as by a signal.
  kExit,   // It called exit or _exit, or returned from main. Exit handlers may still be running.
  kAbort,  // It called abort, as an uncaught C++ exception does.
};

enum class PythonSupport : uint32_t { kNoPython, kSupported, kUnknownVersion, kFreeThreaded };
enum class GpuTracking : uint32_t { kOff, kOn, kFailed };  // After kFailed, ignore GpuProgress.

// Whether the preload is NCCL's profiler. Only kOn has Links that can be trusted.
enum class Profiling : uint32_t {
  kOff,
  kOn,             // NCCLSPY_TRANSPORT is set. A Transport shows that NCCL took the offer.
  kOtherProfiler,  // It gave way to a profiler that it cannot run beside.
  kMaskChanged,    // Something else, such as RAS, turned events off for a time.
};

// What could not be recorded. Indexes Process::losses, which count occurrences.
enum Loss : uint32_t {
  kCommunicatorsDropped,   // The table was full of live ones: the process has unlisted memberships.
  kCommunicatorsRecycled,  // An ended one's records made way for a new one.
  kCallsOnUnknownHandle,   // Calls on a communicator that is not listed. They were not counted.
  kSequencesDropped,       // Calls that took no index. See kPeersIncomplete, kCountsUnreliable.
  kCallRecordsDropped,     // Calls that were counted, but for which there was no slot.
  kStacksDropped,          // Calls without a stack. The site history still tells them apart.
  kSiteCountsDropped,      // Calls that no SiteCount includes.
  kThreadsDropped,         // Threads without a Thread slot. Their calls are still recorded.
  kStreamsDropped,         // Calls with stream 0 because there were too many streams.
  kGraphsDropped,          // Captured calls that launches will not count.
  kErrorsDropped,          // Errors between the earliest and the latest ones.
  kGroupsOverflowed,       // Calls accepted before their GroupEnd, as the group was too long.
  kNativeStacksDropped,    // Python stacks that were kept without their native frames.
  kTorchUnknown,           // Calls into a Gloo or a store whose interface is not known.
  kGlooTurnedOff,          // Gloo groups that were made under NCCLSPY_TORCH=0.
  kGlooWorksDropped,       // Gloo calls of which it is not known when they finished.
  kStoreWaitsDropped,      // Waits of threads without a StoreWait slot.
  kStoresDropped,          // Gloo groups on an unlisted store. Their keys may differ from peers'.
  kLinksDropped,           // Operations without a Link, and communicators without a Transport.
  kTimingEventsDropped,    // Times that the heartbeat thread fell behind. Each cost a step's times.
  kThreadsUntimed,         // Threads whose calls and waits no StepTimes includes.
  kSiteTimesDropped,       // Launches that no SiteTimes includes.
  kLossCount,
};

// As `longest_beat_interval`: the heartbeat thread could not start.
inline constexpr uint64_t kNoHeartbeat = uint64_t{1} << 60;

// The first signal by which another process with the preload asked this one to end, noted just
// before it was sent. One that was survived for kLongestGrace gives way to the next.
struct Signalled {
  uint64_t time;
  int32_t signal;
  int32_t sender;          // Its pid.
  uint64_t after_failure;  // 1 if the sender had just seen a child of its own fail.
};
inline constexpr uint64_t kLongestGrace = 300'000'000'000;

// What a parent with the preload found when it waited for this process, if a signal had ended it.
struct Reaped {
  uint64_t time;
  int32_t signal;
  uint32_t out_of_memory;  // 1 if that was SIGKILL, and Process::oom_counter had risen.
};

// The first of PyTorch's stores that the process used to meet its peers.
struct Rendezvous {
  uint64_t reached;  // Vouches for the rest.
  int32_t rank;      // With `size`, as given to init_process_group. -1 and 0 when not known.
  int32_t size;
  char address[112];  // "host:port", or a file's path.
};

// The process is dead when its POSIX record lock on the file (F_GETLK) is free *and* the heartbeat
// has stopped. A stopped or starved process keeps the lock; one that closes the file keeps beating.
struct Process {
  // Live, from the heartbeat thread, about every 10 ms.
  uint64_t heartbeat;
  uint64_t longest_beat_interval;  // Over the last one to two seconds before `heartbeat`.
  // Live, from whichever thread ends the process.
  Ending ending;
  int32_t exit_status;  // For kExit, as a parent sees it: 0 to 255.
  uint64_t ended;
  // Live.
  uint64_t losses[24];
  uint64_t first_communicator_key;  // Only in format 1.
  PythonSupport python;
  GpuTracking gpu_tracking;
  // Written once.
  uint64_t started;        // Its first recorded call.
  int64_t unix_offset;     // A time plus this is Unix time in nanoseconds.
  uint64_t start_ticks;    // Field 22 of /proc/PID/stat.
  uint64_t pid_namespace;  // The inode of /proc/PID/ns/pid.
  uint64_t launch_key;     // A hash of the launcher's job variables; 0 when it set none.
  int32_t pid;
  int32_t parent_pid;
  uint32_t uid;
  int32_t nccl_version;  // Of the first library called; 0 when not known, or that was PyTorch.
  char boot_id[40];
  char host[72];
  char program[256];  // The executable's path, never its arguments.
  char python_version[16];
  // Live. When a stream marker last moved, or a watchdog's event finished; 0 for never. Records of
  // 680 bytes end before it.
  uint64_t gpu_moved;
  uint64_t unused;  // Records of 688 bytes end before it.
  // Written once, and used with `launch_key` to keep a job's segments together. Format 1
  // lacks them.
  uint32_t has_launch_rank;
  int32_t launch_rank;
  // Records of 704 bytes end here.
  Signalled signalled;
  Reaped reaped;
  Rendezvous rendezvous;
  // Written once: the file in which its cgroup counts out-of-memory kills, and the count then.
  uint64_t oom_kills;
  char oom_counter[320];
  // Live. Records of 1200 bytes end before these.
  uint64_t links_checked;  // When the heartbeat thread last began to update each Link::moved.
  Profiling profiling;
  uint32_t sees_gpu_waits;  // 1 once a hook has seen the host synchronise with its GPU.
};

// ---- Calls

enum class Op : uint8_t {
  kNone,
  // Collectives: indexed per communicator. Bcast, *Config and *WithBias count as the plain call.
  kAllReduce,
  kBroadcast,
  kReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kGather,
  kScatter,
  kAllToAllV,  // RCCL only. Counts differ between ranks, so `count` is 0 although it is indexed.
  // Indexed per communicator, peer and direction.
  kSend,
  kRecv,
  // One-sided: no index.
  kPutSignal,
  kSignal,
  kWaitSignal,  // `count` is the number of descriptors, and `peer` that of the first.
  // Management. Only a split has an index: its ordinal among its parent's splits.
  kInit,    // On the new communicator; `count` is its size.
  kSplit,   // On the parent; `peer` is the colour, -1 for NCCL_SPLIT_NOCOLOR.
  kShrink,  // On the parent; `count` is the number of ranks excluded.
  kGrow,    // On the parent, or for a newcomer on the new communicator; `count` is the new size.
  kRevoke,
  kFinalize,
  kDestroy,
  kAbort,
  kWindowRegister,  // `count` is in bytes, and may rightly differ between ranks.
  kWindowDeregister,
  kSuspend,
  kResume,
  kDevCommCreate,
  kDevCommDestroy,
  // Only in Thread::call and Error::op.
  kGroupEnd,
  kGraphLaunch,
  // Gloo's further collectives.
  kBarrier,
  kOtherCollective,
};

constexpr bool IsCollective(Op op) {
  return (op >= Op::kAllReduce && op <= Op::kAllToAllV) || op == Op::kBarrier ||
         op == Op::kOtherCollective;
}
constexpr bool IsSendOrRecv(Op op) { return op == Op::kSend || op == Op::kRecv; }
constexpr bool MovesData(Op op) { return IsCollective(op) || IsSendOrRecv(op); }

enum class CallState : uint8_t {
  kInCall,     // It has not returned. Its index is provisional.
  kInGroup,    // It returned, but its outermost GroupEnd has not. Its index is provisional.
  kAccepted,   // NCCL took it: ncclSuccess, or ncclInProgress on a non-blocking communicator.
  kFailed,     // It or its GroupEnd returned `result`. Its index was given back.
  kDiscarded,  // Its group was simulated, or an exception left the call. Its index was given back.
};

enum CallFlags : uint8_t {
  kCaptured = 1,    // Recorded into a CUDA graph, not run. It has no index.
  kFromGraph = 2,   // One call of a graph launch. `stack` is the launch's, not the capture's.
  kZeroCount = 4,   // A collective that NCCL drops. It has no index.
  kGpuTracked = 8,  // GpuProgress covers it.
  kInHandler = 16,  // Its thread was handling a Python exception: see Exception.
  // Gloo's calls have one of these, and `returned` is when the last two were set. A send or a
  // receive has none until its work is waited for, since only that shows its end.
  kUnfinished = 32,
  kFinished = 64,
  kBroken = 128,  // A peer hung up, or it timed out. It keeps its index.
};

inline constexpr uint8_t kNotApplicable = 255;  // For `dtype` and `reduction`.
inline constexpr uint8_t kCustomReduction = 5;
inline constexpr uint64_t kCountNotKnown = UINT64_MAX;

// The Calls section holds each communicator's latest calls, in blocks that no other can evict while
// it lives. Sends and receives do not evict collectives. Sort by `entered` for the process's order.
struct Call {
  uint32_t version;
  CallState state;  // Live.
  uint8_t result;   // Live. An ncclResult_t.
  uint8_t flags;    // Live.
  Op op;
  uint64_t index;  // Live. From 1; 0 when it takes none.
  uint64_t count;
  uint64_t entered;       // Strictly increasing within a communicator, and within a thread.
  uint64_t returned;      // Live. For a grouped call, when its GroupEnd did.
  uint32_t communicator;  // Communicator::id; 0 only in Thread::call, for an unlisted one.
  int32_t peer;           // The root or the partner; -1 when there is none.
  uint32_t group;         // Shared by the calls of one outermost group of this thread; else 0.
  uint16_t stack;
  // For a call whose stack has no Python frames, the process's latest stack that had some.
  uint16_t earlier_python_stack;
  uint16_t thread;    // Thread::id.
  uint16_t stream;    // Numbered within the process, from 1; 0 for none.
  uint16_t graph;     // Live. For kCaptured and kFromGraph: the capture's number, which wraps.
  uint8_t dtype;      // An ncclDataType_t.
  uint8_t reduction;  // An ncclRedOp_t, or kCustomReduction.
};

struct Thread {
  uint32_t version;
  uint16_t id;  // From 1; wraps.
  uint16_t reserved;
  int32_t tid;
  uint32_t reserved2;
  char name[48];
  // A slot of its own (use ReadSlot on it): the thread's latest call, which it is still inside
  // while the state is kInCall. Calls has it too, with the same `thread` and `entered`, unless it
  // was dropped or is a kGroupEnd or kGraphLaunch. Those repeat the fields of their last call.
  Call call;
};

// A thread's latest wait on one of PyTorch's stores, other than those within a Gloo call. A wait
// that timed out goes on if the same line then waits for the same key.
struct StoreWait {
  uint32_t version;
  CallState state;   // Live: kInCall, then kAccepted or kFailed.
  uint8_t connects;  // 1 if it is connecting to the store, and `key` is the address.
  uint16_t stack;
  uint64_t entered;
  uint64_t returned;  // Live.
  char key[232];      // The first, if it waits for several.
};

// ---- Communicators

enum class Origin : uint8_t { kInit, kInitAll, kSplit, kShrink, kGrow };

enum class CommState : uint8_t {
  kCreating,
  kReady,
  kFailed,      // Its creation failed.
  kDestroying,  // Finalize, Destroy or Abort was entered. The Call says which.
  kDestroyed,
  kAborted,
};

enum CommFlags : uint8_t {
  kNonBlocking = 1,       // A call on it returned ncclInProgress, or its config asked for that.
  kRevoked = 2,           // ncclCommRevoke succeeded.
  kPeersIncomplete = 4,   // Some peers and directions got no Sequence. The listed ones are exact.
  kCountsUnreliable = 8,  // Some of its calls went uncounted, so its indices prove nothing.
  kWatched = 16,          // A thread that issues no calls polls it and looks at its work.
  kPolledByCaller = 32,   // A thread that issues calls has polled it.
  kGloo = 64,             // It is one of PyTorch's Gloo groups. Other jobs may have its key too.
  kAnySource = 128,       // It has received from any source, which no Sequence counts.
};

struct Communicator {
  uint32_t version;
  CommState state;  // Live.
  uint8_t flags;    // Live.
  Origin origin;
  uint8_t async_error;  // Live. The last failure that ncclCommGetAsyncError reported, or 0.
  uint32_t id;          // From 1, never reused within the process.
  uint32_t parent_id;   // 0 for none.
  // Equal on all members and known on entry: DeriveKey(base_key, origin, ordinal, detail), where
  //   origin            base_key       ordinal (from 1)              detail
  //   kInit             hash of id     of this id, rank and detail   size under NCCL_COMM_ID, or 0
  //   kInitAll          process's own  of InitAll calls              0
  //   kSplit            parent's key   of the parent's splits        colour
  //   kShrink           parent's key   of this exclusion list on it  hash of the exclusions
  //   kGrow, member     parent's key   of the parent's grows         0
  //   kGrow, newcomer   hash of id     of this id and rank           0
  //   kInit, kGloo      store, prefix  of this prefix                0
  uint64_t key;
  uint64_t base_key;
  uint64_t ordinal;
  uint64_t detail;
  // On a member of a grow that knew the unique id: the key that the newcomers have. Both keys then
  // name one communicator, and DeriveKey gives its descendants' keys on the other side.
  uint64_t newcomer_key;
  int32_t size;  // Live: a split learns its size and rank when it is ready. 0 until known.
  int32_t rank;  // Live. -1 until known.
  uint64_t created;
  uint64_t ready;   // Live.
  uint64_t ended;   // Live. When it failed, or its teardown began.
  uint64_t splits;  // Live. Entered, less those that failed.
  // Live. The latest unbroken run of ncclCommGetAsyncError calls that show unfinished work: those
  // that come in quick succession (PyTorch's first NCCL backend polls only while it has some), and
  // those whose thread has just found a CUDA event not ready (its second polls once a second, idle
  // or not). Polls of a run are at most kPollPause apart.
  uint64_t last_poll;
  uint64_t polls_began;
  // Live. Its captured calls in graphs for which no instantiation was seen. While this is not 0,
  // launches may go uncounted.
  uint32_t unseen_graphs;
  int32_t device;  // Live, and vouches for the next two. -1 until known.
  uint8_t gpu_uuid[16];
  char pci_address[16];
  int32_t nccl_version;  // Of the library that made it.
  uint16_t stack;        // Where it was created.
  uint16_t reserved;
  char name[96];  // The config's commName, or the end of a Gloo group's prefix in the store.
};
inline constexpr uint64_t kPollPause = 2'500'000'000;

// ---- History

enum class Direction : uint8_t { kCollective, kSend, kRecv };

// A sequence has two histories. Arguments are op, count, dtype, reduction and root; sites are
// Stack::site. This indexes the pairs below.
enum Aspect : uint32_t { kArguments, kSites, kAspectCount };

// Chained hashes of calls 1 to `index`, comparable between ranks, and between a pair's sends and
// receives. AllGather, Broadcast, Send and Recv are hashed by bytes rather than count and dtype.
struct Prefix {
  uint64_t hash[kAspectCount];
  uint64_t index;
};

// A member's collectives, or its sends to or receives from one peer. Made by the first such call.
struct Sequence {
  uint32_t version;
  uint32_t id;  // From 1, never reused.
  uint32_t communicator;
  int32_t peer;  // -1 for collectives.
  Direction direction;
  uint8_t reserved[7];
  // All live.
  uint64_t accepted;  // Calls that NCCL took. Departures and Checkpoints cover them.
  uint64_t issued;    // At least `accepted`: it includes provisional indices.
  uint64_t last_entered;
  // The first call that the departures do not describe, as the budget ran out; 0 while they
  // describe all. So exact_through is `inexact_from ? inexact_from - 1 : accepted`, at most
  // `accepted`.
  uint64_t inexact_from[kAspectCount];
  uint64_t block_size;  // See Checkpoint.
  // latest[accepted % 2] covers every accepted call if its index equals `accepted`. If not, the
  // writer has moved on during the copy.
  Prefix latest[2];
};

// For each aspect whose `distance` is not 0: the call at call.index was this one, and every later
// call up to that aspect's next departure equals the call `distance` before it. 1 <= distance <=
// call.index. Ignore departures beyond Sequence::accepted.
struct Departure {
  uint32_t version;
  uint32_t sequence;
  // Live: replaced when another distance explains the same calls and the next one too.
  uint32_t distance[kAspectCount];
  Call call;  // Its `version` is not used.
};

// A sequence has one at each multiple of its block size, a power of two that doubles when its
// budget is full. Ignore those off the multiples or beyond `accepted`. If one is missing, the size
// has doubled since the Sequence was copied: double it until none is.
struct Checkpoint {
  uint32_t version;
  uint32_t sequence;
  Prefix prefix;
};

// ---- The GPU

// One per communicator and stream. Values are Call::entered, so for a call with kGpuTracked:
//   entered <= finished   done
//   entered >  marked     not known: no end marker is on the stream yet (it is at least queued)
//   entered <= started    started: the stream reached it
//   otherwise             queued
// An abort ends hung kernels, so from then on the values stay as they were when it was entered.
struct GpuProgress {
  uint32_t version;
  uint32_t communicator;
  uint16_t stream;
  uint16_t frozen;  // 1 after an abort.
  uint16_t reserved[2];
  uint64_t marked;    // Live, from the host.
  uint64_t finished;  // Live, from the GPU.
  uint64_t started;   // Live, from the GPU.
  uint64_t reserved2[3];
};

// ---- The network

inline constexpr int kOldestProfiledNccl = 22700;

// A communicator as NCCL's profiler interface shows it.
struct Transport {
  uint32_t version;
  uint32_t id;    // From 1, never reused.
  uint64_t hash;  // NCCL's own, which its log calls commId.
  int32_t size;
  int32_t rank;
  int32_t nodes;
  // Not 0 if no hook saw it being made, as with static linking. This Communicator::id then has the
  // calls that the profiler interface showed. Otherwise see MayBeSame.
  uint32_t unhooked_communicator;
  uint64_t created;
  uint64_t ended;       // Live. When it was aborted or freed. Its Links stay as they were then.
  uint32_t incomplete;  // Live. 1 if some of its operations have no Link.
  uint32_t reserved;
};

// How an operation uses the connections. Each pattern is counted on its own.
enum class Pattern : uint8_t {
  kNone,
  kRing,
  kTree,
  kOtherAlgorithm,
  kSends,     // For both ends of a link, and for a kernel's sends.
  kReceives,  // Only for a kernel's receives.
};

enum class LinkRole : uint8_t { kSend, kReceive, kKernel, kLaunch };

// Cumulative counts of the steps on one end of a network connection, or of a channel's kernels.
//
//   counts   kSend                     kReceive             kKernel    kLaunch
//   0        slot offered to the GPU   receive posted       started    operations launched
//   1        filled by the GPU         arrived
//   2        taken by the network      handed to the GPU
//   3        completed                 released by the GPU  finished
//
// The counts have not changed from `moved` to Process::links_checked if CheckSum equals `checked`.
// Otherwise they have just changed.
struct Link {
  uint32_t version;
  uint32_t transport;  // Transport::id.
  int32_t rank;        // Whose end it is. Under PXN, another rank's than the Transport's.
  int32_t peer;        // -1 for kKernel and kLaunch.
  uint8_t channel;
  LinkRole role;
  Pattern pattern;
  uint8_t ended;  // Live. 1 from Transport::ended on.
  // All live.
  uint32_t checked;  // Vouches for `moved`.
  uint64_t moved;
  uint64_t counts[4];
  // For an end, the steps of the operations before the latest to become active. For a kernel, the
  // highest operation to start. One kLaunch, with kSends, numbers transfers, and another
  // collectives.
  uint64_t operation;
  // For a kSend, how long the network has held steps of it, by a sample at each heartbeat. Records
  // of 72 bytes end before it.
  uint64_t in_flight;
};

// ---- Sites, stacks and errors

// Calls entered on one communicator from one stack, whatever became of them. Stacks that differ
// only in native frames share a Stack::site.
struct SiteCount {
  uint32_t version;
  uint32_t communicator;
  uint16_t stack;
  uint16_t reserved[3];
  uint64_t calls;  // Live.
  uint64_t first_entered;
};

enum StackFlags : uint16_t { kPythonTruncated = 1, kNativeTruncated = 2 };  // Outer frames are cut.

struct Stack {
  uint32_t version;
  uint16_t flags;
  // On one of autograd's threads: the stack that called backward(), whose Python frames continue
  // this one's outwards. Else 0.
  uint16_t backward;
  // Equal across ranks and hosts: a hash of the Python frames (base name, function and line) where
  // there are any, else of the native ones (build id and offset). It covers those of `backward`.
  uint64_t site;
  // Offsets of frame lists, or 0 for none. A list holds the positions of a stack's frames,
  // innermost first, in unsigned LEB128, and ends with a 0. So a frame is stored once, however many
  // stacks hold it and wherever in them. In format 1 these are the innermost frames' positions.
  uint32_t python;
  uint32_t native;  // It begins with NCCL's caller.
};

struct PythonFrame {
  uint32_t caller;  // Only in format 1: the next frame outwards, at a lower position, or 0.
  int32_t line;
  uint32_t function;  // Into the strings. The qualified name from Python 3.11.
  uint32_t file;      // Into the strings.
};

struct NativeFrame {
  uint32_t caller;  // Likewise.
  uint32_t module;  // 0 for generated code, whose offset is 0.
  // The return address less the module's load bias: an ELF virtual address. Look up `offset - 1`.
  uint64_t offset;
};

struct Module {
  uint32_t path;  // Into the strings.
  uint32_t build_id_size;
  uint8_t build_id[32];
};

// An error that NCCL returned, or as ncclRemoteError a Gloo call that broke. The earliest and the
// latest ones are kept.
struct Error {
  uint32_t version;
  uint32_t communicator;  // Or 0.
  uint64_t time;
  int32_t result;
  uint16_t stack;
  Op op;  // kNone for one that ncclCommGetAsyncError reported.
  uint8_t reserved;
  char text[488];  // From ncclGetLastError.
};

// One of the latest Python exceptions. That of a call with kInHandler is the last one before it.
struct Exception {
  enum Occasion : uint8_t {
    kCall,      // A call was made while it was being handled. Not repeated while it stays the same.
    kExit,      // The process was told to exit while it was being handled.
    kUncaught,  // It reached sys.excepthook.
  };
  uint32_t version;
  uint16_t stack;  // Its traceback.
  Occasion occasion;
  uint8_t reserved;
  uint64_t time;
  char type[96];
  char message[400];  // Ends with "..." if it was cut.
};

// ---- PyTorch's training loop

// One of the latest calls of backward() or autograd.grad(), other than those within another.
struct BackwardPass {
  uint32_t version;
  uint32_t number;        // From 1.
  uint32_t steps_before;  // How many earlier passes an optimizer step followed.
  uint32_t reserved;
  uint64_t began;
  uint64_t stepped;  // Live. When an optimizer step followed it, before any other pass; or 0.
};

// One of the latest times that FSDP2 was about to gather a module or to reduce its gradients.
struct ModuleTurn {
  uint32_t version;
  uint32_t name;  // Into the strings.
  uint64_t began;
  uint16_t thread;  // Thread::id.
  uint16_t reserved[3];
};
inline constexpr char kRootModuleName[] = "<root>";
inline constexpr size_t kLongestModuleName = 255;

// ---- Timing
//
// A launch is a lone call, a group or a graph. It has the work before it and the wait after it. A
// host waits while it is blocked in CUDA, NCCL or Gloo, and a GPU while it runs one of NCCL's
// kernels. All other time is work. Only the heartbeat thread writes these records.

enum class TimedBy : uint8_t { kHost, kGpu };

// What a step is, from the last resort to the best. A turn is one of the busiest call site.
enum class CountedBy : uint8_t { kTurns, kBackwardPasses, kOptimizerSteps };

// The totals of `steps` steps. A window holds those whose numbers agree but for their lowest bits.
// While windows are being widened, a reader may find some missing or overlapping.
struct StepTimes {
  uint32_t version;
  TimedBy timed_by;
  CountedBy counted_by;
  uint8_t has_waited;  // 1 if the host synchronised with its GPU, or waited in Gloo.
  uint8_t reserved;
  uint64_t first;  // Its number, from 1.
  uint64_t steps;
  uint64_t work;
  uint64_t wait;
  uint64_t longest_work;  // Before any one launch of a step.
  // Work that the host held up: it hardly had to wait when it next synchronised, or the GPU began
  // the launch as soon as it was made.
  uint64_t host_bound_work;
  uint64_t elements;  // The counts of the launches' first calls.
};

struct Totals {
  uint64_t launches;
  uint64_t work;
  uint64_t wait;
};

enum SiteTimesFlags : uint8_t {
  kBeginsStep = 1,         // Or a backward pass.
  kFollowsCollective = 2,  // The launch before was a collective on the same communicator.
};

inline constexpr uint32_t kRecentWindows = 4;
inline constexpr uint32_t kStepsPerWindow = 4;

// The launches from one stack that came right after a launch from another.
struct SiteTimes {
  uint32_t version;
  uint32_t communicator;
  uint16_t stack;
  uint16_t previous_stack;
  uint8_t flags;
  Op op;
  uint16_t reserved;
  uint64_t count;  // Live. Of the latest.
  Totals run;      // Live.
  // The number of each of `recent`, or 0. The highest of any record is that of the open window.
  uint32_t windows[kRecentWindows];
  Totals recent[kRecentWindows];  // Live.
};

static_assert(sizeof(StepTimes) == 64 && sizeof(SiteTimes) == 160);
static_assert(sizeof(BackwardPass) == 32 && sizeof(ModuleTurn) == 24);
static_assert(sizeof(Transport) == 56 && sizeof(Link) == 80);
static_assert(sizeof(StoreWait) == 256 && sizeof(Exception) == 512);
static_assert(sizeof(Header) == 48 && sizeof(Section) == 24 && sizeof(Process) == 1216);
static_assert(sizeof(Call) == 64 && sizeof(Thread) == 128 && sizeof(Communicator) == 256);
static_assert(sizeof(Sequence) == 120 && sizeof(Departure) == 80 && sizeof(Checkpoint) == 32);
static_assert(sizeof(GpuProgress) == 64 && sizeof(SiteCount) == 32 && sizeof(Error) == 512);
static_assert(sizeof(Stack) == 24 && sizeof(PythonFrame) == 16 && sizeof(NativeFrame) == 16);
static_assert(sizeof(Module) == 40 && kLossCount <= sizeof(Process::losses) / sizeof(uint64_t));
static_assert(static_cast<uint32_t>(SectionKind::kGpuSiteTimes) == kSectionCount);

// ---- What the writer and its readers must compute alike

// Folds a value into a hash. For either argument fixed, it is a bijection of the other.
constexpr uint64_t Mix(uint64_t hash, uint64_t value) {
  const uint64_t product = (hash ^ value) * 0x9e3779b97f4a7c15 + 0x632be59bd9b4e019;
  return product ^ (product >> 29);
}

// The hash that Mix turned into `mixed` with this value.
constexpr uint64_t Unmix(uint64_t mixed, uint64_t value) {
  const uint64_t product = mixed ^ (mixed >> 29) ^ (mixed >> 58);
  return ((product - 0x632be59bd9b4e019) * 0xf1de83e19937733d) ^ value;
}
static_assert(Unmix(Mix(0x123456789abcdef0, 7), 7) == 0x123456789abcdef0);

inline uint64_t HashArguments(const Call& call) {
  return Mix(Mix(0, call.count), uint64_t{static_cast<uint32_t>(call.peer)} << 32 |
                                     static_cast<uint32_t>(call.op) << 16 | call.dtype << 8 |
                                     call.reduction);
}

// What must be equal on both sides for NCCL to work, which for these ops is only the bytes.
inline uint64_t HashForMatching(const Call& call, uint64_t arguments_hash) {
  static constexpr uint8_t kElementSizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  const bool between_peers = IsSendOrRecv(call.op);
  if (!between_peers && call.op != Op::kAllGather && call.op != Op::kBroadcast) [[likely]] {
    return arguments_hash;
  }
  const uint64_t bytes =
      call.count * (call.dtype < sizeof(kElementSizes) ? kElementSizes[call.dtype] : 1);
  if (between_peers) return Mix(0, bytes);
  return HashArguments({.op = call.op, .count = bytes, .peer = call.peer});
}

// A shrink's `detail` is the sum of this over the ranks that it excludes, whatever their order.
constexpr uint64_t HashExcluded(int rank) { return Mix(Mix(0, rank), 0); }

constexpr uint64_t DeriveKey(uint64_t base_key, Origin origin, uint64_t ordinal, uint64_t detail) {
  return Mix(Mix(Mix(Mix(0, base_key), static_cast<uint64_t>(origin)), ordinal), detail);
}

// Links are checked four times a second. A longer interval is a suspension of the process.
inline constexpr uint64_t kLongestLinkCheck = 1'000'000'000;

// Never 0, which a Link starts with.
constexpr uint32_t CheckSum(const Link& link) {
  return static_cast<uint32_t>(link.counts[0] + link.counts[1] + link.counts[2] + link.counts[3])
             << 1 |
         1;
}

// NCCL tells its profiler of a communicator while it makes it, and gives no handle to know it by.
constexpr bool MayBeSame(const Communicator& communicator, const Transport& transport) {
  return (communicator.flags & kGloo) == 0 && communicator.size == transport.size &&
         communicator.rank == transport.rank && communicator.created <= transport.created &&
         (communicator.ready != 0
              ? transport.created <= communicator.ready
              : communicator.ended == 0 || transport.created <= communicator.ended);
}

// Copies a record out of a mapped segment, word by word in ascending order.
template <typename Record>
Record ReadRecord(const Record& record) {
  static_assert(sizeof(Record) % 8 == 0);
  using Word [[gnu::may_alias]] = uint64_t;
  uint64_t words[sizeof(Record) / 8];
  for (size_t i = 0; i < sizeof(Record) / 8; ++i) {
    words[i] = __atomic_load_n(reinterpret_cast<const Word*>(&record) + i, __ATOMIC_ACQUIRE);
  }
  Record copy;
  std::memcpy(&copy, words, sizeof(copy));
  return copy;
}

// Copies a slot's record. False if it holds none, or was reused meanwhile. A reader that copies
// with read() instead reads a section twice and keeps the slots whose version stayed the same.
template <typename Record>
bool ReadSlot(const Record& slot, Record* copy) {
  const uint32_t version = __atomic_load_n(&slot.version, __ATOMIC_ACQUIRE);
  if (version == 0 || version % 2 != 0) return false;
  *copy = ReadRecord(slot);
  return __atomic_load_n(&slot.version, __ATOMIC_ACQUIRE) == version;
}

}  // namespace ncclspy::segment
