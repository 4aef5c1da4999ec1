#include "collector/analysis/slowdown/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ncclspy {
namespace {

double ValueAtPlace(std::span<const double> values, size_t place) {
  if (values.empty()) return 0;
  std::vector<double> copy(values.begin(), values.end());
  std::ranges::nth_element(copy, copy.begin() + static_cast<ptrdiff_t>(place));
  return copy[place];
}

}  // namespace

double LowerMedian(std::span<const double> values) {
  return ValueAtPlace(values, (values.size() - 1) / 2);
}

double MidMedian(std::span<const double> values) {
  return (LowerMedian(values) + ValueAtPlace(values, values.size() / 2)) / 2;
}

double LowerThird(std::span<const double> values) {
  return ValueAtPlace(values, values.size() / 3);
}

double Mean(std::span<const double> values) {
  if (values.empty()) return 0;
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double TrimmedMean(std::span<const double> values) {
  std::vector<double> sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  if (sorted.size() > 1) sorted.resize(sorted.size() - 1 - sorted.size() / 20);
  return Mean(sorted);
}

double ChanceOfBeingLast(size_t some, size_t all, size_t times, size_t rounds) {
  const double p = static_cast<double>(some) / static_cast<double>(all);
  double log_exactly = static_cast<double>(rounds) * std::log(p);  // The binomial term for `k`.
  double at_least = 0;
  for (size_t k = rounds; k >= std::max<size_t>(times, 1); --k) {
    at_least += std::exp(log_exactly);
    log_exactly +=
        std::log(static_cast<double>(k) / static_cast<double>(rounds - k + 1) * (1 - p) / p);
  }
  return at_least * static_cast<double>(all);
}

}  // namespace ncclspy
