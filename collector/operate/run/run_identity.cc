#include "collector/operate/run/run_identity.h"

#include <zlib.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "collector/sources/live/launcher_variables.h"

namespace ncclspy {
namespace {

// The number of ranks that a launcher started along with this one, and this one's rank.
constexpr std::pair<const char*, const char*> kSizeAndRankVariables[] = {
    {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID"},
    {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
    {"PMI_SIZE", "PMI_RANK"},
    {"LOCAL_WORLD_SIZE", "LOCAL_RANK"},
};

bool IsOneOfSeveral(const Variables& environment) {
  return std::ranges::any_of(kSizeAndRankVariables, [&](const auto& names) {
    int size = 0;
    return absl::SimpleAtoi(VariableIn(environment, names.first), &size) && size > 1 &&
           environment.contains(names.second);
  });
}

std::vector<std::string> WrappersIn(const std::string& value) {
  return absl::StrSplit(value, ',', absl::SkipEmpty());
}

}  // namespace

uint64_t StableHash(const std::string& text) {
  const auto* bytes = reinterpret_cast<const Bytef*>(text.data());
  return uint64_t{crc32_z(0, bytes, text.size())} << 32 | adler32_z(1, bytes, text.size());
}

RunIdentity IdentifyRun(const Variables& environment, uint64_t nonce) {
  const std::string launch = LaunchFingerprint(environment);
  const std::string outer = VariableIn(environment, kRunVariable);
  RunIdentity identity{.runs_outside = WrappersIn(outer).size(),
                       .has_siblings = !launch.empty() && IsOneOfSeveral(environment)};
  if (identity.has_siblings) identity.step = absl::StrCat(absl::Hex(StableHash(launch)));
  // A wrapper around this one sees the same launcher variables, and is no sibling.
  identity.launch = absl::StrCat(absl::Hex(
      identity.has_siblings ? StableHash(absl::StrCat(launch, identity.runs_outside)) : nonce));
  identity.wrapper = absl::StrCat(identity.launch, ".", absl::Hex(nonce));
  identity.variable = absl::StrCat(identity.wrapper, outer.empty() ? "" : ",", outer);
  return identity;
}

std::optional<Wrapping> RunIdentity::FindIn(const std::string& value) const {
  const std::vector<std::string> wrappers = WrappersIn(value);
  for (size_t inside = 0; inside < wrappers.size(); ++inside) {
    if (wrappers[inside].starts_with(launch + ".")) return Wrapping{wrappers[inside], inside};
  }
  return std::nullopt;
}

}  // namespace ncclspy
