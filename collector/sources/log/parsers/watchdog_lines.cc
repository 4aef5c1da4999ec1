#include "collector/sources/log/parsers/watchdog_lines.h"

#include <algorithm>
#include <utility>

#include "collector/sources/log/lines/expression.h"
#include "collector/sources/log/lines/scanning.h"

namespace ncclspy {
namespace {

// PyTorch's OpType. Variants such as _ALLGATHER_BASE hold the plain name.
Op TorchOpNamed(std::string_view name) {
  constexpr std::pair<std::string_view, Op> kOps[] = {
      {"ALLREDUCE", Op::kAllReduce}, {"BARRIER", Op::kAllReduce},
      {"ALLGATHER", Op::kAllGather}, {"REDUCE_SCATTER", Op::kReduceScatter},
      {"ALLTOALL", Op::kAllToAll},   {"BROADCAST", Op::kBroadcast},
      {"REDUCE", Op::kReduce},       {"GATHER", Op::kGather},
      {"SCATTER", Op::kScatter}};
  for (const auto& [part, op] : kOps) {
    if (Holds(name, part)) return op;
  }
  return Op::kUnknown;
}

// ALLGATHER takes a list of tensors, and _ALLGATHER_BASE one. A barrier is an all-reduce in most
// releases, so its form is left unknown.
TensorForm TorchFormNamed(std::string_view name) {
  if (name == "BARRIER") return kUnknownForm;
  if (name.ends_with("_COALESCED")) return kCoalescedForm;
  const bool is_list = name == "ALLGATHER" || name == "REDUCE_SCATTER" || name == "ALLTOALL";
  return is_list ? kListForm : kSingleForm;
}

// Whether the one size that is printed must be the same on all ranks.
bool HasCommonSize(std::string_view name) {
  return !Holds(name, "COALESCED") && !Holds(name, "ALLTOALL") && !Holds(name, "SPARSE");
}

DataType TorchTypeNamed(std::string_view name) {
  constexpr std::pair<std::string_view, DataType> kTypes[] = {
      {"Char", DataType::kInt8},
      {"Byte", DataType::kUint8},
      {"Bool", DataType::kUint8},
      {"Int", DataType::kInt32},
      {"Long", DataType::kInt64},
      {"Half", DataType::kFloat16},
      {"Float", DataType::kFloat32},
      {"Double", DataType::kFloat64},
      {"BFloat16", DataType::kBfloat16},
      {"Float8_e4m3fn", DataType::kFloat8E4M3},
      {"Float8_e5m2", DataType::kFloat8E5M2}};
  for (const auto& [known, dtype] : kTypes) {
    if (name == known) return dtype;
  }
  return DataType::kUnknown;
}

GroupTag ParseGroupTag(std::string_view text) {
  static const LogExpression kTag(
      R"(\[PG (?:ID )?(?P<number>\d+) (?:PG GUID (?P<guid>[^\s(]*?))? (?:\((?P<name>.*?)\))?)"
      R"( Rank (?P<rank>\d+)\])");
  static const LogExpression kNewBackendTag(
      R"(\[TC\]\[rank=(?P<rank>\d+)\]\[name=(?P<guid>[^\]]*)\])");
  static const LogExpression kBareTag(R"(\[Rank (?P<rank>\d+)\])");
  LogExpression::Match tag = kTag.Find(text);
  if (!tag) tag = kNewBackendTag.Find(text);
  if (!tag) return {.rank = RankIn(kBareTag.Find(text)["rank"])};
  GroupTag group{.name = Quotable(tag["name"]), .rank = RankIn(tag["rank"])};
  // The number counts groups within one process; only the GUID is the same on all ranks.
  group.id = "pg:" + Quotable(tag[tag["guid"].empty() ? "number" : "guid"]);
  if (group.name == "default_pg") group.id = kDefaultGroupId;
  if (group.name == "undefined") group.name.clear();
  return group;
}

std::optional<TimedOutWork> ParseWork(std::string_view text) {
  static const LogExpression kWork(
      R"(WorkNCCL\(SeqNum=(?P<index>\d+), OpType=(?P<op>\w+),)"
      R"((?: NumelIn=(?P<in>\d+), NumelOut=(?P<out>\d+),)?[^()]*Timeout\(ms\)=(?P<timeout>\d+)\))"
      R"( ran for)");
  const LogExpression::Match match = kWork.Find(text);
  if (!match) return std::nullopt;
  TimedOutWork work{.timeout_ms = NumberIn<uint64_t>(match["timeout"]).value_or(0)};
  Call& call = work.call;
  call.index = NumberIn<uint64_t>(match["index"]).value_or(0);
  call.op = TorchOpNamed(match["op"]);
  call.form = TorchFormNamed(match["op"]);
  call.progress = Progress::kUnfinished;
  const uint64_t in = NumberIn<uint64_t>(match["in"]).value_or(kUnknownCount);
  const uint64_t out = NumberIn<uint64_t>(match["out"]).value_or(kUnknownCount);
  if (!HasCommonSize(match["op"]) || call.op == Op::kGather || call.op == Op::kScatter) return work;
  call.count = call.op == Op::kReduceScatter ? out : in;
  const uint64_t whole = call.op == Op::kReduceScatter ? in : out;
  if (call.count > 0 && whole % call.count == 0 && whole > call.count &&
      whole / call.count <= kMostLoggedRanks) {
    work.group_size = static_cast<int>(whole / call.count);
  }
  return work;
}

// -1 stands for none, and some versions print it unsigned.
uint64_t WorkNumberIn(std::string_view text) {
  return std::max<int64_t>(NumberIn<int64_t>(text).value_or(0), 0);
}

uint64_t ElementsInShape(std::string_view shape) {
  uint64_t elements = 1;
  while (!shape.empty()) {
    uint64_t extent = 0;
    if (!TakeNumber(shape, extent) || __builtin_mul_overflow(elements, extent, &elements)) {
      return kUnknownCount;
    }
    TakeWhile(shape, [](char c) { return c == ',' || c == ' '; });
  }
  return elements;
}

}  // namespace

WatchdogLine ParseWatchdogLine(std::string_view text) {
  static const LogExpression kCounters(
      R"([Ll]ast enqueued (?:NCCL )?work: (?P<enqueued>-?\d+), last completed (?:NCCL )?work:)"
      R"( (?P<completed>-?\d+))");
  static const LogExpression kFailure(
      R"((?:Timeout at NCCL work|by watchdog at work(?: sequence id)?): (?P<index>\d+))");
  static const LogExpression kNewBackendTimeout(R"(\[TC\].*(?:timed out|operation timeout))");
  WatchdogLine line{.group = ParseGroupTag(text), .work = ParseWork(text)};
  if (const auto counters = kCounters.Find(text)) {
    line.enqueued = WorkNumberIn(counters["enqueued"]);
    line.completed = WorkNumberIn(counters["completed"]);
    line.failed_index = NumberIn<uint64_t>(kFailure.Find(text)["index"]);
  }
  line.timed_out = line.work || line.failed_index || kNewBackendTimeout.OccursIn(text);
  return line;
}

std::optional<Frame> ParseWorkFrame(std::string_view text) {
  static const LogExpression kFrame(
      R"(#\d+ (?P<function>[\w<>.]+) from (?P<file>\S+):(?P<line>\d+))");
  const LogExpression::Match frame = kFrame.Find(text);
  if (!frame) return std::nullopt;
  return Frame{Quotable(frame["function"]), Quotable(frame["file"]),
               NumberIn<int>(frame["line"]).value_or(0)};
}

size_t FindGluedWatchdogLine(std::string_view text) {
  static const LogExpression kHeader(R"(\[[EWF][\d :.]*ProcessGroupNCCL\.cpp:\d+\])");
  const LogExpression::Match header = kHeader.Find(text.substr(std::min<size_t>(1, text.size())));
  return header ? header.whole().data() - text.data() : std::string_view::npos;
}

std::vector<Fingerprint> ParseFingerprints(std::string_view text) {
  static const LogExpression kFingerprint(
      R"(Rank (?P<rank>\d+) is running collective: CollectiveFingerPrint\()"
      R"((?:SequenceNumber=(?P<index>\d+),?)? OpType=(?P<op>\w+))"
      R"((?:, TensorShape=\[(?P<shape>[\d, ]*)\], TensorDtypes=(?P<dtype>\w+)(?P<one>,)?|\)))");
  std::vector<Fingerprint> fingerprints;
  for (auto match = kFingerprint.Find(text); match && fingerprints.size() < 2;
       match = kFingerprint.Find(match.rest())) {
    Fingerprint fingerprint{.rank = RankIn(match["rank"])};
    Call& call = fingerprint.call;
    call.index = NumberIn<uint64_t>(match["index"]).value_or(0);
    call.op = TorchOpNamed(match["op"]);
    if (!match["one"].empty()) {
      call.dtype = TorchTypeNamed(match["dtype"]);
      if (HasCommonSize(match["op"])) call.count = ElementsInShape(match["shape"]);
    }
    // Fingerprints of different lengths fail at the exchange of lengths, and what is then printed
    // for the other rank is not its call.
    if (!fingerprints.empty() && match["dtype"].empty()) break;
    fingerprints.push_back(fingerprint);
  }
  return fingerprints;
}

}  // namespace ncclspy
