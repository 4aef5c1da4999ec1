#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collector/model/call.h"
#include "collector/model/membership.h"
#include "collector/model/stack.h"

// The lines in which PyTorch describes a process group's collectives.
namespace ncclspy {

// "[PG ID 0 PG GUID 0(default_pg) Rank 1]", or one of its older and newer forms.
struct GroupTag {
  std::string id;  // Empty for a bare "[Rank 1]".
  std::string name;
  int rank = -1;  // Within the group.
};

// "WorkNCCL(SeqNum=5, OpType=ALLREDUCE, NumelIn=1, NumelOut=1, Timeout(ms)=600000)"
struct TimedOutWork {
  Call call;  // Its op is no collective for sends, receives and batches that may hold them.
  uint64_t timeout_ms = 0;
  int group_size = 0;  // Where its sizes tell.
  StackRef stack;      // From the lines after it, if Flight Recorder was on.
};

struct WatchdogLine {
  GroupTag group;
  std::optional<TimedOutWork> work;
  std::optional<uint64_t> failed_index;
  std::optional<uint64_t> enqueued;  // Set together with `completed`.
  uint64_t completed = 0;
  bool timed_out = false;  // This rank's own wait on this group did.
};
WatchdogLine ParseWatchdogLine(std::string_view text);

// "#0 all_reduce from /app/train.py:12", under "Stack trace of the failed collective:".
std::optional<Frame> ParseWorkFrame(std::string_view text);

// Where a second message of ProcessGroupNCCL begins in the text, or npos.
size_t FindGluedWatchdogLine(std::string_view text);

// "Rank 1 is running collective: CollectiveFingerPrint(...)", under TORCH_DISTRIBUTED_DEBUG=DETAIL.
struct Fingerprint {
  int rank = -1;  // Within the group.
  Call call;
};
// The speaker's own comes first.
std::vector<Fingerprint> ParseFingerprints(std::string_view text);

}  // namespace ncclspy
