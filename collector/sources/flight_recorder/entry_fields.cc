#include "collector/sources/flight_recorder/entry_fields.h"

#include <span>
#include <string_view>
#include <utility>

namespace ncclspy::flight_recorder {
namespace {

Value EntryFields::* EntryFieldNamed(std::string_view key) {
  static constexpr std::pair<std::string_view, Value EntryFields::*> kFields[] = {
      {"frames", &EntryFields::frames},
      {"record_id", &EntryFields::record_id},
      {"pg_id", &EntryFields::pg_id},
      {"process_group", &EntryFields::process_group},
      {"thread_id", &EntryFields::thread_id},
      {"collective_seq_id", &EntryFields::collective_seq_id},
      {"p2p_seq_id", &EntryFields::p2p_seq_id},
      {"op_id", &EntryFields::op_id},
      {"profiling_name", &EntryFields::profiling_name},
      {"time_created_ns", &EntryFields::time_created_ns},
      {"input_sizes", &EntryFields::input_sizes},
      {"output_sizes", &EntryFields::output_sizes},
      {"input_dtypes", &EntryFields::input_dtypes},
      {"output_dtypes", &EntryFields::output_dtypes},
      {"state", &EntryFields::state},
      {"retired", &EntryFields::retired},
      {"is_p2p", &EntryFields::is_p2p},
      {"timeout_ms", &EntryFields::timeout_ms},
  };
  for (const auto& [name, field] : kFields) {
    if (name == key) return field;
  }
  return &EntryFields::unused;
}

}  // namespace

const EntryFields& EntryFieldFinder::Find(Value entry) {
  fields_ = {};
  const std::span<const Value> items = document_.Items(entry, Value::Kind::kDict);
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    const Value key = items[i];
    const auto field =
        fields_by_key_.Get(key, [&] { return EntryFieldNamed(document_.Text(key)); });
    fields_.*field = items[i + 1];
  }
  return fields_;
}

}  // namespace ncclspy::flight_recorder
