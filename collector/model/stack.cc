#include "collector/model/stack.h"

#include <algorithm>
#include <initializer_list>
#include <ranges>

#include "absl/strings/str_cat.h"

namespace ncclspy {
namespace {

using Fragments = std::initializer_list<std::string_view>;

std::string_view BaseName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool ContainsAny(std::string_view text, Fragments fragments) {
  return std::ranges::any_of(fragments, [&](auto part) { return text.find(part) != text.npos; });
}

bool StartsWithAny(std::string_view text, Fragments prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

bool IsInstalled(std::string_view file) {
  return ContainsAny(file, {"/site-packages/", "/dist-packages/"});
}

Author AuthorOfPython(const Frame& frame) {
  if (IsPythonsOwn(frame) || frame.file.starts_with("torch/") ||
      ContainsAny(frame.file,
                  {"-packages/torch/", "/torch/distributed/", "/torch/nn/", "/torch/utils/",
                   "/torch/autograd/", "-packages/jax/", "-packages/tensorflow/"})) {
    return Author::kRuntime;
  }
  return IsInstalled(frame.file) ? Author::kPackage : Author::kUser;
}

Author AuthorOfNative(const Frame& frame) {
  if (StartsWithAny(BaseName(frame.module),
                    {"libnccl", "librccl", "libtorch", "libc10", "libcuda", "libc.so", "libc-2",
                     "libpthread", "libstdc++", "libffi", "_ctypes", "libpython", "python"}) ||
      ContainsAny(frame.file, {"/include/c++/"})) {
    return Author::kRuntime;
  }
  return frame.file.empty() ? Author::kPackage : Author::kUser;
}

Author AuthorOf(const Frame& frame) {
  return frame.module.empty() ? AuthorOfPython(frame) : AuthorOfNative(frame);
}

// People name folders of their own "lightning" or "transformers" too. So a folder is a framework's
// clone only if the stack passes through one of the parts by which that framework is entered.
struct Framework {
  std::string_view folder;
  std::vector<std::string_view> parts;
  Author author = Author::kPackage;
};

const std::vector<Framework>& Frameworks() {
  static const std::vector<Framework> kFrameworks = {
      {"/torch/", {"distributed/", "autograd/", "nn/", "_tensor.py", "_ops.py"}, Author::kRuntime},
      {"/transformers/",
       {"trainer.py", "training_args.py", "generation/", "modeling_utils.py", "models/",
        "integrations/"}},
      {"/accelerate/", {"accelerator.py", "state.py", "data_loader.py", "utils/operations.py"}},
      {"/lightning/", {"pytorch/", "fabric/"}},
      {"/pytorch_lightning/", {""}},
      {"/lightning_fabric/", {""}},
      {"/lightning_utilities/", {""}},
      {"/torchmetrics/", {"metric.py", "utilities/"}},
      {"/deepspeed/", {"runtime/", "comm/", "moe/", "__init__.py"}},
      {"/megatron/", {"core/", "training/", "legacy/", "mpu/", "training.py"}},
      {"/transformer_engine/", {"pytorch/", "jax/"}},
      {"/apex/", {"transformer/", "parallel/", "contrib/"}},
      {"/peft/", {"peft_model.py", "tuners/"}},
      {"/trl/", {"trainer/"}},
      {"/torchtitan/", {"components/", "distributed/", "train.py", "trainer.py"}},
      {"/vllm/", {"distributed/", "model_executor/"}},
      {"/sglang/", {"srt/"}},
  };
  return kFrameworks;
}

// Where the frame shows a framework's clone, gives every frame in that folder to the framework.
void AttributeClone(const Frame& frame, const std::vector<Frame>& frames,
                    std::vector<Author>& authors) {
  const std::string_view file = frame.file;
  for (const Framework& framework : Frameworks()) {
    const size_t start = file.rfind(framework.folder);
    if (start == file.npos) continue;
    const std::string_view root = file.substr(0, start + framework.folder.size());
    const auto is_there = [&](auto part) { return file.substr(root.size()).starts_with(part); };
    // Whatever holds the script that was started is the user's project.
    if (std::ranges::none_of(framework.parts, is_there) ||
        (frames.back().function == "<module>" && frames.back().file.starts_with(root)))
      continue;
    for (size_t i = 0; i < frames.size(); ++i) {
      if (frames[i].file.starts_with(root)) authors[i] = std::min(authors[i], framework.author);
    }
  }
}

// A console script in bin/ only starts an installed package, as `python -c` starts a child of
// multiprocessing.
bool OnlyStartsAnother(const std::vector<Frame>& frames) {
  const Frame& first = frames.back();
  return (ContainsAny(first.file, {"/bin/"}) && !first.file.ends_with(".py")) ||
         (first.file == "<string>" && frames.size() > 1 &&
          IsIn(frames[frames.size() - 2], "/multiprocessing/"));
}

}  // namespace

const std::vector<Frame>& MainFrames(const Stack& stack) {
  return stack.python.empty() ? stack.native : stack.python;
}

std::vector<Author> AuthorsOf(const Stack& stack) {
  std::vector<Author> authors;
  authors.reserve(MainFrames(stack).size());
  for (const Frame& frame : MainFrames(stack)) authors.push_back(AuthorOf(frame));
  for (const Frame& frame : stack.python) {
    if (!IsInstalled(frame.file)) AttributeClone(frame, stack.python, authors);
  }
  if (!stack.python.empty() && OnlyStartsAnother(stack.python)) authors.back() = Author::kRuntime;
  return authors;
}

bool IsFrameworkFrame(const Frame& frame) { return AuthorOf(frame) == Author::kRuntime; }

bool IsPythonsOwn(const Frame& frame) {
  return StartsWithAny(frame.file, {"<frozen ", "<eval_with_key>"}) ||
         (frame.file == "<string>" && WithoutClass(frame.function) == "__init__") ||
         (!IsInstalled(frame.file) &&
          ContainsAny(frame.file, {"/lib/python3", "/lib64/python3", "/torchinductor_"}));
}

bool IsWrapper(const Frame& frame) {
  const std::string_view name = WithoutClass(frame.function);
  constexpr std::string_view kNames[] = {"__call__", "_call_impl", "_fn",
                                         "apply",    "inner",      "redispatch"};
  return name.starts_with('<') || std::ranges::count(kNames, name) > 0 ||
         ContainsAny(name, {"wrapper", "wrapped", "decorat"}) ||
         ContainsAny(frame.function, {"<locals>"}) || IsIn(frame, "/torch/autograd/graph.py") ||
         IsIn(frame, "/torch/utils/_contextlib.py") || name == "no_grad" || name == "enable_grad";
}

const Frame* UserFrame(const Stack& stack) {
  const std::vector<Frame>& frames = MainFrames(stack);
  if (frames.empty()) return nullptr;
  const std::vector<Author> authors = AuthorsOf(stack);
  const auto best = std::ranges::max_element(authors);
  if (*best == Author::kRuntime) {
    for (const Frame& frame : stack.python | std::views::reverse) {
      if (!IsPythonsOwn(frame) && !IsWrapper(frame)) return &frame;
    }
  }
  return &frames[best - authors.begin()];
}

bool IsIn(const Frame& frame, std::string_view file, std::string_view function) {
  // Some dumps have paths that begin at the package.
  return (ContainsAny(frame.file, {file}) || frame.file.starts_with(file.substr(1))) &&
         (function.empty() || WithoutClass(frame.function) == function);
}

bool PassesThrough(const Stack& stack, std::string_view file, std::string_view function) {
  return !stack.python_is_earlier && std::ranges::any_of(stack.python, [&](const Frame& frame) {
    return IsIn(frame, file, function);
  });
}

bool IsModuleCall(const Frame& frame) {
  return IsIn(frame, "/torch/nn/modules/module.py") && frame.function.ends_with("_call_impl");
}

bool IsInBackwardPass(const Stack& stack) {
  return PassesThrough(stack, "/torch/autograd/__init__.py") ||
         std::ranges::any_of(stack.native, [](const Frame& frame) {
           return ContainsAny(frame.function, {"torch::autograd::Engine"});
         });
}

// The reducer also calls from the forward pass, when it rebuilds its buckets.
bool IsGradientBucket(const Stack& stack) {
  const bool may_be = stack.python.empty() || stack.python_is_earlier ||
                      IsIn(stack.python.front(), "/torch/autograd/");
  return may_be && std::ranges::any_of(stack.native, [](const Frame& frame) {
           return ContainsAny(frame.function, {"c10d::Reducer"});
         });
}

bool IsPipelineTransfer(const Stack& stack) {
  return PassesThrough(stack, "/distributed/pipelining/schedules.py", "_batch_p2p") ||
         PassesThrough(stack, "/pipeline_parallel/p2p_communication.py") ||
         PassesThrough(stack, "/deepspeed/runtime/pipe/p2p.py");
}

std::string_view WithoutClass(std::string_view function) {
  return function.substr(function.rfind('.') + 1);
}

std::string FormatLocation(const Frame& frame) {
  if (!frame.file.empty()) return absl::StrCat(std::string(BaseName(frame.file)), ":", frame.line);
  return absl::StrCat(std::string(BaseName(frame.module)), "+0x", absl::Hex(frame.offset));
}

std::string UserLine(const Stack* stack, std::string_view otherwise) {
  const Frame* frame = stack != nullptr ? UserFrame(*stack) : nullptr;
  return frame != nullptr ? FormatLocation(*frame) : std::string(otherwise);
}

}  // namespace ncclspy
