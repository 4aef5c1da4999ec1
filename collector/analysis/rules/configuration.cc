#include "collector/analysis/rules/configuration.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "collector/analysis/rules/rules.h"
#include "collector/model/queries.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// Settings that name a rank's own file, device or place.
bool DiffersByDesign(const std::string& name) {
  return !name.starts_with("NCCL_") || name.starts_with("NCCL_DEBUG") || name.ends_with("_FILE") ||
         name == "NCCL_HOSTID" || name == "NCCL_IB_HCA";
}

}  // namespace

std::string ListValues(const RanksByValue& ranks_by_value) {
  constexpr size_t kMostValues = 4;
  std::vector<std::string> parts;
  for (const auto& [value, ranks] : ranks_by_value) {
    if (parts.size() == kMostValues) return absl::StrJoin(parts, "; ") + "; and others";
    parts.push_back(absl::StrCat(value, " on ", FormatRanks(Ascending(ranks))));
  }
  return absl::StrJoin(parts, "; ");
}

std::vector<int> Outvoted(const RanksByValue& ranks_by_value) {
  std::vector<int> all;
  for (const auto& [value, ranks] : ranks_by_value)
    all.insert(all.end(), ranks.begin(), ranks.end());
  for (const auto& [value, ranks] : ranks_by_value) {
    if (2 * ranks.size() <= all.size()) continue;
    const std::set<int> majority(ranks.begin(), ranks.end());
    std::erase_if(all, [&](int rank) { return majority.contains(rank); });
    return Ascending(std::move(all));
  }
  return {};
}

std::string VersionText(int code) {
  return absl::StrCat("NCCL ", code / 10000, ".", code / 100 % 100, ".", code % 100);
}

// Warns of NCCL versions and NCCL_* settings that differ between ranks.
void ProposeConfiguration(const Facts& facts, Proposals& proposals) {
  const Job& job = facts.job;
  RanksByValue versions;
  std::map<std::string, RanksByValue> settings;
  std::vector<int> recorded;
  for (const Rank& rank : job.ranks) {
    if (rank.process < 0) continue;
    const Process& process = job.processes[rank.process];
    if (process.nccl_version > 0) versions[VersionText(process.nccl_version)].push_back(rank.rank);
    // Until it calls NCCL, a rank may yet set them.
    if (!process.has(Facet::kSettings) ||
        std::ranges::count(process.memberships, Backend::kNccl, &Membership::backend) == 0)
      continue;
    recorded.push_back(rank.rank);
    for (const auto& [name, value] : process.settings) {
      if (!DiffersByDesign(name))
        settings[name][absl::StrCat("\"", value, "\"")].push_back(rank.rank);
    }
  }

  if (versions.size() > 1) {
    proposals.notes.Warn(Code::kNcclVersionMismatch,
                         absl::StrCat("Ranks run different versions: ", ListValues(versions), "."),
                         Outvoted(versions));
  }
  for (auto& [name, values] : settings) {
    std::set<int> unset(recorded.begin(), recorded.end());
    for (const auto& [value, ranks] : values) {
      for (const int rank : ranks) unset.erase(rank);
    }
    if (!unset.empty()) values["unset"].assign(unset.begin(), unset.end());
    if (values.size() < 2) continue;
    proposals.notes.Warn(Code::kSettingsDiffer,
                         absl::StrCat(name, " differs: ", ListValues(values), "."),
                         Outvoted(values));
  }
}

}  // namespace ncclspy
