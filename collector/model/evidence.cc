#include "collector/model/evidence.h"

#include <algorithm>
#include <iterator>

#include "collector/model/names.h"

namespace ncclspy {

const char* Name(Liveness liveness) {
  return NameFrom({"alive", "exited", "dead", "unseen"}, liveness);
}

const char* Name(Severity severity) { return NameFrom({"error", "warning", "info"}, severity); }

void Evidence::Append(Evidence&& more) {
  std::ranges::move(more.processes, std::back_inserter(processes));
  std::ranges::move(more.events, std::back_inserter(events));
  std::ranges::move(more.gaps, std::back_inserter(gaps));
  for (auto& [gap, keys] : more.processes_by_gap) processes_by_gap[gap].merge(keys);
}

}  // namespace ncclspy
