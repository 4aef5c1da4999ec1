#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

// How ranks and numbers are written, in findings and reports alike.
namespace ncclspy {

// Ascending ranks as "0-3, 7, 9-15". After `most_ranges` ranges it ends "and 120 more".
std::string FormatRanges(const std::vector<int>& ranks, size_t most_ranges = 6);

// "rank 3" or "ranks 0-2, 5".
std::string FormatRanks(const std::vector<int>& ranks, size_t most_ranges = 6);

// "Rank 3 has" or "Ranks 1-2 have". Without `plural`, the verb serves for both.
std::string RanksThat(const std::vector<int>& ranks, const char* singular,
                      const char* plural = nullptr);

// The ranks in ascending order, each once.
std::vector<int> Ascending(std::vector<int> ranks);

// "99,500".
std::string FormatCount(uint64_t count);

// "1 call" or "99,500 calls".
std::string Counted(uint64_t count, const std::string& noun);

// "SIGSEGV", or "signal 40".
std::string SignalName(int signal);

// The text with a capital first letter.
std::string Capitalised(std::string text);

}  // namespace ncclspy
