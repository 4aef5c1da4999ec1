#include "collector/analysis/explain/modules.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "collector/model/queries.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// Empty unless FSDP2 made the call, and its module is still on record.
std::string ModuleOfCall(const Process& process, const Call& call) {
  const Stack* stack = process.StackOf(call);
  if (process.training->module_turns.empty() || stack == nullptr ||
      !PassesThrough(*stack, "/_fsdp_collectives.py"))
    return "";
  return ModuleAt(*process.training, call.thread, call.entered);
}

struct ModuleCall {
  Op op = Op::kUnknown;
  std::string module;
  bool is_in_backward = false;

  bool operator==(const ModuleCall& other) const {
    return op == other.op && module == other.module;
  }
};
using ModuleCalls = std::map<uint64_t, ModuleCall>;  // By index.

ModuleCalls ModuleCallsOf(const Job& job, const Member& member) {
  const Process& process = job.ProcessOf(member);
  ModuleCalls calls;
  for (const Call& call : process.calls.ForwardsOn(member.membership)) {
    if (!IsCollective(call.op) || call.index == 0) continue;
    if (std::string module = ModuleOfCall(process, call); !module.empty())
      calls[call.index] = {call.op, std::move(module), IsInBackwardPass(*process.StackOf(call))};
  }
  return calls;
}

bool IsRepeated(const ModuleCalls& calls, uint64_t index) {
  const auto call = calls.find(index);
  if (call == calls.end() || call->second.is_in_backward) return false;
  for (auto earlier = std::make_reverse_iterator(call);
       earlier != calls.rend() && !earlier->second.is_in_backward; ++earlier) {
    if (earlier->second == call->second) return true;
  }
  return false;
}

}  // namespace

bool GathersModuleAgain(const Job& job, const Member& member, uint64_t index) {
  return IsRepeated(ModuleCallsOf(job, member), index);
}

void NameModules(const Job& job, Verdict& verdict) {
  if (!verdict.first_divergence || verdict.first_divergence->kind != SequenceKey::kCollectives)
    return;
  Divergence& divergence = *verdict.first_divergence;
  absl::flat_hash_map<int, const Member*> member_of_rank;
  for (const Member& member : job.communicators[divergence.communicator].members)
    member_of_rank.try_emplace(member.rank, &member);
  for (Side& side : divergence.sides) {
    std::optional<std::string> agreed;
    for (const int rank : RanksToAsk(side.ranks)) {
      const auto found = member_of_rank.find(rank);
      if (!side.call || agreed == "" || found == member_of_rank.end()) continue;
      const Member& member = *found->second;
      const Call* call = FindRecord(job, member, {}, divergence.index);
      const std::string module = call != nullptr ? ModuleOfCall(job.ProcessOf(member), *call) : "";
      agreed = agreed.value_or(module) == module ? module : "";
    }
    side.module = agreed.value_or("");
  }
}

std::string TellModule(const Job& job, const Contrast& contrast, Verdict& verdict) {
  if (verdict.kind != Kind::kMismatch || contrast.odd.moments.empty() ||
      contrast.rest.moments.empty())
    return "";
  const Member* odd_member = contrast.odd.moments.front().member;
  const Member* rest_member = contrast.rest.moments.front().member;
  if (odd_member == nullptr || rest_member == nullptr) return "";
  const ModuleCalls odd = ModuleCallsOf(job, *odd_member);
  const ModuleCalls rest = ModuleCallsOf(job, *rest_member);
  // Layers of one size are told apart only by their names, so this may lie before the divergence.
  const auto differs = std::ranges::find_if(odd, [&](const auto& call) {
    return rest.contains(call.first) && rest.at(call.first) != call.second;
  });
  if (differs == odd.end()) return "";
  const auto& [index, own] = *differs;
  // Unless the calls before are seen to agree, the sides may have been out of step for long.
  if (differs != odd.begin() ? !rest.contains(std::prev(differs)->first)
                             : index > verdict.first_divergence->index)
    return "";
  // A call of the user's own shifts the modules too, and so does a backward pass that was skipped.
  for (uint64_t i = verdict.first_divergence->index; i < index; ++i) {
    if (!odd.contains(i) || !rest.contains(i)) return "";
  }
  const ModuleCall& theirs = rest.at(index);
  if ((theirs.is_in_backward && IsRepeated(odd, index)) ||
      (own.is_in_backward && IsRepeated(rest, index)))
    return "";
  // Of the two, the module that does not run in every step has had fewer turns lately. After
  // equally many, the odd side left one out.
  const auto turns_of = [&](const ModuleCall& wanted) {
    return std::count_if(odd.begin(), differs, [&](auto& call) { return call.second == wanted; });
  };
  const bool added = 2 * turns_of(own) < turns_of(theirs) && turns_of(own) + 1 < turns_of(theirs);
  const ModuleCall& lone = added ? own : theirs;
  const bool gathers = lone.op == Op::kAllGather;
  const char* deed = added ? (gathers ? "gathered" : "reduced the gradients of")
                           : (gathers ? "did not gather" : "did not reduce the gradients of");
  verdict.summary = absl::StrCat(RanksThat(contrast.odd.ranks, deed), " module ", lone.module,
                                 ", unlike ", FormatRanks(contrast.rest.ranks), ".");
  verdict.reasons.push_back(absl::StrCat("The modules first differ at #", index, "."));
  return lone.module;
}

}  // namespace ncclspy
