#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace ncclspy {

// Of an even number of values, the lower of the middle two: where half of the ranks are slow, the
// others show what is usual. All of these are 0 without values.
double LowerMedian(std::span<const double> values);
double MidMedian(std::span<const double> values);
double LowerThird(std::span<const double> values);
double Mean(std::span<const double> values);
// Without the highest twentieth, which are pauses rather than steps.
double TrimmedMean(std::span<const double> values);

// The chance that some `some` of `all` equal ranks are last in at least `times` of `rounds`.
double ChanceOfBeingLast(size_t some, size_t all, size_t times, size_t rounds);

// Low, because a long job is looked at again and again.
inline constexpr double kMostChance = 1e-4;

}  // namespace ncclspy
