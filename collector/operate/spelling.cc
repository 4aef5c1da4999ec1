#include "collector/operate/spelling.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"

namespace ncclspy {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter != b[j - 1])});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

std::string SuggestSpelling(const std::string& typed, const std::vector<std::string>& candidates) {
  const auto distance = [&](const std::string& candidate) {
    return typed.size() > 3 && candidate.starts_with(typed) ? 1 : EditDistance(typed, candidate);
  };
  const auto best = std::ranges::min_element(candidates, {}, distance);
  if (best == candidates.end() || distance(*best) > 2 || distance(*best) >= typed.size()) return "";
  return absl::StrCat(" Did you mean ", *best, "?");
}

}  // namespace ncclspy
