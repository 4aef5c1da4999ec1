#include "collector/sources/flight_recorder/mixed_groups.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"

namespace ncclspy::flight_recorder {
namespace {

// One rank's collectives on both backends, by PyTorch's numbers.
struct SharedNumbers {
  std::vector<uint64_t> dumped;  // Ascending.
  uint64_t shown_from = 1;       // From here on, a number that was not dumped is the other's.
  uint64_t highest = 0;

  // How many calls of the dumped backend have a number from `from` to `through`.
  uint64_t DumpedWithin(uint64_t from, uint64_t through) const {
    if (through < from) return 0;
    return std::ranges::upper_bound(dumped, through) - std::ranges::lower_bound(dumped, from);
  }
  // The index, within the dumped backend, of its last call up to `number`.
  uint64_t IndexAt(uint64_t number, uint64_t parting) const {
    return std::min(number, parting - 1) + DumpedWithin(parting, number);
  }
  uint64_t OtherIssued(uint64_t parting) const { return highest - DumpedWithin(parting, highest); }
};

Membership& MembershipOf(const MixedMember& member) {
  return member.process->memberships[member.membership];
}

bool IsOwnCollective(const MixedMember& member, const Call& call) {
  return call.membership == member.membership && IsCollective(call.op) && call.index != 0;
}

SharedNumbers NumbersOf(const MixedMember& member, const MixedGroup& group) {
  SharedNumbers numbers;
  for (const Call& call : member.process->calls) {
    if (IsOwnCollective(member, call)) numbers.dumped.push_back(call.index);
  }
  std::ranges::sort(numbers.dumped);
  numbers.dumped.erase(std::ranges::unique(numbers.dumped).begin(), numbers.dumped.end());
  numbers.highest = MembershipOf(member).collectives.issued +
                    (group.other_has_transfers ? 0 : member.later_calls);
  if (!member.shows_latest || (!member.shows_everything && numbers.dumped.empty())) {
    numbers.shown_from = numbers.highest + 1;
  } else if (!member.shows_everything) {
    numbers.shown_from = numbers.dumped.front();
  }
  return numbers;
}

// The first number that some rank has not reached, or that ranks gave to different backends.
uint64_t PartingNumber(const std::vector<SharedNumbers>& ranks) {
  const uint64_t from = std::ranges::max_element(ranks, {}, &SharedNumbers::shown_from)->shown_from;
  uint64_t parting = std::ranges::min_element(ranks, {}, &SharedNumbers::highest)->highest + 1;
  const std::vector<uint64_t>& first = ranks.front().dumped;
  for (const SharedNumbers& rank : ranks) {
    const auto [a, b] =
        std::mismatch(std::ranges::lower_bound(first, from), first.end(),
                      std::ranges::lower_bound(rank.dumped, from), rank.dumped.end());
    if (a != first.end()) parting = std::min(parting, *a);
    if (b != rank.dumped.end()) parting = std::min(parting, *b);
  }
  return std::max(parting, from);
}

void Renumber(const MixedMember& member, const SharedNumbers& numbers, uint64_t parting) {
  Membership& membership = MembershipOf(member);
  Sequence& sequence = membership.collectives;
  sequence.issued = numbers.IndexAt(numbers.highest, parting);
  // PyTorch's count of finished calls is set by either backend, so only the entries are believed.
  uint64_t completed = sequence.issued;
  for (Call& call : member.process->calls.Edit()) {
    if (!IsOwnCollective(member, call)) continue;
    call.index = numbers.IndexAt(call.index, parting);
    if (call.progress != Progress::kDone) completed = std::min(completed, call.index - 1);
  }
  if (member.shows_latest) sequence.completed = completed;
  for (TensorList& list : membership.tensor_lists)
    list.index = numbers.IndexAt(list.index, parting);
}

void AddOtherBackend(const MixedMember& member, uint64_t issued, uint64_t completed) {
  Process& process = *member.process;
  if (process.memberships.size() >= kNoMembership) return;
  const Membership& dumped = MembershipOf(member);
  const Backend backend = dumped.backend == Backend::kGloo ? Backend::kNccl : Backend::kGloo;
  if (completed < issued) {
    process.calls.Edit().push_back(
        {.index = completed + 1,
         .entered = process.calls.empty() ? 0 : process.calls.back().entered,
         .membership = static_cast<uint16_t>(process.memberships.size()),
         .progress = Progress::kUnfinished});
  }
  Membership other = {.id = absl::StrCat(dumped.id, " on ", Name(backend)),
                      .name = absl::StrCat(dumped.name, " on ", Name(backend)),
                      .size = dumped.size,
                      .rank = dumped.rank,
                      .global_ranks = dumped.global_ranks,
                      .collectives = {.issued = issued,
                                      .issued_is_minimum = dumped.collectives.issued_is_minimum,
                                      .completed = completed},
                      .backend = backend};
  process.memberships.push_back(std::move(other));
}

}  // namespace

void SeparateBackends(const MixedGroup& group) {
  if (group.members.empty()) return;
  std::vector<SharedNumbers> numbers;
  numbers.reserve(group.members.size());
  for (const MixedMember& member : group.members) numbers.push_back(NumbersOf(member, group));
  const uint64_t parting = PartingNumber(numbers);

  // The counters may miss that a call finished, so a wait needs a rank that lacks the call.
  uint64_t issued_by_all = std::numeric_limits<uint64_t>::max();
  for (const SharedNumbers& rank : numbers)
    issued_by_all = std::min(issued_by_all, rank.OtherIssued(parting));
  const auto waits = [&](size_t i) {
    return group.members[i].may_be_waiting && numbers[i].OtherIssued(parting) > issued_by_all;
  };
  size_t waiters = 0;
  for (size_t i = 0; i < numbers.size(); ++i) waiters += waits(i);
  // A call that no entry follows may be a receive, which waits for one rank only.
  const bool wait_in_collective = !group.other_has_transfers && waiters > 0 &&
                                  (group.other_has_collectives || 2 * waiters > numbers.size());

  for (size_t i = 0; i < numbers.size(); ++i) {
    const MixedMember& member = group.members[i];
    Renumber(member, numbers[i], parting);
    const uint64_t issued = numbers[i].OtherIssued(parting);
    if (wait_in_collective) AddOtherBackend(member, issued, waits(i) ? issued_by_all : issued);
    // It may be kept from its next call by a rank that the dumps cannot name.
    if (group.other_has_transfers && member.may_be_waiting)
      MembershipOf(member).collectives.issued_is_minimum = true;
    constexpr std::string_view kLoss =
        "a group has both Gloo and NCCL, and the dump only counts the calls of the other backend";
    if (std::ranges::count(member.process->losses, kLoss) == 0)
      member.process->losses.emplace_back(kLoss);
  }
}

}  // namespace ncclspy::flight_recorder
