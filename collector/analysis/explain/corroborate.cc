#include "collector/analysis/explain/corroborate.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "collector/analysis/explain/device_reports.h"
#include "collector/model/wording.h"

namespace ncclspy {

void Corroborate(const Job& job, const std::vector<std::string>& suspect_hosts, Verdict& verdict) {
  constexpr size_t kMostQuoted = 2;
  if (verdict.kind != Kind::kStalled && verdict.kind != Kind::kEnvironment &&
      verdict.kind != Kind::kCrashed)
    return;
  std::vector<const Event*> reports;
  for (const Event& event : job.events) {
    if (IsDeviceReport(event) && std::ranges::binary_search(suspect_hosts, event.host) &&
        ConcernsJob(job, event))
      reports.push_back(&event);
  }
  if (reports.empty()) return;
  std::ranges::stable_partition(reports, [](const Event* e) { return ShowsBrokenDevice(*e); });
  std::vector<std::string> quotes(std::min(reports.size(), kMostQuoted));
  for (size_t i = 0; i < quotes.size(); ++i) quotes[i] = DescribeDeviceReport(job, *reports[i]);
  if (reports.size() > kMostQuoted)
    quotes.push_back("and " + Counted(reports.size() - kMostQuoted, "more warning"));
  verdict.reasons.push_back(absl::StrCat("Also, ", absl::StrJoin(quotes, "; "), "."));
}

}  // namespace ncclspy
