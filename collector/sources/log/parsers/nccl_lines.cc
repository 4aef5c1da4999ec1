#include "collector/sources/log/parsers/nccl_lines.h"

#include <algorithm>
#include <utility>

#include "collector/sources/log/lines/scanning.h"

namespace ncclspy {
namespace {

// "key 12", "key 0x1f" or "key (nil)", at the start of the text.
template <typename Number>
[[gnu::always_inline]] inline bool TakeNcclField(std::string_view& text, std::string_view key,
                                                 Number& number) {
  TakeSpaces(text);
  if (!TakeText(text, key)) return false;
  TakeSpaces(text);
  if (TakeText(text, "0x")) return TakeNumber<16>(text, number);
  return TakeNumber(text, number) || TakeText(text, "(nil)");
}

template <typename Number>
bool FindNcclField(std::string_view text, std::string_view key, Number& number) {
  text.remove_prefix(std::min(text.find(key), text.size()));
  return TakeNcclField(text, key, number);
}

template <typename Predicate>
[[gnu::always_inline]] inline std::string_view TakeBackWhile(std::string_view& text,
                                                             Predicate accept) {
  size_t start = text.size();
  while (start > 0 && accept(text[start - 1])) --start;
  const std::string_view taken = text.substr(start);
  text = text.substr(0, start);
  return taken;
}

bool TakeBack(std::string_view& text, char last) {
  if (!text.ends_with(last)) return false;
  text.remove_suffix(1);
  return true;
}

Op NcclOpNamed(std::string_view name) {
  constexpr std::pair<std::string_view, Op> kOps[] = {
      {"AllReduce", Op::kAllReduce}, {"AllGather", Op::kAllGather},
      {"Broadcast", Op::kBroadcast}, {"ReduceScatter", Op::kReduceScatter},
      {"Reduce", Op::kReduce},       {"Send", Op::kSend},
      {"Recv", Op::kRecv},           {"AlltoAll", Op::kAllToAll},
      {"Gather", Op::kGather},       {"Scatter", Op::kScatter}};
  for (const auto& [known, op] : kOps) {
    if (name == known) return op;
  }
  return Op::kUnknown;
}

}  // namespace

std::optional<NcclHeader> FindNcclHeader(std::string_view text) {
  for (size_t open = text.find('['); open != std::string_view::npos;
       open = text.find('[', open + 1)) {
    NcclHeader header;
    std::string_view after = text.substr(open + 1);
    if (!TakeNumber(after, header.device) || !TakeText(after, "]")) continue;
    std::string_view before = text.substr(0, open);
    TakeBack(before, ' ');
    if (TakeBackWhile(before, IsDecimalDigit).empty() || !TakeBack(before, ':')) continue;
    header.pid = NumberIn<int>(TakeBackWhile(before, IsDecimalDigit)).value_or(0);
    if (header.pid == 0 || !TakeBack(before, ':')) continue;
    header.host = TakeBackWhile(before, IsHostCharacter);
    constexpr size_t kLongestSourceLocation = 160;
    const size_t level = after.substr(0, kLongestSourceLocation).find("NCCL");
    if (level == std::string_view::npos) continue;
    after.remove_prefix(level + 4);
    TakeSpaces(after);
    header.is_warning = TakeText(after, "WARN");
    header.is_notice = !header.is_warning && TakeText(after, "ATTN");
    if (!header.is_warning && !header.is_notice && !TakeText(after, "INFO")) continue;
    TakeSpaces(after);
    header.start = before.size();
    header.message = text.size() - after.size();
    return header;
  }
  return std::nullopt;
}

std::optional<NcclInitLine> ParseNcclInit(std::string_view message) {
  const size_t stage = message.find("Init", message.find("busId"));
  if (stage == std::string_view::npos) return std::nullopt;
  NcclInitLine init;
  init.complete = Holds(message.substr(stage), "COMPLETE");
  if (!init.complete && !Holds(message.substr(stage), "START")) return std::nullopt;
  std::string_view fields = message.substr(std::min(message.find("comm"), message.size()));
  if (!TakeNcclField(fields, "comm", init.handle) || !TakeNcclField(fields, "rank", init.rank) ||
      !TakeNcclField(fields, "nranks", init.size) ||
      !TakeNcclField(fields, "cudaDev", init.device) || init.rank < 0 || init.rank >= init.size ||
      init.size > kMostLoggedRanks) {
    return std::nullopt;
  }
  FindNcclField(fields, "commId", init.id);
  FindNcclField(fields, "parent", init.parent);
  FindNcclField(fields, "color", init.color);
  if (init.parent != 0 && !FindNcclField(fields, "childCount", init.child_number))
    FindNcclField(fields, "splitCount", init.child_number);
  return init;
}

std::optional<uint64_t> ParseNcclDestroy(std::string_view message) {
  uint64_t handle = 0;
  return FindNcclField(message, "comm", handle) ? std::optional(handle) : std::nullopt;
}

std::optional<NcclCallLine> ParseNcclCall(std::string_view message) {
  NcclCallLine line;
  Call& call = line.call;
  call.op = NcclOpNamed(TakeWhile(message, IsAsciiLetter));
  if (!TakeText(message, ":")) return std::nullopt;
  TakeSpaces(message);
  if (!TakeText(message, "opCount")) return std::nullopt;
  TakeSpaces(message);
  if (!TakeNumber<16>(message, line.op_count)) return std::nullopt;
  message.remove_prefix(std::min(message.find("count"), message.size()));
  unsigned dtype = 0;
  unsigned reduction = 0;
  int root = 0;
  if (!TakeNcclField(message, "count", call.count) || !TakeNcclField(message, "datatype", dtype) ||
      !TakeNcclField(message, "op", reduction) || !TakeNcclField(message, "root", root) ||
      !TakeNcclField(message, "comm", line.handle) ||
      !TakeNcclField(message, "[nranks=", line.size) || !message.starts_with(']') ||
      line.size < 1 || line.size > kMostLoggedRanks) {
    return std::nullopt;
  }
  call.dtype = static_cast<DataType>(std::min(dtype, static_cast<unsigned>(DataType::kUnknown)));
  if (HasReduction(call.op)) {
    call.reduction =
        static_cast<Reduction>(std::min(reduction, static_cast<unsigned>(Reduction::kCustom)));
  }
  if (HasRoot(call.op) && root >= 0 && root < line.size) call.peer = root;
  return line;
}

}  // namespace ncclspy
