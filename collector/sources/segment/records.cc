#include "collector/sources/segment/records.h"

#include <re2/re2.h>

#include <algorithm>
#include <limits>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "collector/sources/group_label.h"
#include "collector/sources/segment/image.h"

namespace ncclspy {
namespace {

template <typename To, typename From, size_t kCount>
To Translate(From value, const To (&table)[kCount], To otherwise) {
  return static_cast<size_t>(value) < kCount ? table[static_cast<size_t>(value)] : otherwise;
}

Outcome OutcomeOf(const segment::Call& recorded) {
  using segment::CallState;
  switch (recorded.state) {
    case CallState::kInCall:
    case CallState::kInGroup:
      return Outcome::kInCall;
    case CallState::kFailed:
      return Outcome::kFailed;
    case CallState::kAccepted:
      if (recorded.flags & segment::kCaptured) return Outcome::kCaptured;
      return recorded.flags & segment::kZeroCount ? Outcome::kDropped : Outcome::kReturned;
    default:
      return Outcome::kDropped;
  }
}

std::string KeyText(uint64_t key) { return absl::StrFormat("%016x", key); }

// PyTorch names a communicator "description:name".
std::string CommunicatorLabel(const std::string& recorded) {
  const size_t colon = recorded.rfind(':');
  const bool from_pytorch =
      colon != recorded.npos && colon + 1 < recorded.size() &&
      recorded.find_first_not_of("0123456789abcdef", colon + 1) == recorded.npos;
  return from_pytorch ? GroupLabel(recorded.substr(0, colon), recorded.substr(colon + 1))
                      : recorded;
}

// A group's prefix in the store is like "/default_pg/3//cpu//0/": its name, then a device type.
std::string GlooLabel(const std::string& prefix) {
  static const RE2 kLastName("(?:.*/)?([^/]+)//[a-z]+//(?:([^/]+)//)?.*");
  constexpr size_t kShortHash = 8;
  std::string name;
  std::string name_of_split;
  if (!RE2::FullMatch(prefix, kLastName, &name, &name_of_split)) return "gloo";
  if (!name_of_split.empty()) name = name_of_split;
  return name == "0" ? std::string(kDefaultGlooName) : "gloo " + name.substr(0, kShortHash);
}

Gpu GpuOf(const segment::Communicator& recorded) {
  if (recorded.device < 0) return {};
  Gpu gpu = {.device = recorded.device, .pci_address = segment::TextOf(recorded.pci_address)};
  const std::string uuid(std::begin(recorded.gpu_uuid), std::end(recorded.gpu_uuid));
  if (uuid.find_first_not_of('\0') != uuid.npos) {
    gpu.uuid = "GPU-" + absl::BytesToHexString(uuid);  // As nvidia-smi writes it.
    for (const size_t dash : {12, 17, 22, 27}) gpu.uuid.insert(dash, 1, '-');
  }
  return gpu;
}

}  // namespace

Op ModelOp(segment::Op op) {
  using enum Op;
  static constexpr Op kOps[] = {
      kUnknown,       kAllReduce, kBroadcast,     kReduce,         kAllGather,
      kReduceScatter, kAllToAll,  kGather,        kScatter,        kAllToAll,
      kSend,          kRecv,      kPutSignal,     kSignal,         kWaitSignal,
      kInit,          kSplit,     kShrink,        kGrow,           kRevoke,
      kFinalize,      kDestroy,   kAbort,         kWindowRegister, kWindowDeregister,
      kSuspend,       kResume,    kDevCommCreate, kDevCommDestroy, kUnknown,
      kUnknown,       kBarrier,   kCoalesced};
  static_assert(std::size(kOps) == static_cast<size_t>(segment::Op::kOtherCollective) + 1);
  return Translate(op, kOps, kUnknown);
}

Call ModelCall(const segment::Call& recorded) {
  Call call = {
      .entered = static_cast<Nanos>(recorded.entered),
      .peer = recorded.peer,
      .group = static_cast<uint16_t>(recorded.group == 0 ? 0 : 1 + (recorded.group - 1) % 0xffff),
      .op = ModelOp(recorded.op),
      .dtype = std::min(static_cast<DataType>(recorded.dtype), DataType::kUnknown),
      .reduction = std::min(static_cast<Reduction>(recorded.reduction), Reduction::kUnknown),
      .outcome = OutcomeOf(recorded),
      .thread = SmallNumber(recorded.thread),
      .stream = SmallNumber(recorded.stream),
      .in_handler = (recorded.flags & segment::kInHandler) != 0,
      .from_graph = (recorded.flags & segment::kFromGraph) != 0};
  call.result = recorded.result;
  if (call.outcome == Outcome::kReturned || call.outcome == Outcome::kInCall) {
    call.index = recorded.index;
  }
  const bool moves_data =
      IsCollective(call.op) || IsSendOrRecv(call.op) || call.op == Op::kPutSignal;
  if (moves_data && recorded.op != segment::Op::kAllToAllV) call.count = recorded.count;
  if (call.outcome != Outcome::kInCall && recorded.returned > recorded.entered) {
    call.duration_us = std::min<uint64_t>((recorded.returned - recorded.entered) / 1000,
                                          std::numeric_limits<uint32_t>::max());
  }
  if (recorded.flags & (segment::kUnfinished | segment::kBroken))
    call.progress = Progress::kStarted;
  if (recorded.flags & segment::kFinished) call.progress = Progress::kDone;
  if (recorded.flags & segment::kBroken) call.outcome = Outcome::kFailed;
  return call;
}

Membership ModelMembership(const segment::Communicator& recorded) {
  using enum CommState;
  const Op created_by = Translate(
      recorded.origin, {Op::kInit, Op::kInit, Op::kSplit, Op::kShrink, Op::kGrow}, Op::kInit);
  const bool has_parent =
      recorded.parent_id != 0 || created_by == Op::kSplit || created_by == Op::kShrink;
  const bool is_gloo = recorded.flags & segment::kGloo;
  const bool unreliable = recorded.flags & segment::kCountsUnreliable;
  return {
      .id = KeyText(recorded.key),
      .name = (is_gloo ? GlooLabel : CommunicatorLabel)(segment::TextOf(recorded.name)),
      .parent_id = has_parent ? KeyText(recorded.base_key) : "",
      .alias_id = recorded.newcomer_key != 0 ? KeyText(recorded.newcomer_key) : "",
      .created_by = created_by,
      .size = recorded.size,
      .rank = recorded.rank,
      .gpu = GpuOf(recorded),
      .state = Translate(recorded.state,
                         {kCreating, kReady, kFailed, kDestroying, kDestroyed, kAborted}, kReady),
      .created = static_cast<Nanos>(recorded.created),
      .ended = static_cast<Nanos>(recorded.ended),
      .collectives = {.issued_is_minimum = unreliable},
      .splits = recorded.splits,
      .polls_began = static_cast<Nanos>(recorded.polls_began),
      .last_poll = static_cast<Nanos>(recorded.last_poll),
      .unseen_graph_launches = unreliable || recorded.unseen_graphs != 0,
      .peers_incomplete = (recorded.flags & (segment::kPeersIncomplete | segment::kAnySource)) != 0,
      .has_watchdog = (recorded.flags & segment::kWatched) != 0,
      // Earlier releases did not say who polled, but a non-blocking communicator's caller must.
      .polled_by_caller =
          (recorded.flags & (segment::kPolledByCaller | segment::kNonBlocking)) != 0,
      .backend = is_gloo ? Backend::kGloo : Backend::kNccl,
  };
}

}  // namespace ncclspy
