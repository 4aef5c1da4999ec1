#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ncclspy {

// Finds which of many fixed strings a text holds, ignoring case. It is the filter that keeps most
// lines away from regular expressions, and looks at only every fourth position.
class AnchorSet {
 public:
  static constexpr size_t kShortestAnchor = 8;

  // Anchors shorter than kShortestAnchor are never found.
  explicit AnchorSet(std::vector<std::string> anchors);

  // Sets `found` to the positions, in the constructor's list, of those that occur; ascending.
  void Find(std::string_view text, std::vector<int>& found) const;

 private:
  // An anchor that may begin `offset` bytes before a sampled position.
  struct Candidate {
    uint64_t head = 0;  // Its first bytes, with the bit that tells cases apart set.
    uint16_t anchor = 0;
    uint16_t offset = 0;
    uint16_t next = 0;  // In the same slot; 0 ends the chain.
  };

  std::vector<std::string> anchors_;
  std::vector<Candidate> candidates_;
  std::vector<uint16_t> slots_;  // By the hash of a few bytes: the first candidate, or 0.
};

}  // namespace ncclspy
