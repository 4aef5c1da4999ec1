#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "collector/analysis/diagnose.h"
#include "collector/analysis/join/jobs.h"

namespace ncclspy {

using Ranks = std::vector<int>;

inline void ExpectVerdict(const Verdict& verdict, Kind kind, const Ranks& culprits) {
  EXPECT_STREQ(Name(verdict.kind), Name(kind)) << verdict.summary;
  EXPECT_EQ(verdict.culprits, culprits) << verdict.summary;
}

inline auto HasGap(const std::string& words) {
  return ::testing::Field(&Diagnosis::gaps, ::testing::Contains(::testing::HasSubstr(words)));
}

// Writes the evidence of a small job, call by call, as the segment reader would give it.
class JobScript {
 public:
  explicit JobScript(int ranks, int ranks_per_host = 8) {
    for (int rank = 0; rank < ranks; ++rank) {
      Process& process = evidence.processes.emplace_back();
      process.host = process.clock = "host" + std::to_string(rank / ranks_per_host);
      process.pid = 100 + rank;
      process.started = now;
      process.launch = {
          .master = "host0:29500", .local_rank = rank % ranks_per_host, .torch = {rank, ranks}};
      everyone.push_back(rank);
    }
    Group("world", everyone);
  }

  void Group(const std::string& id, const Ranks& members, Backend backend = Backend::kNccl) {
    for (size_t i = 0; i < members.size(); ++i) {
      at(members[i])
          .memberships.push_back({.id = id,
                                  .size = static_cast<int>(members.size()),
                                  .rank = static_cast<int>(i),
                                  .backend = backend});
    }
  }

  // Each of the ranks issues an all-reduce from `line` of train.py.
  void AllReduce(const Ranks& ranks, int line, uint64_t count = 1,
                 const std::string& group = "world") {
    Collective(Op::kAllReduce, ranks, line, count, group);
  }

  void Collective(Op op, const Ranks& ranks, int line, uint64_t count,
                  const std::string& group = "world") {
    now += 10 * kMillisecond;
    for (const int rank : ranks) {
      Process& process = at(rank);
      uint16_t m = 0;
      while (process.memberships[m].id != group) ++m;
      Sequence& sequence = process.memberships[m].collectives;
      const Call call{.index = ++sequence.issued,
                      .count = count,
                      .entered = now,
                      .stack = StackAt(process, line),
                      .membership = m,
                      .op = op,
                      .dtype = DataType::kFloat32,
                      .reduction = op == Op::kAllReduce ? Reduction::kSum : Call{}.reduction,
                      .thread = 1,
                      .stream = 1};
      Record(process, sequence, call);
      auto& counts = process.memberships[m].site_counts.Edit();
      auto site = std::ranges::find(counts, call.stack, &SiteCount::stack);
      ++(site != counts.end() ? *site : counts.emplace_back(SiteCount{.stack = call.stack})).calls;
    }
  }

  // The same on a Gloo group, where the call finishes once every member has issued it.
  void GlooAllReduce(const Ranks& ranks, int line, const std::string& group = "gloo") {
    AllReduce(ranks, line, 1, group);
    const auto is_on_group = [&](const Process& process, const Call& call) {
      return process.memberships[call.membership].id == group;
    };
    uint64_t issued_by_all = UINT64_MAX;
    for (const Process& process : evidence.processes) {
      for (const Membership& m : process.memberships) {
        if (m.id == group) issued_by_all = std::min(issued_by_all, m.collectives.issued);
      }
    }
    for (Process& process : evidence.processes) {
      for (Call& call : process.calls.Edit()) {
        if (!is_on_group(process, call)) continue;
        call.stream = 0;
        call.progress = call.index <= issued_by_all ? Progress::kDone : Progress::kStarted;
      }
    }
  }

  void WaitOnStore(const Ranks& ranks, const std::string& key, Op op = Op::kStoreWait) {
    for (const int rank : ranks) {
      Process& process = at(rank);
      process.calls.Edit().push_back(
          {.entered = now,
           .stack = StackAt(process, 5),
           .membership = static_cast<uint16_t>(process.memberships.size()),
           .op = op,
           .outcome = Outcome::kInCall});
      process.memberships.push_back(
          {.id = std::string(kStoreId), .name = key, .backend = Backend::kStore});
    }
  }

  void Raise(const Ranks& ranks, const std::string& type,
             PythonException::Occasion occasion = PythonException::kUncaught) {
    for (const int rank : ranks) {
      const uint32_t traceback = StackAt(at(rank), 77);
      at(rank).exceptions.push_back({now, occasion, type, "oops", at(rank).stacks[traceback]});
    }
  }

  // They raise, and all-reduce in the handler.
  void AllReduceInHandler(const Ranks& ranks, const std::string& type, int line) {
    Raise(ranks, type, PythonException::kCall);
    AllReduce(ranks, line);
    for (const int rank : ranks) at(rank).calls.Edit().back().in_handler = true;
  }

  // A look finds their main threads in `function` of `file`, called from `line` of train.py.
  void SeenIn(const Ranks& ranks, const std::string& file, const std::string& function, int line) {
    const Stack stack = {
        .python = {{function, "/lib/python3.12/" + file, 1}, {"main", "train.py", line}}};
    for (const int rank : ranks) {
      at(rank).inspection = {
          .stacks = {{.stack = std::make_shared<Stack>(stack), .is_main_thread = true}}};
    }
  }

  // One end of a transfer on the world.
  void Transfer(int rank, Op op, int peer, int line, uint64_t count) {
    auto& peers = at(rank).memberships[0].peers;
    auto found = std::ranges::lower_bound(peers, peer, {}, &PeerTraffic::peer);
    PeerTraffic& traffic =
        found != peers.end() && found->peer == peer ? *found : *peers.emplace(found, peer);
    Sequence& sequence = op == Op::kSend ? traffic.sends : traffic.receives;
    Call call{.index = ++sequence.issued, .count = count, .stack = StackAt(at(rank), line)};
    call.membership = 0;
    call.op = op;
    call.dtype = DataType::kFloat32;
    call.peer = peer;
    call.entered = now;
    Record(at(rank), sequence, call);
  }

  void Train(int steps) {
    for (int step = 0; step < steps; ++step) {
      AllReduce(everyone, 10, 1000);
      AllReduce(everyone, 20);
    }
  }

  void Wait(double seconds) { now += FromSeconds(seconds); }

  // Their launcher sends SIGTERM, of which they die.
  void Stop(const Ranks& ranks, bool after_failure) {
    for (const int rank : ranks) at(rank).signalled = {now, SIGTERM, 99, after_failure};
    Kill(ranks, SIGTERM);
  }

  // Each has a parent of its own, which does that as it exits.
  void StopByOwnParents(const Ranks& ranks) {
    for (const int rank : ranks) {
      at(rank).parent_pid = 50 + rank;
      at(rank).signalled = {now, SIGTERM, at(rank).parent_pid};
    }
    Kill(ranks, SIGTERM);
  }

  // `signal` is 0 where no parent recorded it.
  void Kill(const Ranks& ranks, int signal = 0) {
    for (const int rank : ranks) {
      at(rank).fatal_signal = signal;
      at(rank).liveness = Liveness::kDead;
      at(rank).last_alive = now;
    }
  }

  Evidence Sample() const {
    Evidence sample = evidence;
    for (Process& process : sample.processes) {
      process.sampled = now;
      if (!process.ended()) process.last_alive = now;
    }
    return sample;
  }

  static Diagnosis DiagnosisOf(Evidence sample) {
    return Diagnose(JoinJobs(std::move(sample)).at(0), {});
  }
  Verdict Judge() const { return DiagnosisOf(Sample()).verdict; }

  Process& at(int rank) { return evidence.processes[rank]; }

  Evidence evidence;
  Ranks everyone;
  Nanos now = 100 * kSecond;
  std::map<int, Stack> stacks_of_lines;  // For those that are more than one frame of train.py.

 private:
  static void Record(Process& process, Sequence& sequence, const Call& call) {
    process.calls.Edit().push_back(call);
    for (History* history :
         {&sequence.EditHistories().arguments, &sequence.EditHistories().sites}) {
      history->departures.push_back({call});
      history->exact_through = call.index;
    }
  }

  uint32_t StackAt(Process& process, int line) {
    const Stack stack = stacks_of_lines.contains(line)
                            ? stacks_of_lines[line]
                            : Stack{static_cast<uint64_t>(line), {{"main", "train.py", line}}};
    for (uint32_t i = 0; i < process.stacks.size(); ++i) {
      if (process.stacks[i]->site == stack.site) return i;
    }
    process.stacks.Edit().push_back(std::make_shared<Stack>(stack));
    return process.stacks.size() - 1;
  }
};

}  // namespace ncclspy
