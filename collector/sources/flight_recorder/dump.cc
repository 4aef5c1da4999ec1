#include "collector/sources/flight_recorder/dump.h"

#include <algorithm>
#include <charconv>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "collector/sources/flight_recorder/document.h"
#include "collector/sources/flight_recorder/frames.h"
#include "collector/sources/flight_recorder/operation.h"
#include "collector/sources/flight_recorder/own_rank.h"
#include "collector/sources/normalise.h"

namespace ncclspy::flight_recorder {
namespace {

constexpr size_t kLongestName = 256;

// JSON dumps hold some numbers as text.
int64_t NumberIn(const Value& value, int64_t otherwise = -1) {
  if (value.kind == Value::Kind::kNumber) return value.number;
  const std::string_view text = value.text().substr(0, 20);
  std::from_chars(text.data(), text.data() + text.size(), otherwise);
  return otherwise;
}

int64_t CountIn(const Value& value, int64_t otherwise = 0) {
  const int64_t number = NumberIn(value);
  return number < 0 || number >= int64_t{1} << 56 ? otherwise : number;
}

std::string_view NameIn(const Value& value) { return value.text().substr(0, kLongestName); }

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

int NcclVersionIn(const Value& value) {
  const std::vector<int> parts = NumbersIn(NameIn(value));
  const bool plain = parts.size() == 3 && std::ranges::max(parts) < 100;
  return plain ? parts[0] * 10000 + parts[1] * 100 + parts[2] : 0;
}

void CheckDumpVersion(const Value& version) {
  const std::string_view text = version.text().substr(0, 16);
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
        stacks_(document, pools.stacks, dump.stacks) {}

  void Parse() {
    Value version, config, status, entries;
    document_.ForEachField(document_.root, [&](std::string_view key, const Value& value) {
      if (key == "version") version = value;
      if (key == "pg_config") config = value;
      if (key == "pg_status") status = value;
      if (key == "entries") entries = value;
      if (key == "nccl_version" || key == "comm_lib_version")
        dump_.nccl_version = NcclVersionIn(value);
    });
    CheckDumpVersion(version);
    if (!config.is_container() && !entries.is_container()) {
      throw BadInput("it is not a Flight Recorder dump, as it has neither groups nor entries");
    }
    document_.ForEachField(config, [&](auto name, const Value& fields) { AddGroup(name, fields); });
    document_.ForEachField(status, [&](auto id, const Value& fields) { AddCounters(id, fields); });
    const std::span<const Value> list = document_.List(entries);
    document_.Spend(list.size() * sizeof(Entry));
    dump_.entries.reserve(list.size());
    for (const Value& fields : list) AddEntry(fields);
  }

 private:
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

  void AddGroup(std::string_view name, const Value& fields) {
    Group& group = dump_.groups[GroupNamed(name)];
    document_.ForEachField(fields, [&](std::string_view key, const Value& value) {
      if (key == "desc") group.description = NameIn(value);
      if (key != "ranks") return;
      std::string listed;  // PyTorch writes text, but tools that rewrite dumps make it a list.
      for (const Value& rank : document_.List(value)) absl::StrAppend(&listed, NumberIn(rank), ",");
      const std::string_view text = listed.empty() ? value.text() : listed;
      document_.Spend(text.size() / 4);
      group.ranks = pools_.rank_lists.Get(ContentHash(text), [&] { return NumbersIn(text); });
      if (group.ranks->empty()) group.ranks = nullptr;
    });
  }

  void AddCounters(std::string_view id, const Value& fields) {
    Counters& counters = dump_.counters[NumberIn(Value::Text(id))];
    document_.ForEachField(fields, [&](std::string_view key, const Value& value) {
      if (key == "last_enqueued_collective") counters.enqueued = CountIn(value, -1);
      if (key == "last_completed_collective") counters.completed = CountIn(value, -1);
    });
  }

  // Returns whether every size could be read.
  bool ReadTensors(const Value& sizes, const Value& dtypes, std::vector<Tensor>& tensors) {
    tensors.clear();
    const std::span<const Value> names = document_.List(dtypes);
    for (const Value& shape : document_.List(sizes)) {
      document_.Spend(sizeof(Tensor));
      Tensor tensor = {.count = 1};
      for (const Value& extent : document_.List(shape)) {
        const int64_t length = CountIn(extent, -1);
        if (length < 0) return false;
        tensor.count *= length;
      }
      if (tensors.size() < names.size())
        tensor.dtype = ParseTensorType(names[tensors.size()].text());
      tensors.push_back(tensor);
    }
    return true;
  }

  std::string_view TextAt(const Value& list, size_t position) {
    const std::span<const Value> items = document_.List(list);
    return position < items.size() ? NameIn(items[position]) : "";
  }

  uint8_t ThreadNumber(std::string_view id) {
    if (id.empty()) return 0;
    const size_t number = thread_numbers_.try_emplace(id, thread_numbers_.size() + 1).first->second;
    return number <= 0xff ? number : 0;
  }

  void AddEntry(const Value& fields) {
    Entry entry;
    Value group, name, state, local_id, input_sizes, output_sizes, input_dtypes, output_dtypes;
    document_.ForEachField(fields, [&](std::string_view key, const Value& value) {
      if (key == "frames")
        entry.call.stack = stacks_.Place(value);
      else if (key == "record_id")
        entry.record_id = CountIn(value);
      else if (key == "pg_id")
        local_id = value;
      else if (key == "process_group")
        group = value;
      else if (key == "thread_id")
        entry.call.thread = ThreadNumber(NameIn(value));
      else if (key == "collective_seq_id")
        entry.collective_seq = CountIn(value);
      else if (key == "p2p_seq_id")
        entry.p2p_seq = CountIn(value);
      else if (key == "op_id")
        entry.op_id = CountIn(value);
      else if (key == "profiling_name")
        name = value;
      else if (key == "time_created_ns")
        entry.call.entered = std::clamp<Nanos>(NumberIn(value), 0, Nanos{1} << 62);
      else if (key == "input_sizes")
        input_sizes = value;
      else if (key == "output_sizes")
        output_sizes = value;
      else if (key == "input_dtypes")
        input_dtypes = value;
      else if (key == "output_dtypes")
        output_dtypes = value;
      else if (key == "state")
        state = value;
      else if (key == "retired")
        entry.retired = NumberIn(value) > 0;
      else if (key == "is_p2p")
        entry.is_p2p = NumberIn(value) > 0;
      else if (key == "timeout_ms")
        NoteTimeout(CountIn(value));
    });
    if (name.text().empty() || !group.is_container()) {
      throw BadInput("it has an entry without a profiling name or a process group");
    }
    const Operation operation = ParseOperation(NameIn(name));
    if (!ReadTensors(input_sizes, input_dtypes, inputs_) ||
        !ReadTensors(output_sizes, output_dtypes, outputs_)) {
      inputs_.clear();
      outputs_.clear();
    }
    entry.list = dump_.Keep(FillArguments(operation, inputs_, outputs_, entry.call));
    entry.is_share = operation.is_share;
    entry.is_p2p |= IsSendOrRecv(operation.op);
    entry.closes_batch = operation.closes_batch;
    entry.recorder = operation.recorder;
    // Without timing there is no start event, so "scheduled" work may have started.
    entry.call.progress = state.text() == "completed" ? Progress::kDone
                          : state.text() == "started" ? Progress::kStarted
                                                      : Progress::kUnfinished;
    entry.call.membership = GroupNamed(TextAt(group, 0));
    Group& owner = dump_.groups[entry.call.membership];
    if (owner.description.empty()) owner.description = TextAt(group, 1);
    if (operation.own_rank >= 0) owner.own_rank = operation.own_rank;
    owner.local_id = NumberIn(local_id);
    dump_.entries.push_back(entry);
  }

  void NoteTimeout(uint64_t milliseconds) {
    dump_.timeout =
        std::max<Nanos>(dump_.timeout, std::min<uint64_t>(milliseconds, 1 << 30) * kMillisecond);
  }

  Document& document_;
  Pools& pools_;
  Dump& dump_;
  StackCollector stacks_;
  std::vector<Tensor> inputs_, outputs_;  // Of the entry being read.
  absl::flat_hash_map<std::string_view, uint16_t> group_places_;
  absl::flat_hash_map<std::string_view, size_t> thread_numbers_;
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
  return dump;
}

}  // namespace ncclspy::flight_recorder
