#include "collector/model/diagnosis.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/model/names.h"

namespace ncclspy {

const char* Name(Kind kind) {
  return NameFrom({"healthy", "idle", "mismatch", "missing", "crashed", "deadlock", "stalled",
                   "init", "environment", "unknown"},
                  kind);
}

const char* Name(Hop::State state) {
  static constexpr const char* kNames[] = {"idle", "stuck", "nothing_to_send", "not_taken",
                                           "within_host"};
  return NameFrom(kNames, state);
}

const char* Name(Confidence confidence) {
  return NameFrom({"certain", "likely", "unknown"}, confidence);
}

std::string DescribePosition(const Job& job, const Divergence& position) {
  const std::string where = Describe(job.communicators[position.communicator]);
  if (position.kind == SequenceKey::kCreation) return "the creation of " + where;
  if (position.kind == SequenceKey::kSplits) return "a split of " + where;
  if (position.kind == SequenceKey::kShrink) return "the shrinking of " + where;
  if (position.kind == SequenceKey::kTeardown) return "CommDestroy on " + where;
  if (position.kind == SequenceKey::kStore) return "a wait on " + where;
  std::string index = absl::StrCat("#", position.index);
  if (position.last_index > position.index) absl::StrAppend(&index, " to #", *position.last_index);
  if (position.kind == SequenceKey::kCollectives && !position.sender)
    return absl::StrCat("collective ", index, " of ", where);
  const std::string transfer = position.index != 0 ? "transfer " + index : "a transfer";
  if (!position.sender || !position.receiver) return absl::StrCat(transfer, " on ", where);
  return absl::StrCat(transfer, " from rank ", *position.sender, " to rank ", *position.receiver,
                      " on ", where);
}

const Wait* WaitInsteadOfCall(const Verdict& verdict, const Side& side) {
  const auto wait = std::ranges::find_if(verdict.waits, [&](const Wait& one) {
    return one.call && std::ranges::includes(one.waiting, side.ranks);
  });
  return side.call || side.ranks.empty() || wait == verdict.waits.end() ? nullptr : &*wait;
}

std::string Describe(const CallView& view) {
  if (view.list) return Describe(view.call.op, *view.list, view.differing_tensor);
  if (view.peer_rank < 0) return Describe(view.call);
  return absl::StrCat(Describe(view.call), view.call.op == Op::kRecv ? " from rank " : " to rank ",
                      view.peer_rank);
}

}  // namespace ncclspy
