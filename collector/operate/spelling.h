#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ncclspy {

size_t EditDistance(std::string_view a, std::string_view b);

// " Did you mean X?", or nothing when no candidate is close.
std::string SuggestSpelling(const std::string& typed, const std::vector<std::string>& candidates);

}  // namespace ncclspy
