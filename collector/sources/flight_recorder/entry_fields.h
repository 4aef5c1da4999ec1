#pragma once

#include "collector/sources/flight_recorder/document.h"
#include "collector/sources/flight_recorder/value_cache.h"

namespace ncclspy::flight_recorder {

// The fields of an entry that are of use. One that the entry lacks is absent.
struct EntryFields {
  Value frames, record_id, pg_id, process_group, thread_id, collective_seq_id, p2p_seq_id, op_id,
      profiling_name, time_created_ns, input_sizes, output_sizes, input_dtypes, output_dtypes,
      state, retired, is_p2p, timeout_ms;
  Value unused;  // Takes the other fields.
};

class EntryFieldFinder {
 public:
  explicit EntryFieldFinder(Document& document) : document_(document) {}

  // Lasts until the next call.
  const EntryFields& Find(Value entry);

 private:
  Document& document_;
  ValueCache<Value EntryFields::*> fields_by_key_;
  EntryFields fields_ = {};
};

}  // namespace ncclspy::flight_recorder
