#include "tests/collector/report/samples.h"

#include <algorithm>
#include <memory>
#include <numeric>

namespace ncclspy {
namespace {

constexpr uint64_t kLastAgreed = 199006;
enum Site : uint32_t { kStep, kBarrier, kLoader };

std::vector<int> RankRange(int first, int end) {
  std::vector<int> ranks(end - first);
  std::iota(ranks.begin(), ranks.end(), first);
  return ranks;
}

class SampleBuilder {
 public:
  SampleBuilder(int size, const std::string& text) : size_(size), text_(text) {
    stacks_ = {MakeStack("all_reduce", "step", 204), MakeStack("barrier", "save_and_stop", 263),
               MakeStack("get", "next_batch", 88)};
    job_.id = "4711" + text;
    job_.communicators.push_back({.id = "c0" + text, .name = "world" + text, .size = size});
    for (int rank = 0; rank < size; ++rank) AddRank(rank);
    verdict_.summary = "All calls match." + text;
  }

  void Mismatch() {
    for (int rank = 0; rank < size_; ++rank) {
      Issue(rank, rank == 0 ? Collective(1, kBarrier) : Collective(264836, kStep));
    }
    Blame(Kind::kMismatch, Code::kCallMismatch, "Rank 0 diverged first, at collective #199007.");
    verdict_.first_divergence->sides = {
        {{0}, LastCall(0), {}, "first call ever from here" + text_, true},
        {RankRange(1, size_), LastCall(1), {}, "99,500 calls like it before"}};
    diagnosis_.timeline = {
        .columns = {{0}, RankRange(1, size_)},
        .rows = {{kLastAgreed, -2100 * kMillisecond, false, {LastCall(1), LastCall(1)}},
                 {kLastAgreed + 1, 0, true, {LastCall(0), LastCall(1)}},
                 {kLastAgreed + 2, 100 * kMillisecond, false, {{}, LastCall(1)}}}};
  }

  // Both sides are in one line of the user's.
  void MismatchInFramework() {
    Mismatch();
    for (Side& side : verdict_.first_divergence.value().sides) {
      const std::string trainer = "/venv/site-packages/transformers/trainer.py";
      Stack stack = *side.call.value().stack;
      stack.python[4] = {"Trainer.train", trainer, side.diverged ? 9 : 5};
      stack.python[3] = {(side.diverged ? "Trainer.finalize" : "Trainer.run_epoch") + text_,
                         trainer, 1};
      side.call.value().stack = std::make_shared<Stack>(std::move(stack));
    }
  }

  void Missing() {
    for (int rank = 1; rank < size_; ++rank) Issue(rank, Collective(264836, kStep));
    Blame(Kind::kMissing, Code::kRankMissing, "Rank 0 keeps the others waiting.");
    verdict_.first_divergence->sides = {{{0}, {}, LastCall(0), "", true},
                                        {RankRange(1, size_), LastCall(1)}};
    verdict_.waits = {{RankRange(1, size_), {0}, 0, LastCall(1), true}};
    job_.processes[0].inspection = {
        .state = RunState::kSleeping,
        .cpu_cores = 0,
        .io_bytes_per_second = 12e6,
        .stacks = {{stacks_[kLoader], {100}, "MainThread", true},
                   {stacks_[kLoader], {100}, "pin_memory" + text_},
                   {stacks_[kLoader], {201, 202, 203}, "", false, true}}};
  }

  // Each rank waits for the next, and the last for the first.
  void Deadlock() {
    Blame(Kind::kDeadlock, Code::kDeadlock, "The ranks wait for each other in a cycle.");
    verdict_.first_divergence.reset();
    verdict_.culprits.clear();
    for (int rank = 0; rank < size_; ++rank) {
      const int next = (rank + 1) % size_;
      Issue(rank, {.index = 1, .count = 8, .stack = rank % 2U, .peer = next, .op = Op::kRecv});
      verdict_.waits.push_back({{rank}, {next}, 0, LastCall(rank), rank != 1, true});
    }
  }

  // Each rank sends to the next, all in one instant.
  void Pipeline() {
    for (int rank = 0; rank + 1 < size_; ++rank) {
      Issue(rank, {.index = 1, .count = 8, .stack = kStep, .peer = rank + 1, .op = Op::kSend}, 0);
      Issue(rank + 1, {.index = 1, .count = 8, .stack = kStep, .peer = rank, .op = Op::kRecv}, 0);
    }
    for (int rank = 0; rank < size_; ++rank) {
      job_.processes[rank].memberships[0].peers = {{.sends = {.issued = 1}}};
    }
  }

  void Crowded() {
    Missing();
    std::string sentence;
    for (int i = 0; i < 40; ++i) sentence += "many words " + text_;
    verdict_.summary = verdict_.next_step = sentence;
    verdict_.culprits = RankRange(0, size_);
    diagnosis_.findings[0].file = "train.log" + text_;
    diagnosis_.timeline.emplace();
    job_.ranks_are_assigned = true;
    for (int rank = 0; rank < size_; ++rank) {
      verdict_.first_divergence->sides.push_back({{rank}, LastCall(rank), {}, sentence});
      verdict_.waits.push_back({{rank}, {(rank + 1) % size_}, 0, LastCall(rank), false, true});
      verdict_.reasons.push_back("Because of " + sentence);
      diagnosis_.findings.push_back(
          {Code::kStraggler, Severity::kWarning, sentence, {rank}, sentence, 7});
      diagnosis_.gaps.push_back(sentence);
      diagnosis_.suspect_hosts.push_back(job_.processes[rank].host);
      diagnosis_.timeline->columns.push_back({rank});
      job_.processes[rank].calls.Edit().back().count = rank;
    }
    for (uint64_t index = 1; index <= 9; ++index) {
      diagnosis_.timeline->rows.push_back(
          {index, {}, index == 2, std::vector<std::optional<CallView>>(size_, LastCall(1))});
    }
    job_.events.push_back(
        {.code = Code::kNcclError, .text = text_, .ranks = {1}, .traceback = stacks_[0]});
  }

  void StuckRing() {
    while (job_.ranks.size() < 4) AddRank(static_cast<int>(job_.ranks.size()));
    Blame(Kind::kStalled, Code::kLinkStuck, "Data from rank 1 does not reach rank 2.");
    verdict_.culprits.clear();
    verdict_.stuck_links = {{1, 2}};
    verdict_.suspects = {1, 2};
    verdict_.hops = {{0, 1, Hop::kNotTaken},
                     {1, 2, Hop::kStuck},
                     {2, 3, Hop::kWithinHost},
                     {3, 0, Hop::kNothingToSend}};
    diagnosis_.suspect_hosts = {job_.processes[1].host};
    job_.processes[1].memberships[0].transport.emplace() = {
        .sends = {{.rank = 1, .peer = 2, .posted = 8}}};
  }

  // The last rank has been slow since step 512.
  void Slow() {
    for (int rank = 0; rank < size_; ++rank) {
      for (uint64_t first = 16; first < 1024; first += 16) {
        const Nanos duration = (first < 512 ? 100 : 130) * kMillisecond * 16;
        const Nanos work = rank + 1 == size_ ? duration : 100 * kMillisecond * 16;
        job_.processes[rank].timing.Edit().host.windows.push_back({.first = first,
                                                                   .steps = 16,
                                                                   .work = work,
                                                                   .wait = duration - work,
                                                                   .has_waited = true});
      }
    }
    const std::string summary = "The last rank spends 130 ms where the others spend 100." + text_;
    diagnosis_.slowdown = {
        .ranks = {size_ - 1},
        .lost_fraction = 0.23,
        .since_step = 512,
        .stretch = CodeStretch{stacks_[kBarrier], stacks_[kStep], 0.13, 0.1, 118},
        .summary = summary,
        .reasons = {"It got slower at about step 512." + text_}};
    diagnosis_.findings = {{Code::kStraggler, Severity::kWarning, summary, {size_ - 1}}};
  }

  // As from a log that names no call, host or time.
  void Bare() {
    job_ = {.ranks = {{0}, {1}}};
    verdict_ = {
        .kind = Kind::kUnknown, .confidence = Confidence::kUnknown, .summary = "No evidence."};
  }

  DiagnosedJob Finish() {
    diagnosis_.verdict = verdict_;
    return {std::move(job_), std::move(diagnosis_)};
  }

 private:
  StackRef MakeStack(const char* inner, const char* function, int line) const {
    const std::string torch = "/opt/venv/lib/python3.12/site-packages/torch/distributed/";
    const std::string train = "/srv/llm/train.py" + text_;
    return std::make_shared<Stack>(
        Stack{.site = static_cast<uint64_t>(line),
              .python = {{inner, torch + "distributed_c10d.py", 2900 + line},
                         {"wrapper", torch + "c10d_logger.py", 81},
                         {"wrapped", torch + "c10d_logger.py", 95},
                         {function + text_, train, line},
                         {"main", train, 300 + line / 10},
                         {"<module>", train, 400}},
              .native = {{"c10d::allreduce()" + text_, "", 0, "/opt/libtorch_cuda.so", 0x1a2b}}});
  }

  static Call Collective(uint64_t count, Site site, uint64_t index = kLastAgreed + 1) {
    return {.index = index,
            .count = count,
            .stack = site,
            .op = Op::kAllReduce,
            .reduction = Reduction::kSum};
  }

  void AddRank(int rank) {
    Process& process = job_.processes.emplace_back();
    process.host = "node" + std::to_string(rank / 8) + text_;
    process.pid = 100 + rank;
    process.program = "python" + text_;
    process.nccl_version = 22803;
    process.settings = {{"NCCL_DEBUG" + text_, "WARN" + text_}};
    process.stacks = stacks_;
    process.memberships.push_back({.size = size_,
                                   .rank = rank,
                                   .gpu = {.device = rank % 8},
                                   .site_counts = {{kStep, kLastAgreed}}});
    job_.ranks.push_back({rank, rank});
    job_.seats.push_back({{0, rank}});
    job_.communicators[0].members.push_back({rank, rank, 0});
    for (uint64_t index = kLastAgreed - 9; index <= kLastAgreed; ++index) {
      Issue(rank, Collective(index % 2 == 0 ? 3340800 : 264836, kStep, index));
    }
  }

  void Issue(int rank, Call call, Nanos pause = 20 * kMillisecond) {
    Process& process = job_.processes[rank];
    call.entered = process.calls.empty() ? kSecond + rank : process.calls.back().entered + pause;
    call.duration_us = 40;
    call.membership = 0;
    call.dtype = DataType::kFloat32;
    process.calls.Edit().push_back(call);
    if (IsCollective(call.op)) process.memberships[0].collectives.issued = call.index;
  }

  CallView LastCall(int rank) const {
    const Call& call = job_.processes[rank].calls.back();
    return {call, stacks_[call.stack], call.peer};
  }

  void Blame(Kind kind, Code code, const char* summary) {
    verdict_ = {.kind = kind,
                .culprits = {0},
                .confidence = Confidence::kLikely,
                .code = code,
                .summary = summary + text_,
                .reasons = {"All ranks agree up to #199006." + text_},
                .first_divergence = Divergence{.index = kLastAgreed + 1},
                .waited = 42 * kSecond};
    diagnosis_.findings = {{code, Severity::kError, verdict_.summary, {0}}};
  }

  int size_;
  std::string text_;
  std::vector<StackRef> stacks_;
  Job job_;
  Verdict verdict_;
  Diagnosis diagnosis_;
};

}  // namespace

DiagnosedJob MakeSample(const std::string& name, int size, const std::string& text) {
  SampleBuilder builder(size, text);
  if (name == "mismatch") builder.Mismatch();
  if (name == "framework") builder.MismatchInFramework();
  if (name == "missing") builder.Missing();
  if (name == "deadlock") builder.Deadlock();
  if (name == "pipeline") builder.Pipeline();
  if (name == "crowded") builder.Crowded();
  if (name == "stuck") builder.StuckRing();
  if (name == "slow") builder.Slow();
  if (name == "bare") builder.Bare();
  return builder.Finish();
}

}  // namespace ncclspy
