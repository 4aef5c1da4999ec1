#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "collector/model/stack.h"

// Stacks on one line, outermost first, such as "train.py:14 <module> > Trainer.train > ... >
// barrier". The user's frames have their line, wrappers are left out, and "..." stands for frames
// that say little or do not fit `columns`.
namespace ncclspy {

// The user's line and the framework function that it called: "train.py:263 save > save_checkpoint".
// Empty without frames.
std::string DescribeSite(const Stack& stack);

// DescribeSite, and the innermost functions beneath it, which say what a live thread is doing.
std::string DescribeStand(const Stack& stack, size_t columns);

// The framework function that the user's line called, or null.
const Frame* CalledFrame(const Stack& stack);

// All that lies beneath the user's frame, beginning with "> ". Empty if that is nothing.
std::string DescribeCallees(const Stack& stack, size_t columns);

// How many frames, from the outermost, are the same in both.
size_t SharedDepth(const Stack& a, const Stack& b);

struct PartingPaths {
  // Up to where the stacks part. Empty if they part in the user's code, which says enough.
  std::string shared;
  // One per stack, from there on. After a shared part, each begins with "> " or is empty.
  std::vector<std::string> own;
};
// Null stacks get empty paths.
PartingPaths DescribeParting(std::span<const Stack* const> stacks, size_t columns);

// DescribeSite of each. Where several would read alike, they get the frames that tell them apart,
// as far as those fit. The cost is quadratic.
std::vector<std::string> DescribeSitesApart(std::span<const Stack* const> stacks, size_t columns);

}  // namespace ncclspy
