#include "tests/bench/accuracy/real_segment.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <stdexcept>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "collector/base/files.h"
#include "collector/base/subprocess.h"
#include "collector/model/queries.h"
#include "collector/sources/segment/reader.h"
#include "tests/bench/accuracy/replay/commands.h"

namespace ncclspy::accuracy {
namespace {

std::string CommandsFor(const Process& modelled) {
  std::vector<ReplayCommand> commands;
  commands.reserve(modelled.memberships.size() + modelled.calls.size());
  for (const Membership& membership : modelled.memberships) {
    commands.push_back({{.count = static_cast<uint64_t>(std::max(membership.size, 1)),
                         .peer = std::max(membership.rank, 0),
                         .op = Op::kInit}});
  }
  for (const Call& call : modelled.calls) {
    if (!MovesData(call.op)) continue;
    const bool continues = call.group != 0 && commands.back().call.group == call.group;
    if (continues) commands.back().ends_group = false;
    commands.push_back({call, call.group != 0 && !continues, call.group != 0});
  }
  return {reinterpret_cast<const char*>(commands.data()), commands.size() * sizeof(ReplayCommand)};
}

Process Record(const Process& modelled, const char* segment_size) {
  std::string folder = std::filesystem::temp_directory_path() / "ncclspy-accuracy-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("cannot make " + folder);
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(folder); };
  const auto ran = RunProgram({"env", absl::StrCat("LD_PRELOAD=", PRELOAD), "NCCLSPY_DIR=" + folder,
                               absl::StrCat("NCCLSPY_SEGMENT_SIZE=", segment_size), REPLAY_RANK},
                              {.input = CommandsFor(modelled), .timeout = 60 * kSecond});
  if (!ran.ok() || !ran->succeeded()) throw std::runtime_error("replay_rank failed");
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    // Reading a copy does not wait to see whether the writer still beats.
    auto read = SegmentReader().ReadCopy(ReadFileStart(file.path(), file.file_size()).value_or(""),
                                         SegmentDetail::kCalls);
    if (read.ok()) return *std::move(read);
  }
  throw std::runtime_error("replay_rank left no segment");
}

auto PositionOf(const Call& call) {
  const SequenceKey key = SequenceKeyOf(call).value_or(SequenceKey{});
  return std::tuple(call.membership, key.kind, key.peer, call.index);
}

}  // namespace

Process ThroughRealSegment(Process modelled, const char* segment_size) {
  Process real = Record(modelled, segment_size);
  std::map<decltype(PositionOf({})), Call> originals;
  std::vector<Call> calls;
  for (Call call : modelled.calls) {
    if (MovesData(call.op)) {
      originals[PositionOf(call)] = call;
      continue;
    }
    if (call.stack != kNoStack) call.stack += real.stacks.size();
    calls.push_back(call);
  }
  const auto set_times = [&](Call& call) {
    const Call& original = originals.at(PositionOf(call));
    call.entered = original.entered;
    call.duration_us = original.duration_us;
    call.progress = original.progress;
    call.stream = original.stream;
    call.from_graph = original.from_graph;
  };
  for (const Call& call : real.calls) {
    if (MovesData(call.op)) set_times(calls.emplace_back(call));
  }
  std::ranges::sort(calls, {}, &Call::entered);
  const auto set_times_of_history = [&](Sequence& sequence) {
    for (History* history :
         {&sequence.EditHistories().arguments, &sequence.EditHistories().sites}) {
      for (Departure& departure : history->departures) set_times(departure.call);
    }
  };
  for (size_t m = 0; m < modelled.memberships.size(); ++m) {
    Membership& membership = modelled.memberships[m];
    Membership& recorded = real.memberships.at(m);
    membership.collectives = std::move(recorded.collectives);
    membership.peers = std::move(recorded.peers);
    membership.site_counts = std::move(recorded.site_counts);
    set_times_of_history(membership.collectives);
    for (PeerTraffic& traffic : membership.peers) {
      set_times_of_history(traffic.sends);
      set_times_of_history(traffic.receives);
    }
  }
  modelled.calls = std::move(calls);
  std::vector<StackRef>& stacks = modelled.stacks.Edit();
  stacks.insert(stacks.begin(), real.stacks.begin(), real.stacks.end());
  modelled.losses = std::move(real.losses);
  return modelled;
}

}  // namespace ncclspy::accuracy
