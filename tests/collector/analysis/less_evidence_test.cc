// Over generated jobs: taking evidence away may weaken a verdict, and reordering it changes
// nothing.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "collector/analysis/diagnose.h"
#include "collector/model/queries.h"
#include "tests/bench/accuracy/judge.h"
#include "tests/bench/accuracy/random.h"

namespace ncclspy::accuracy {
namespace {

constexpr int kLargestJob = 16;

void ForEachSequence(Process& process, auto visit) {
  for (Membership& membership : process.memberships) {
    visit(membership.collectives);
    for (PeerTraffic& traffic : membership.peers) {
      visit(traffic.sends);
      visit(traffic.receives);
    }
  }
}

// Each removal hits a random part of the processes, and leaves what the reader would leave.
void ForSome(Evidence& evidence, Random& random, auto change) {
  const int share = random.OneOf({20, 50, 100});
  for (Process& process : evidence.processes) {
    if (random.Percent(share)) change(process);
  }
}

void RemoveRanks(Evidence& evidence, Random& random) {
  random.Shuffle(evidence.processes);
  evidence.processes.resize(
      random.Between(1, std::max<int64_t>(1, std::ssize(evidence.processes) - 1)));
}

// As smaller rings do.
void RemoveRecords(Evidence& evidence, Random& random) {
  const int kept = random.OneOf({2, 4, 16});
  ForSome(evidence, random, [&](Process& process) {
    std::map<std::pair<int, bool>, int> remaining;
    const auto ring = [&](const Call& call) -> int& {
      return remaining[{call.membership, IsSendOrRecv(call.op)}];
    };
    for (const Call& call : process.calls) ++ring(call);
    std::erase_if(process.calls.Edit(), [&](const Call& call) { return ring(call)-- > kept; });
    ForEachSequence(process, [&](Sequence& sequence) {
      std::vector<uint64_t>& hashes = sequence.EditHistories().arguments.latest_hashes;
      if (!hashes.empty()) hashes = {hashes.back()};
    });
  });
}

void RemoveHistories(Evidence& evidence, Random& random) {
  const bool keeps_hashes = random.Percent(50);
  ForSome(evidence, random, [&](Process& process) {
    ForEachSequence(process, [&](Sequence& sequence) {
      for (History* history :
           {&sequence.EditHistories().arguments, &sequence.EditHistories().sites}) {
        if (!keeps_hashes) *history = {};
        history->departures.clear();
        history->exact_through = 0;
      }
    });
  });
}

void RemovePeerCounters(Evidence& evidence, Random& random) {
  ForSome(evidence, random, [&](Process& process) {
    for (Membership& membership : process.memberships) {
      for (PeerTraffic& traffic : membership.peers) {
        (random.Percent(50) ? traffic.sends : traffic.receives) = {};
        membership.peers_incomplete = true;
        process.losses = {"the table of peers filled up"};
      }
    }
    for (Call& call : process.calls.Edit()) {
      if (!IsSendOrRecv(call.op)) continue;
      const SequenceKey key = SequenceKeyOf(call).value_or(SequenceKey{});
      if (!IssuedBy(process.memberships[call.membership], key).Includes(1)) call.index = 0;
    }
  });
}

void RemoveStacks(Evidence& evidence, Random& random) {
  ForSome(evidence, random, [&](Process& process) {
    for (StackRef& stack : process.stacks.Edit()) stack = std::make_shared<Stack>();
    process.losses = {"the stack table filled up"};
  });
}

void RemovePolls(Evidence& evidence, Random& random) {
  ForSome(evidence, random, [&](Process& process) {
    for (Membership& membership : process.memberships) {
      membership.polls_began = membership.last_poll = 0;
      membership.has_watchdog = false;
    }
  });
}

// The sources that say what the GPU has finished: its markers, and a look at the live process.
void RemoveGpuSources(Evidence& evidence, Random& random) {
  ForSome(evidence, random, [&](Process& process) {
    process.inspection.reset();
    for (Call& call : process.calls.Edit()) call.progress = Progress::kUnknown;
    ForEachSequence(process, [](Sequence& sequence) { sequence.completed.reset(); });
  });
}

// Leaves of a rank what its Flight Recorder dump would hold if it kept no entry: that it exists.
void RemoveSegments(Evidence& evidence, Random& random) {
  ForSome(evidence, random, [&](Process& process) {
    if (&process == evidence.processes.data() || process.launch.torch.rank < 0) return;
    Process dump{.launch = {.torch = process.launch.torch},
                 .sampled = process.sampled + process.unix_offset};
    for (const Membership& membership : process.memberships) {
      dump.memberships.push_back({.id = "pg:" + membership.id,
                                  .size = membership.size,
                                  .rank = membership.rank,
                                  .collectives = {.issued_is_minimum = true}});
    }
    dump.calls = {{.entered = process.calls.back().entered + process.unix_offset}};
    SetSource(dump, Source::kFlightRecorder);
    process = std::move(dump);
  });
}

struct Removal {
  const char* name;
  void (*apply)(Evidence&, Random&);
};

constexpr Removal kRemovals[] = {{"ranks", RemoveRanks},
                                 {"records", RemoveRecords},
                                 {"histories", RemoveHistories},
                                 {"peer counters", RemovePeerCounters},
                                 {"stacks", RemoveStacks},
                                 {"polls", RemovePolls},
                                 {"GPU sources", RemoveGpuSources},
                                 {"segments", RemoveSegments}};

// NCCLSPY_PROPERTY_JOBS asks for a longer run.
void ForEachSmallJob(auto check) {
  const char* wanted = std::getenv("NCCLSPY_PROPERTY_JOBS");
  const uint64_t jobs = wanted != nullptr ? std::stoull(wanted) : 600;
  for (uint64_t seed = 1; seed <= jobs; ++seed) {
    Trial trial = MakeTrial(seed);
    trial.program.real_segment_size = nullptr;
    if (trial.program.ranks() <= kLargestJob) check(trial);
  }
}

TEST(LessEvidence, NamesNoNewRankAsCertainAndHidesNoFaultWithoutAGap) {
  int weakened = 0;
  ForEachSmallJob([&](const Trial& trial) {
    const Evidence whole = Observe(trial);
    const std::vector<DiagnosedJob> all = DiagnoseJobs(whole);
    if (all.size() != 1) return;
    const Verdict& full = all[0].diagnosis.verdict;
    Random random(trial.seed);
    for (const Removal& removal : kRemovals) {
      Evidence less = whole;
      removal.apply(less, random);
      const Removal& second = kRemovals[random.Between(0, std::ssize(kRemovals) - 2)];
      const bool has_second = removal.apply != RemoveSegments && random.Percent(50);
      if (has_second) second.apply(less, random);
      for (const DiagnosedJob& job : DiagnoseJobs(std::move(less))) {
        const Verdict& verdict = job.diagnosis.verdict;
        SCOPED_TRACE(testing::Message()
                     << "seed " << trial.seed << " without " << removal.name << " and "
                     << (has_second ? second.name : "no more") << ": \"" << full.summary
                     << "\" became \"" << verdict.summary << "\"");
        EXPECT_TRUE(verdict.confidence != Confidence::kCertain ||
                    std::ranges::includes(full.culprits, verdict.culprits));
        EXPECT_TRUE(!IsFault(full.kind) || IsFault(verdict.kind) || !job.diagnosis.gaps.empty());
        weakened += verdict.culprits != full.culprits;
      }
    }
  });
  EXPECT_GT(weakened, 100) << "the removals hardly matter, so this test shows little";
}

TEST(ReorderedEvidence, GivesTheSameDiagnosis) {
  const auto words = [](Evidence evidence) {
    std::vector<std::string> said;
    for (const DiagnosedJob& job : DiagnoseJobs(std::move(evidence))) {
      const Diagnosis& diagnosis = job.diagnosis;
      said.insert(said.end(), {diagnosis.verdict.summary, Name(diagnosis.verdict.confidence)});
      said.insert(said.end(), diagnosis.verdict.reasons.begin(), diagnosis.verdict.reasons.end());
      said.insert(said.end(), diagnosis.gaps.begin(), diagnosis.gaps.end());
      for (const Finding& finding : diagnosis.findings) said.push_back(finding.message);
    }
    return said;
  };
  ForEachSmallJob([&](const Trial& trial) {
    Random random(trial.seed);
    Evidence evidence = Observe(trial);
    // Each host's snapshot brings its log's errors, some with a stamp.
    for (const Process& process : evidence.processes) {
      if (!random.Percent(30)) continue;
      evidence.events.push_back({.code = Code::kPythonException,
                                 .role = Role::kException,
                                 .severity = Severity::kError,
                                 .text = "Error of " + process.host,
                                 .ranks = {std::max(process.launch.torch.rank, 0)},
                                 .file = "job.log",
                                 .line = static_cast<uint64_t>(random.Between(1, 9)),
                                 .job_of_process = KeyOf(process),
                                 .log_time = random.Between(0, 2),
                                 .circumstances = Circumstances{.shape = KeyOf(process)}});
      evidence.gaps.push_back("A gap on " + process.host + ".");
    }
    const std::vector<std::string> expected = words(evidence);
    random.Shuffle(evidence.processes);
    random.Shuffle(evidence.events);
    random.Shuffle(evidence.gaps);
    EXPECT_EQ(words(std::move(evidence)), expected) << "seed " << trial.seed;
  });
}

}  // namespace
}  // namespace ncclspy::accuracy
