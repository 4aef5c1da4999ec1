#pragma once

#include <functional>
#include <string>
#include <vector>

#include "collector/model/stack.h"

namespace ncclspy {

inline Frame Installed(const std::string& file, const std::string& function, int line = 1) {
  return {function, "/v/lib/python3.11/site-packages/" + file, line};
}

inline Frame Own(int line, const std::string& function = "<module>") {
  return {function, "/job/train.py", line};
}

inline Frame Collective(const std::string& function) {
  return Installed("torch/distributed/distributed_c10d.py", function);
}

// The frames are given outermost first.
inline Stack PythonStack(const std::vector<Frame>& frames) {
  Stack stack{.python = {frames.rbegin(), frames.rend()}};
  for (const Frame& frame : frames)
    stack.site = 31 * stack.site + std::hash<std::string>()(frame.function) + frame.line;
  return stack;
}

inline Stack GradientBucketFrom(int line) {
  Stack stack = PythonStack({Own(line), Installed("torch/_tensor.py", "Tensor.backward"),
                             Installed("torch/autograd/__init__.py", "backward"),
                             Installed("torch/autograd/graph.py", "_engine_run_backward")});
  stack.native = {{.function = "c10d::Reducer::all_reduce_bucket()", .module = "libtorch_cpu.so"}};
  return stack;
}

}  // namespace ncclspy
