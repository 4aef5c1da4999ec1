#include "tests/bench/accuracy/faults.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "absl/strings/str_cat.h"
#include "collector/model/names.h"

namespace ncclspy::accuracy {
namespace {

bool IsLaunch(const Step& step) { return step.action == Action::kLaunch; }
bool IsCollectives(const Step& step) {
  return IsLaunch(step) && IsCollective(step.operations.front().op);
}
// A graph replays the same calls every time, so none of them can be left out or changed.
bool IsEagerCollectives(const Step& step) { return IsCollectives(step) && !step.in_graph; }
bool IsTransfers(const Step& step) { return IsLaunch(step) && !IsCollectives(step); }

class Injector {
 public:
  Injector(Fault fault, Program& program, Random& random)
      : program_(program),
        random_(random),
        rank_(random.Between(0, program.ranks() - 1)),
        script_(program.scripts[rank_]),
        original_(script_),
        truth_{.fault = fault, .culprits = {rank_}, .rank = rank_} {}

  std::optional<Truth> Run() && {
    if (!Apply()) return std::nullopt;
    truth_.step = at_;
    const Step& step = original_[at_];
    truth_.group = step.group;
    absl::StrAppend(&truth_.description, " (rank ", rank_, ", iteration ", step.iteration);
    if (IsLaunch(step)) {
      absl::StrAppend(&truth_.description, ", at ", kSiteNames[static_cast<int>(step.site)], " on ",
                      program_.groups[step.group].name);
    }
    truth_.description += ")";
    return std::move(truth_);
  }

 private:
  bool Apply() {
    switch (truth_.fault) {
      case Fault::kStuck:
        return Stop({.action = Action::kHang}, Kind::kMissing, "the host hangs");
      case Fault::kTwoStuck:
        return StopTwo();
      case Fault::kKilled:
        return Expect({Kind::kCrashed}, "SIGKILL");
      case Fault::kException:
        return Stop({.action = Action::kExit, .exit_status = 1}, Kind::kCrashed, "exit status 1");
      case Fault::kEarlyExit:
        return ExitEarly();
      case Fault::kArgumentHangs:
      case Fault::kArgumentCompletes:
        return ChangeArgument();
      case Fault::kSkippedCall:
        return PickLaunch(IsEagerCollectives) && Skip();
      case Fault::kExtraCall:
        return PickLaunch(IsEagerCollectives) && InsertCall(random_.Percent(30));
      case Fault::kSilentShift:
        return Shift();
      case Fault::kMissedEvaluation:
        return MissEvaluation();
      case Fault::kOppositeOrder:
        return SwapOrder();
      case Fault::kWrongTransfer:
      case Fault::kMissingTransfer:
        return PickLaunch(IsTransfers) && SpoilTransfer();
      case Fault::kStaleAllToAll:
      case Fault::kSkippedAllToAll:
        return SpoilAllToAll();
      case Fault::kStuckStream:
        return StopStream();
      case Fault::kTransportStall:
        return StallTransport();
      default:
        return NeverJoin();
    }
  }

  bool Expect(std::vector<Kind> kinds, const char* description) {
    truth_.kinds = std::move(kinds);
    truth_.description = description;
    return true;
  }

  // A rank with a call too few or too many may differ from its peers, lag them, or wait for them
  // elsewhere, depending on what follows.
  bool ExpectOutOfStep(const char* description) {
    return Expect({Kind::kMismatch, Kind::kMissing, Kind::kDeadlock}, description);
  }

  // Moves to a random step that `fits`.
  bool Pick(auto fits) {
    std::vector<int> candidates;
    for (at_ = 0; at_ < std::ssize(script_); ++at_) {
      if (fits(script_[at_])) candidates.push_back(at_);
    }
    if (candidates.empty()) return false;
    at_ = random_.OneOf(candidates);
    return true;
  }
  bool PickLaunch(auto fits) {
    return Pick([&](const Step& step) { return step.phase != Phase::kShutdown && fits(step); });
  }

  size_t GroupSize(const Step& step) const { return program_.groups[step.group].ranks.size(); }

  // Whether two earlier iterations made this call, so that one side of a pair is the usual one.
  bool IsHabit(const Step& step, bool with_arguments) const {
    std::set<int> iterations;
    for (const Step& earlier : original_) {
      if (earlier.iteration >= step.iteration) break;
      if (!IsLaunch(earlier) || earlier.site != step.site) continue;
      // Sizes that come from the data may repeat by chance, which is no habit.
      if (with_arguments && (!SameArguments(earlier, step) || step.site == Site::kDispatch ||
                             step.site == Site::kCombine))
        continue;
      iterations.insert(earlier.iteration);
    }
    return iterations.size() >= 2;
  }
  static bool SameArguments(const Step& a, const Step& b) { return a.operations == b.operations; }

  // Three members outvote one. Between two, only habit tells who is right.
  void DoubtUnlessSettled(const Step& step, bool with_arguments) {
    const bool outvoted = IsCollectives(step) && GroupSize(step) > 2;
    if (!outvoted && !IsHabit(step, with_arguments)) truth_.doubt = Doubt::kNoPrecedent;
  }

  void LocateDivergence() {
    using Calls = std::vector<std::pair<Site, Operation>>;
    const auto append = [&](Calls& calls, const Step& step) {
      if (!IsCollectives(step) || step.group != original_[at_].group) return;
      for (const Operation& operation : step.operations) calls.emplace_back(step.site, operation);
    };
    Calls before, after;
    for (int i = 0; i < std::ssize(original_); ++i) {
      if (i == at_) truth_.first_index = before.size() + 1;
      append(before, original_[i]);
    }
    for (const Step& step : script_) append(after, step);
    truth_.last_index = std::ranges::mismatch(before, after).in1 - before.begin() + 1;
    while (truth_.first_index > 1 &&
           before[truth_.first_index - 2] == before[truth_.first_index - 1]) {
      --truth_.first_index;
    }
  }

  bool Stop(Step how, Kind kind, const char* description) {
    PickLaunch(IsLaunch);
    script_.insert(script_.begin() + at_, std::move(how));
    return Expect({kind}, description);
  }

  // Both stop before the same call on the world, so that neither is waiting for the other.
  bool StopTwo() {
    const auto on_world = [](const Step& step) { return IsCollectives(step) && step.group == 0; };
    if (program_.ranks() < 4 || !PickLaunch(on_world)) return false;
    auto earlier = std::count_if(script_.begin(), script_.begin() + at_, on_world);
    const int other = (rank_ + random_.Between(1, program_.ranks() - 1)) % program_.ranks();
    std::vector<Step>& other_script = program_.scripts[other];
    const auto same_call = std::ranges::find_if(
        other_script, [&](const Step& step) { return on_world(step) && earlier-- == 0; });
    // A broadcast lets its root move on, and the calls between may need one of the two.
    if (same_call->operations.front().op == Op::kBroadcast) return false;
    other_script.insert(same_call, {.action = Action::kHang});
    script_.insert(script_.begin() + at_, {.action = Action::kHang});
    truth_.culprits = {std::min(rank_, other), std::max(rank_, other)};
    return Expect({Kind::kMissing}, "two hosts hang");
  }

  // It runs out of data and shuts down.
  bool ExitEarly() {
    if (!Pick([&](const Step& step) {
          return step.phase == Phase::kTraining && step.iteration > 1 &&
                 step.iteration != script_[at_ - 1].iteration;
        })) {
      return false;
    }
    const auto shutdown = std::ranges::find(script_, Phase::kShutdown, &Step::phase);
    script_.erase(script_.begin() + at_, shutdown + 1);  // The barrier goes, and its sync stays.
    return Expect({Kind::kMissing}, "it shuts down cleanly too soon");
  }

  bool ChangeArgument() {
    PickLaunch(IsEagerCollectives);
    DoubtUnlessSettled(script_[at_], true);
    std::vector<Operation>& operations = script_[at_].operations;
    Operation& operation = operations[random_.Between(0, std::ssize(operations) - 1)];
    const int what = random_.Between(0, 4);
    if (what == 0) {
      operation.dtype = operation.dtype == DataType::kInt64 ? DataType::kInt32 : DataType::kFloat64;
    } else if (what == 1) {
      operation.op = operation.op == Op::kAllGather ? Op::kReduceScatter : Op::kAllGather;
      operation.peer = -1;
    } else if (what == 2 && HasReduction(operation.op)) {
      operation.reduction = Reduction::kMax;
    } else if (what == 2 && HasRoot(operation.op)) {
      operation.peer = rank_ == 0 ? 1 : rank_;
    } else {
      operation.count += random_.Between(1, 4000);
    }
    program_.mismatches_complete = truth_.fault == Fault::kArgumentCompletes;
    LocateDivergence();
    truth_.first_index = truth_.last_index;
    return Expect({Kind::kMismatch}, "one argument differs");
  }

  // The next launch takes over its wait for overlapping work.
  bool Skip() {
    DoubtUnlessSettled(script_[at_], false);
    const auto next = std::find_if(script_.begin() + at_ + 1, script_.end(), IsLaunch);
    next->joins |= script_[at_].joins;
    script_.erase(script_.begin() + at_);
    LocateDivergence();
    return ExpectOutOfStep("a collective is skipped");
  }

  // Either the same call twice, as a retry makes it, or a barrier from an error handler.
  bool InsertCall(bool repeated) {
    DoubtUnlessSettled(script_[at_], false);
    Step extra = script_[at_];
    if (!repeated) {
      extra.site = Site::kOnError;
      if (truth_.fault != Fault::kSilentShift) extra.operations = {{}};
    }
    script_.insert(script_.begin() + at_, std::move(extra));
    LocateDivergence();
    return ExpectOutOfStep(repeated ? "a collective is repeated" : "an extra collective");
  }

  // The call's neighbour on its communicator has the same arguments, so NCCL pairs them happily.
  bool Shift() {
    const bool found = PickLaunch([&](const Step& step) {
      if (!IsCollectives(step)) return false;
      const auto next = std::find_if(script_.begin() + at_ + 1, script_.end(), [&](const Step& s) {
        return IsCollectives(s) && s.group == step.group;
      });
      return next != script_.end() && SameArguments(*next, step) && next->site != step.site;
    });
    return found && (random_.Percent(60) ? Skip() : InsertCall(false));
  }

  bool MissEvaluation() {
    if (!Pick([&](const Step& step) {
          return step.site == Site::kEvaluate && script_[at_ - 1].site != Site::kEvaluate;
        })) {
      return false;
    }
    DoubtUnlessSettled(script_[at_], false);
    std::erase_if(script_, [&](const Step& step) {
      return step.phase == Phase::kEvaluation && step.iteration == original_[at_].iteration;
    });
    LocateDivergence();
    return ExpectOutOfStep("an evaluation is missed");
  }

  // Only communicators that share another rank can deadlock over their order.
  bool SwapOrder() {
    const auto share_a_peer = [&](const Step& a, const Step& b) {
      return std::ranges::any_of(program_.groups[a.group].ranks, [&](int rank) {
        return rank != rank_ && std::ranges::count(program_.groups[b.group].ranks, rank) != 0;
      });
    };
    if (!PickLaunch([&](const Step& step) {
          if (!IsCollectives(step)) return false;
          const Step& next = script_[at_ + 1];
          return IsCollectives(next) && next.group != step.group && share_a_peer(step, next);
        })) {
      return false;
    }
    Step& first = script_[at_];
    Step& second = script_[at_ + 1];
    // Only ranks that are in both communicators have a say in their order.
    const bool outvoted = std::min(GroupSize(first), GroupSize(second)) > 2;
    if (!outvoted && !(IsHabit(first, false) && IsHabit(second, false))) {
      truth_.doubt = Doubt::kNoPrecedent;
    }
    std::swap(first, second);
    return Expect({Kind::kDeadlock}, "two communicators are used in the opposite order");
  }

  bool SpoilTransfer() {
    std::vector<Operation>& transfers = script_[at_].operations;
    const auto transfer = transfers.begin() + random_.Between(0, std::ssize(transfers) - 1);
    if (transfer->peer == rank_) return false;
    if (truth_.fault == Fault::kMissingTransfer) {
      DoubtUnlessSettled(script_[at_], false);
      transfers.erase(transfer);
      if (transfers.empty()) script_.erase(script_.begin() + at_);
      return ExpectOutOfStep("a send or a receive is left out");
    }
    std::vector<int> strangers = program_.groups[script_[at_].group].ranks;
    std::erase(strangers, rank_);
    std::erase(strangers, transfer->peer);
    if (!strangers.empty() && random_.Percent(30)) {
      DoubtUnlessSettled(script_[at_], false);
      transfer->peer = random_.OneOf(strangers);
      return ExpectOutOfStep("a send or a receive names the wrong peer");
    }
    DoubtUnlessSettled(script_[at_], true);
    transfer->count += random_.Between(1, 4000);
    return Expect({Kind::kMismatch}, "a send or a receive has the wrong size");
  }

  // It reuses the sizes of the previous all-to-all, or leaves this one out.
  bool SpoilAllToAll() {
    if (!PickLaunch(
            [](const Step& step) { return step.site == Site::kDispatch && step.iteration > 1; }))
      return false;
    Step& step = script_[at_];
    if (truth_.fault == Fault::kSkippedAllToAll) {
      DoubtUnlessSettled(step, false);
      if (GroupSize(step) > 2) truth_.doubt = Doubt::kNone;
      script_.erase(script_.begin() + at_);
      return ExpectOutOfStep("an all-to-all is skipped");
    }
    const Step& stale = *std::ranges::find(original_ | std::views::take(at_) | std::views::reverse,
                                           step.site, &Step::site);
    std::set<int> wronged;
    for (size_t i = 0; i < step.operations.size(); ++i) {
      if (step.operations[i] != stale.operations[i] && step.operations[i].peer != rank_)
        wronged.insert(step.operations[i].peer);
    }
    if (wronged.empty()) return false;
    if (wronged.size() == 1) truth_.doubt = Doubt::kNoPrecedent;
    step.operations = stale.operations;
    return Expect({Kind::kMismatch}, "an all-to-all has stale sizes");
  }

  bool StopStream() {
    PickLaunch(IsLaunch);
    script_[at_].never_starts = true;
    if (!program_.gpu_progress) truth_.doubt = Doubt::kGpuUnseen;
    return Expect({Kind::kStalled, Kind::kMissing}, "a kernel never ends");
  }

  // Every member starts the collective. It never ends on this rank, or on any.
  bool StallTransport() {
    PickLaunch([](const Step& step) {
      return IsCollectives(step) && step.operations.front().op != Op::kBroadcast;
    });
    const auto on_group = [group = script_[at_].group](const Step& step) {
      return IsCollectives(step) && step.group == group;
    };
    const auto earlier = std::count_if(script_.begin(), script_.begin() + at_, on_group);
    const bool everywhere = random_.Percent(60);
    for (const int rank : program_.groups[script_[at_].group].ranks) {
      auto to_pass = earlier;
      std::ranges::find_if(program_.scripts[rank], [&](const Step& step) {
        return on_group(step) && to_pass-- == 0;
      })->never_ends = everywhere || rank == rank_;
    }
    truth_.culprits.clear();
    if (!program_.gpu_progress && (!program_.polls || script_[at_].in_graph))
      truth_.doubt = Doubt::kGpuUnseen;
    return Expect({Kind::kStalled}, everywhere ? "a collective ends nowhere"
                                               : "a collective ends on all ranks but one");
  }

  bool NeverJoin() {
    Pick([](const Step& step) { return step.action == Action::kCreate; });
    script_.insert(script_.begin() + at_, {.action = Action::kHang});
    // The second of two ranks looks the same as one on a host of its own.
    const bool is_last = rank_ == program_.ranks() - 1;
    const bool alone = program_.ranks_per_host == 1 ||
                       (is_last && (rank_ == 1 || rank_ % program_.ranks_per_host == 0));
    if (at_ == 0 && alone) truth_.doubt = Doubt::kHostUnseen;
    return Expect({Kind::kInit}, at_ == 0 ? "it never calls NCCL" : "it never joins a subgroup");
  }

  Program& program_;
  Random& random_;
  const int rank_;
  std::vector<Step>& script_;
  const std::vector<Step> original_;
  Truth truth_;
  int at_ = 0;
};

}  // namespace

const char* Name(Fault fault) {
  return NameFrom({"none",
                   "stuck host",
                   "two stuck hosts",
                   "killed",
                   "exception",
                   "early exit",
                   "changed argument, hangs",
                   "changed argument, completes",
                   "skipped call",
                   "extra call",
                   "silent shift",
                   "missed evaluation",
                   "opposite order",
                   "wrong send or receive",
                   "missing send or receive",
                   "stale all-to-all sizes",
                   "skipped all-to-all",
                   "stuck stream",
                   "transport stall",
                   "never joins"},
                  fault);
}

const char* Explain(Doubt doubt) {
  return NameFrom(
      {"decidable", "two ranks disagree on a call that two earlier iterations did not make",
       "the job ran to its end all the same",
       "the fault is on the GPU, and what would show it was not recorded",
       "every call has its partners, and neither polls nor GPU progress show a hang",
       "the absent rank could be alone on a host that was not collected",
       "a full table left out transfers of the faulty rank or of its partners"},
      doubt);
}

std::optional<Truth> Inject(Fault fault, Program& program, Random& random) {
  return Injector(fault, program, random).Run();
}

}  // namespace ncclspy::accuracy
