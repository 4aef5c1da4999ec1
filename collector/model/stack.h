#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace ncclspy {

struct Frame {
  std::string function;  // Demangled. Empty when no symbol was found.
  std::string file;      // Empty for a native frame without line information.
  int line = 0;
  std::string module;   // Native frames: the path of the executable or library.
  uint64_t offset = 0;  // Native frames: the address within `module`.

  bool operator==(const Frame&) const = default;
};

// Frames run innermost first.
struct Stack {
  uint64_t site = 0;  // Equal on every rank and host for the same call site; 0 when not known.
  // On one of autograd's threads, these go on into the frames that called backward().
  std::vector<Frame> python;
  std::vector<Frame> native;
  // The call came from a thread without Python frames, so `python` is the process's
  // last Python site before it.
  bool python_is_earlier = false;

  bool operator==(const Stack&) const = default;
};

// Readers share equal stacks between processes: thousands of ranks run the same code.
using StackRef = std::shared_ptr<const Stack>;

// The Python frames where there are any, else the native ones.
const std::vector<Frame>& MainFrames(const Stack& stack);

// Whose code a frame is, from the least to the most useful to point at.
enum class Author : uint8_t {
  kRuntime,  // PyTorch's, NCCL's or a language's.
  kPackage,  // Installed, or a known framework's clone.
  kUser,
};

// One for each of the main frames.
std::vector<Author> AuthorsOf(const Stack& stack);

// Whether the frame is PyTorch's, NCCL's or a language runtime's.
bool IsFrameworkFrame(const Frame& frame);

// The standard library, and code that was generated: a dataclass's, a graph's, a kernel's.
bool IsPythonsOwn(const Frame& frame);

// Whether a framework's Python frame only passes a call on, as a decorator's does.
bool IsWrapper(const Frame& frame);

// The innermost frame that belongs to the user, or else to a package. A thread that runs only
// PyTorch gives the function that it was started for. Null without frames.
const Frame* UserFrame(const Stack& stack);

// Whether it is a Python frame in a file whose path holds `file`, and, unless that is empty, in
// `function` of any class.
bool IsIn(const Frame& frame, std::string_view file, std::string_view function = "");
bool PassesThrough(const Stack& stack, std::string_view file, std::string_view function = "");

bool IsModuleCall(const Frame& frame);  // Where PyTorch runs a module's hooks and its forward.
bool IsInBackwardPass(const Stack& stack);
bool IsGradientBucket(const Stack& stack);    // DDP's.
bool IsPipelineTransfer(const Stack& stack);  // By PyTorch's, Megatron's or DeepSpeed's schedule.

// "step" for "Optimizer.step". Python puts the class before the name from 3.11.
std::string_view WithoutClass(std::string_view function);

// "train.py:263", or "libfoo.so+0x1a2b" without line information.
std::string FormatLocation(const Frame& frame);

// The location of the stack's UserFrame, or `otherwise` without a stack or frames.
std::string UserLine(const Stack* stack, std::string_view otherwise = "");

}  // namespace ncclspy
