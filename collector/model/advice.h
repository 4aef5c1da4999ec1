#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace ncclspy {

// As for IsIn.
struct FrameMark {
  std::string_view file;
  std::string_view function;
  std::string_view known_as;  // Where the frame's name would not tell a user which it is.
};

// What to do about one recognisable situation. Where none is recognised, the code's fix serves.
struct Advice {
  enum Trigger : uint8_t {
    kStandsIn,    // The culprit's live stack has a mark.
    kOneSideIn,   // One side has a mark, and the other one of `against`, if there are any.
    kUserCalled,  // One side has a mark, which the user's code called after the sides parted.
    kNewLineIn,   // As kUserCalled, from a line that only this side has used, and only now.
    kBothIn,      // Both sides have a mark.
    kByName,      // The analysis recognises it from counts and calls.
  };

  std::string_view name;  // As the JSON report gives it.
  Trigger trigger = kByName;
  // {ranks} are those it concerns, {line} and {function} are what they called, and {others} and
  // {their line} are the other side's. {branch} is their first line after the sides part. {Ranks}
  // begins a sentence, and {Ranks are} brings its verb. {or join} is empty unless the job uses DDP.
  // {or early} is the entry "or_early", if the others are still in a loop.
  std::string_view text;
  std::vector<FrameMark> marks;
  std::vector<FrameMark> against;
};

// The first that applies is given.
std::span<const Advice> AdviceCatalogue();

// The name must be in the catalogue.
const Advice& AdviceNamed(std::string_view name);

}  // namespace ncclspy
