#include "collector/sources/snapshot/process_detail.h"

#include "absl/strings/str_cat.h"
#include "collector/sources/snapshot/field_reader.h"

namespace ncclspy::snapshot {

void ProcessDetail::Read(uint64_t piece, auto&... values) const {
  try {
    const PiecePlace place = PiecePlace::FromNumber(piece);
    const std::shared_ptr<const std::string> frame = frames_->Unpack(place.frame);
    if (place.offset >= frame->size()) ThrowMalformed();
    Context context = {static_cast<int64_t>(place.memory())};
    FieldReader(std::string_view(*frame).substr(place.offset), context)(values...);
  } catch (const BadInput& problem) {
    ((values = {}), ...);
    if (loss_.empty())
      loss_ = absl::StrCat("earlier calls could not be read from the snapshot: ", problem.what());
  }
}

void ProcessDetail::Unpack(uint64_t piece, std::vector<Call>& calls) const {
  Read(piece, calls);
  Normalise(bounds_, calls);
}

void ProcessDetail::Unpack(uint64_t piece, Histories& histories) const {
  uint64_t issued = 0;
  Read(piece, issued, histories);
  Normalise(bounds_, issued, histories);
}

void ProcessDetail::Unpack(uint64_t piece, Timing& timing) const {
  Read(piece, timing);
  Normalise(bounds_, timing);
}

void ProcessDetail::Unpack(uint64_t piece, Training& training) const {
  Read(piece, training);
  Normalise(training);
}

}  // namespace ncclspy::snapshot
