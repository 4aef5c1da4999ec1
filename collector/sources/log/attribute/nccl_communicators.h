#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "collector/sources/log/attribute/limits.h"
#include "collector/sources/log/attribute/roster.h"
#include "collector/sources/log/attribute/speakers.h"
#include "collector/sources/log/lines/message.h"
#include "collector/sources/log/parsers/nccl_lines.h"

namespace ncclspy {

// The communicators and calls that NCCL's own lines show.
class NcclCommunicators {
 public:
  explicit NcclCommunicators(LogLimits& limits) : limits_(limits) {}

  void AddInit(const NcclInitLine& line, const Speaker& speaker, const LogMessage& message);
  void AddCall(const NcclCallLine& line, const Speaker& speaker, int speaker_number);
  void AddDestroy(uint64_t handle, const Speaker& speaker, const LogPlace& place);
  // Part of a call's line was seen, so a call may have gone uncounted.
  void NoteTornCall() { torn_ = true; }
  // The log holds NCCL's start-up, so it holds the first calls too.
  void NoteStartUp() { saw_start_up_ = true; }

  int LargestSize() const { return largest_size_; }

  // Where the last communicator was destroyed, if all that the logs show were.
  std::optional<LogPlace> AllDestroyedAt() const;

  // The ranks of the processes in a communicator that spans the job.
  std::vector<RankHint> Hints(int world_size) const;

  // A communicator that some rank began to create and that none finished.
  struct Unfinished {
    LogPlace place;
    int size = 0;
    std::vector<int> speakers;
  };
  std::optional<Unfinished> FirstUnfinished() const;

  // Adds the communicators whose calls can be aligned across ranks.
  void Fill(const SpeakerTable& speakers, LogRoster& roster) const;

 private:
  struct LoggedCall {
    uint64_t op_count = 0;
    uint64_t count = 0;
    int peer = -1;
    Op op = Op::kUnknown;
    DataType dtype = DataType::kUnknown;
    Reduction reduction = Reduction::kUnknown;
  };
  // One process's handle on a communicator.
  struct Seat {
    int speaker = 0;
    int host = 0;
    int pid = 0;
    NcclInitLine init;  // Its rank is -1 if only calls were seen.
    std::string id;     // Equal on all members, as far as the lines tell.
    bool id_is_certain = false;
    int64_t children = 0;
    LogPlace place;
    uint64_t calls = 0;
    std::vector<LoggedCall> recent;  // The last ones.
    bool op_counts_advance = true;   // They rose by one with each collective.
    bool starts_at_zero = false;
    bool destroyed = false;
  };
  using Handle = std::tuple<int, int, uint64_t>;  // Host, pid and address.

  Seat* NewSeat(const NcclInitLine& init, const Speaker& speaker, int speaker_number);
  std::map<std::string, std::vector<const Seat*>> SeatsById() const;
  bool AreOneCommunicator(const std::vector<const Seat*>& seats, int world_size) const;

  std::vector<Seat> seats_;
  absl::flat_hash_map<Handle, size_t> seat_of_handle_;
  absl::flat_hash_map<std::tuple<int, int, int, int>, int> seats_of_size_;
  size_t seats_with_calls_ = 0;
  size_t depth_ = 2048;  // How many calls each seat keeps at least.
  int largest_size_ = 0;
  LogPlace last_destroy_;
  bool torn_ = false;
  bool calls_lost_ = false;
  bool saw_start_up_ = false;
  LogLimits& limits_;
};

}  // namespace ncclspy
