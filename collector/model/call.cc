#include "collector/model/call.h"

#include <iterator>

#include "absl/strings/str_cat.h"
#include "collector/model/names.h"

namespace ncclspy {

const char* Name(Op op) {
  static constexpr const char* kNames[] = {
      "Unknown",       "AllReduce",   "Broadcast",     "Reduce",         "AllGather",
      "ReduceScatter", "AlltoAll",    "Gather",        "Scatter",        "Coalesced",
      "Send",          "Recv",        "PutSignal",     "Signal",         "WaitSignal",
      "CommInit",      "CommSplit",   "CommShrink",    "CommGrow",       "CommRevoke",
      "CommFinalize",  "CommDestroy", "CommAbort",     "WindowRegister", "WindowDeregister",
      "CommSuspend",   "CommResume",  "DevCommCreate", "DevCommDestroy", "Barrier",
      "StoreConnect",  "StoreWait"};
  static_assert(std::size(kNames) == static_cast<size_t>(kLastOp) + 1);
  return NameFrom(kNames, op);
}

const char* Name(DataType dtype) {
  return NameFrom({"int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32",
                   "float64", "bfloat16", "float8_e4m3", "float8_e5m2"},
                  dtype);
}

const char* Name(Reduction reduction) {
  return NameFrom({"sum", "prod", "max", "min", "avg", "custom"}, reduction);
}

const char* Name(Outcome outcome) {
  return NameFrom({"returned", "in_call", "failed", "captured", "dropped", "in_open_group"},
                  outcome);
}

const char* Name(Progress progress) {
  return NameFrom({"unknown", "queued", "started", "unfinished", "done"}, progress);
}

uint64_t Bytes(const Call& call) {
  static constexpr uint64_t kSizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  if (call.count == kUnknownCount || call.dtype >= DataType::kUnknown) return kUnknownCount;
  return call.count * kSizes[static_cast<size_t>(call.dtype)];
}

std::string Describe(const Call& call) {
  std::string text = Name(call.op);
  const bool counted = call.count != kUnknownCount;
  if (counted) absl::StrAppend(&text, " ", call.count);
  if (call.dtype != DataType::kUnknown)
    absl::StrAppend(&text, counted ? " x " : " ", Name(call.dtype));
  if (HasReduction(call.op) && call.reduction != Reduction::kUnknown) {
    absl::StrAppend(&text, " ", Name(call.reduction));
  }
  if (HasRoot(call.op) && call.peer >= 0) absl::StrAppend(&text, " root ", call.peer);
  if (call.form == kListForm) text += " (list)";
  if (call.form == kCoalescedForm) text += " (coalesced)";
  return text;
}

}  // namespace ncclspy
