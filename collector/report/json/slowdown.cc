#include "collector/report/json/slowdown.h"

#include "collector/model/names.h"
#include "collector/report/json/calls.h"

namespace ncclspy {

void WriteSlowdownFields(JsonWriter& json, const Slowdown& slowdown) {
  json.Field("pattern", Name(slowdown.pattern));
  json.Field("ranks", slowdown.ranks);
  json.Field("lost_fraction", slowdown.lost_fraction);
  json.Field("is_minimum", slowdown.is_minimum);
  json.Field("lost_to_imbalance", slowdown.lost_to_imbalance);
  json.Field("hosts", slowdown.hosts);
  json.Field("summary", slowdown.summary);
  json.Field("reasons", slowdown.reasons);
  json.Field("timed_by", NameFrom({"host", "gpu"}, slowdown.timed_by));
  json.Field("counted_by", NameFrom({"rounds_of_calls", "backward_passes", "optimizer_steps"},
                                    slowdown.counted_by));
  json.Field("first_step", slowdown.first_step);
  json.Field("last_step", slowdown.last_step);
  json.Field("step_seconds", slowdown.step_seconds);
  json.Field("since_step", slowdown.since_step);
  if (!slowdown.stretch) return;
  const CodeStretch& stretch = *slowdown.stretch;
  json.Object("stretch", [&] {
    json.Field("seconds", stretch.time);
    json.Field("usual_seconds", stretch.usual_time);
    json.Field("seconds_in_run", stretch.time_in_run);
    json.Object("from", [&] { WriteStackFields(json, stretch.from.get()); });
    json.Object("to", [&] { WriteStackFields(json, stretch.to.get()); });
  });
}

}  // namespace ncclspy
