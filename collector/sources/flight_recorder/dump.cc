#include "collector/sources/flight_recorder/dump.h"

#include <algorithm>
#include <charconv>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "collector/sources/flight_recorder/document.h"
#include "collector/sources/flight_recorder/entry_fields.h"
#include "collector/sources/flight_recorder/frames.h"
#include "collector/sources/flight_recorder/operation.h"
#include "collector/sources/flight_recorder/own_rank.h"
#include "collector/sources/flight_recorder/settle.h"
#include "collector/sources/flight_recorder/value_cache.h"
#include "collector/sources/normalise.h"

namespace ncclspy::flight_recorder {
namespace {

constexpr size_t kLongestName = 256;

int64_t NumberInText(std::string_view text) {
  int64_t number = -1;
  text = text.substr(0, 20);
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// The numbers in a text such as "[0, 4, 8]" or "2.27.3", or none if one is too large.
std::vector<int> NumbersIn(std::string_view text) {
  std::vector<int> numbers;
  for (size_t at = 0; (at = text.find_first_of("0123456789", at)) != text.npos;) {
    int number = kMostRanks;
    at = std::from_chars(&text[at], text.data() + text.size(), number).ptr - text.data();
    if (number >= kMostRanks || numbers.size() == kMostRanks) return {};
    numbers.push_back(number);
  }
  return numbers;
}

int NcclVersionIn(std::string_view text) {
  const std::vector<int> parts = NumbersIn(text);
  const bool plain = parts.size() == 3 && std::ranges::max(parts) < 100;
  return plain ? parts[0] * 10000 + parts[1] * 100 + parts[2] : 0;
}

void CheckDumpVersion(std::string_view version) {
  const std::string_view text = version.substr(0, 16);
  if (text.empty()) throw BadInput("it is not a Flight Recorder dump, as it has no version");
  if (!text.starts_with("2.")) {
    throw BadInput(absl::StrCat("it is a Flight Recorder dump of version ", std::string(text),
                                ", and this ncclspy reads versions 2.x"));
  }
}

class DumpParser {
 public:
  DumpParser(Document& document, Pools& pools, Dump& dump)
      : document_(document),
        pools_(pools),
        dump_(dump),
        field_finder_(document),
        stacks_(document, pools.stacks, dump.stacks) {}

  void Parse() {
    Value version = {}, config = {}, status = {}, entries = {};
    document_.ForEachField(document_.root, [&](std::string_view key, Value value) {
      if (key == "version") version = value;
      if (key == "pg_config") config = value;
      if (key == "pg_status") status = value;
      if (key == "entries") entries = value;
      if (key == "nccl_version" || key == "comm_lib_version")
        dump_.nccl_version = NcclVersionIn(NameIn(value));
    });
    CheckDumpVersion(document_.Text(version));
    if (!config.is_container() && !entries.is_container()) {
      throw BadInput("it is not a Flight Recorder dump, as it has neither groups nor entries");
    }
    document_.ForEachField(config, [&](auto name, Value fields) { AddGroup(name, fields); });
    document_.ForEachField(status, [&](auto id, Value fields) { AddCounters(id, fields); });
    const std::span<const Value> list = document_.List(entries);
    document_.Spend(list.size() * sizeof(Entry));
    dump_.entries.reserve(list.size());
    for (const Value entry : list) AddEntry(field_finder_.Find(entry));
  }

 private:
  // JSON dumps hold some numbers as text.
  int64_t NumberIn(Value value) const {
    if (value.kind() == Value::Kind::kText) return NumberInText(document_.Text(value));
    return document_.Number(value, -1);
  }

  int64_t CountIn(Value value, int64_t otherwise = 0) const {
    const int64_t number = NumberIn(value);
    return number < 0 || number >= int64_t{1} << 56 ? otherwise : number;
  }

  std::string_view NameIn(Value value) const {
    return document_.Text(value).substr(0, kLongestName);
  }

  uint16_t GroupNamed(std::string_view name) {
    name = name.substr(0, kLongestName);
    const auto [known, is_new] = group_places_.try_emplace(name, dump_.groups.size());
    if (is_new) {
      if (known->second == kNoMembership)
        throw BadInput("it has more than the limit of 65,535 groups");
      dump_.groups.push_back({.name = std::string(name)});
    }
    return known->second;
  }

  void AddGroup(std::string_view name, Value fields) {
    Group& group = dump_.groups[GroupNamed(name)];
    document_.ForEachField(fields, [&](std::string_view key, Value value) {
      if (key == "desc") group.description = NameIn(value);
      if (key != "ranks") return;
      std::string listed;  // PyTorch writes text, but tools that rewrite dumps make it a list.
      for (const Value rank : document_.List(value)) absl::StrAppend(&listed, NumberIn(rank), ",");
      const std::string_view text = listed.empty() ? document_.Text(value) : listed;
      document_.Spend(text.size() / 4);
      group.ranks = pools_.rank_lists.Get(ContentHash(text), [&] { return NumbersIn(text); });
      if (group.ranks->empty()) group.ranks = nullptr;
    });
  }

  void AddCounters(std::string_view id, Value fields) {
    Counters& counters = dump_.counters[NumberInText(id)];
    document_.ForEachField(fields, [&](std::string_view key, Value value) {
      if (key == "last_enqueued_collective") counters.enqueued = CountIn(value, -1);
      if (key == "last_completed_collective") counters.completed = CountIn(value, -1);
    });
  }

  // Returns whether every size could be read.
  bool ReadTensors(Value sizes, Value dtypes, std::vector<Tensor>& tensors) {
    tensors.clear();
    const std::span<const Value> names = document_.List(dtypes);
    for (const Value shape : document_.List(sizes)) {
      document_.Spend(sizeof(Tensor));
      const size_t place = tensors.size();
      Tensor& tensor = tensors.emplace_back();
      tensor.count = 1;
      for (const Value extent : document_.List(shape)) {
        const int64_t length = CountIn(extent, -1);
        if (length < 0) return false;
        tensor.count *= length;
      }
      if (place < names.size()) {
        const Value name = names[place];
        tensor.dtype =
            types_by_name_.Get(name, [&] { return ParseTensorType(document_.Text(name)); });
      }
    }
    return true;
  }

  // For JSON, and pickles that Python has rewritten, in which each entry has its own copy of a
  // name.
  const Operation& OperationNamed(std::string_view name) {
    const auto [known, is_new] =
        operations_.try_emplace(absl::string_view(name.data(), name.size()));
    if (is_new) known->second = ParseOperation(name);
    return known->second;
  }

  uint8_t ThreadNumber(std::string_view id) {
    if (id.empty()) return 0;
    const size_t number = thread_numbers_.try_emplace(id, thread_numbers_.size() + 1).first->second;
    return number <= 0xff ? number : 0;
  }

  void AddEntry(const EntryFields& fields) {
    const std::string_view name = NameIn(fields.profiling_name);
    if (name.empty() || !fields.process_group.is_container()) {
      throw BadInput("it has an entry without a profiling name or a process group");
    }
    Entry& entry = dump_.entries.emplace_back();
    entry.call.stack = stacks_.Place(fields.frames);
    entry.call.thread = threads_by_id_.Get(fields.thread_id,
                                           [&] { return ThreadNumber(NameIn(fields.thread_id)); });
    entry.call.entered = std::clamp<Nanos>(NumberIn(fields.time_created_ns), 0, Nanos{1} << 62);
    if (fields.record_id.kind() != Value::Kind::kAbsent)
      entry.record_id = CountIn(fields.record_id);
    entry.collective_seq = CountIn(fields.collective_seq_id);
    entry.p2p_seq = CountIn(fields.p2p_seq_id);
    entry.op_id = CountIn(fields.op_id);
    entry.retired = NumberIn(fields.retired) > 0;
    NoteTimeout(CountIn(fields.timeout_ms));

    const Operation operation =
        operations_by_name_.Get(fields.profiling_name, [&] { return OperationNamed(name); });
    if (!ReadTensors(fields.input_sizes, fields.input_dtypes, inputs_) ||
        !ReadTensors(fields.output_sizes, fields.output_dtypes, outputs_)) {
      inputs_.clear();
      outputs_.clear();
    }
    entry.list = dump_.Keep(FillArguments(operation, inputs_, outputs_, entry.call));
    entry.is_share = operation.is_share;
    entry.is_p2p = NumberIn(fields.is_p2p) > 0 || IsSendOrRecv(operation.op);
    entry.closes_batch = operation.closes_batch;
    entry.recorder = operation.recorder;
    const std::string_view state = document_.Text(fields.state);
    // Without timing there is no start event, so "scheduled" work may have started.
    entry.call.progress = state == "completed" ? Progress::kDone
                          : state == "started" ? Progress::kStarted
                                               : Progress::kUnfinished;

    const std::span<const Value> group = document_.List(fields.process_group);
    const Value group_name = group.empty() ? Value{} : group[0];
    entry.call.membership =
        groups_by_name_.Get(group_name, [&] { return GroupNamed(NameIn(group_name)); });
    Group& owner = dump_.groups[entry.call.membership];
    if (owner.description.empty() && group.size() > 1) owner.description = NameIn(group[1]);
    if (operation.own_rank >= 0) owner.own_rank = operation.own_rank;
    owner.local_id = NumberIn(fields.pg_id);
  }

  void NoteTimeout(uint64_t milliseconds) {
    dump_.timeout =
        std::max<Nanos>(dump_.timeout, std::min<uint64_t>(milliseconds, 1 << 30) * kMillisecond);
  }

  Document& document_;
  Pools& pools_;
  Dump& dump_;
  EntryFieldFinder field_finder_;
  StackCollector stacks_;
  std::vector<Tensor> inputs_, outputs_;  // Of the entry being read.
  absl::flat_hash_map<std::string_view, uint16_t> group_places_;
  absl::flat_hash_map<std::string_view, size_t> thread_numbers_;
  absl::flat_hash_map<absl::string_view, Operation> operations_;  // Hashes faster than std's view.
  ValueCache<Operation> operations_by_name_;
  ValueCache<DataType> types_by_name_;
  ValueCache<uint16_t> groups_by_name_;
  ValueCache<uint8_t> threads_by_id_;
};

}  // namespace

bool LooksLikePickle(std::string_view first_bytes) {
  return first_bytes.size() > 2 && first_bytes[0] == '\x80' && first_bytes[1] >= 2 &&
         first_bytes[1] <= 5;
}

bool LooksLikeDump(std::string_view first_bytes) {
  const auto mentions = [&](std::string_view key) { return first_bytes.find(key) != key.npos; };
  if (!mentions("pg_config") && !mentions("pg_status") && !mentions("collective_seq_id") &&
      !mentions("profiling_name") && !mentions("nccl_comm_state")) {
    return false;
  }
  if (LooksLikePickle(first_bytes)) return true;
  if (first_bytes.starts_with("\xef\xbb\xbf")) first_bytes.remove_prefix(3);  // As editors save it.
  // A log in JSON lines may quote those names, but starts with a key of its own.
  const size_t key = first_bytes.find_first_not_of(" \t\r\n{");
  if (key == first_bytes.npos || first_bytes.find('{') > key) return false;
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"\"version\"", "\"entries\"", "\"pg_", "\"nccl_",
                                              "\"comm_lib_"},
      [&](auto start) { return first_bytes.substr(key).starts_with(start); });
}

Dump ParseDump(std::string_view bytes, const std::string& path, Pools& pools) {
  Document document = LooksLikePickle(bytes) ? ParsePickle(bytes) : ParseJson(bytes);
  Dump dump = {.path = path};
  DumpParser(document, pools, dump).Parse();
  FindOwnRank(dump);
  SettleEntries(dump);
  return dump;
}

}  // namespace ncclspy::flight_recorder
