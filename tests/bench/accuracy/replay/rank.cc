// Makes the calls of one generated rank, so that the real preload records them.
#include <array>
#include <cstdio>
#include <utility>
#include <vector>

#include "tests/bench/accuracy/program.h"
#include "tests/bench/accuracy/replay/commands.h"

struct UniqueId {
  char bytes[128];
};

extern "C" {
void StayInNextCall();
int ncclCommInitRank(void**, int, UniqueId, int);
int ncclAllReduce(void*, void*, size_t, int, int, void*, void*);
int ncclReduceScatter(void*, void*, size_t, int, int, void*, void*);
int ncclBroadcast(void*, void*, size_t, int, int, void*, void*);
int ncclAllGather(void*, void*, size_t, int, void*, void*);
int ncclAlltoAll(void*, void*, size_t, int, void*, void*);
int ncclSend(void*, size_t, int, int, void*, void*);
int ncclRecv(void*, size_t, int, int, void*, void*);
int ncclGroupStart();
int ncclGroupEnd();
}

namespace ncclspy::accuracy {
namespace {

// Each instance is a call site of its own.
template <size_t kSite>
void Issue(const Call& call, void* comm) {
  const int dtype = static_cast<int>(call.dtype);
  const int reduction = static_cast<int>(call.reduction);
  if (call.op == Op::kAllReduce)
    ncclAllReduce(nullptr, nullptr, call.count, dtype, reduction, comm, nullptr);
  if (call.op == Op::kReduceScatter)
    ncclReduceScatter(nullptr, nullptr, call.count, dtype, reduction, comm, nullptr);
  if (call.op == Op::kBroadcast)
    ncclBroadcast(nullptr, nullptr, call.count, dtype, call.peer, comm, nullptr);
  if (call.op == Op::kAllGather) ncclAllGather(nullptr, nullptr, call.count, dtype, comm, nullptr);
  if (call.op == Op::kAllToAll) ncclAlltoAll(nullptr, nullptr, call.count, dtype, comm, nullptr);
  if (call.op == Op::kSend) ncclSend(nullptr, call.count, dtype, call.peer, comm, nullptr);
  if (call.op == Op::kRecv) ncclRecv(nullptr, call.count, dtype, call.peer, comm, nullptr);
}

constexpr auto kIssueFrom = []<size_t... kSites>(std::index_sequence<kSites...>) {
  return std::array{Issue<kSites>...};
}(std::make_index_sequence<std::size(kSiteNames)>());

}  // namespace
}  // namespace ncclspy::accuracy

int main() {
  using namespace ncclspy;
  std::vector<void*> comms;
  for (accuracy::ReplayCommand command; std::fread(&command, sizeof command, 1, stdin) == 1;) {
    const Call& call = command.call;
    if (call.op == Op::kInit) {
      const UniqueId id = {{static_cast<char>(comms.size())}};
      ncclCommInitRank(&comms.emplace_back(), static_cast<int>(call.count), id, call.peer);
      continue;
    }
    if (command.opens_group) ncclGroupStart();
    if (call.outcome == Outcome::kInCall && call.group == 0) StayInNextCall();
    accuracy::kIssueFrom.at(call.stack)(call, comms.at(call.membership));
    if (call.outcome == Outcome::kInCall && command.ends_group) StayInNextCall();
    if (command.ends_group) ncclGroupEnd();
  }
  return 0;
}
