#include "collector/operate/doctor/program_checks.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "collector/base/files.h"
#include "collector/base/subprocess.h"
#include "collector/operate/doctor/elf_linkage.h"
#include "collector/operate/doctor/load_order_checks.h"

namespace ncclspy {
namespace {

struct Framework {
  const char* module;
  const char* title;
  const char* libraries;  // A glob within the package, of the files that call NCCL.
  const char* bypass;     // Its traffic that NCCL never carries.
};

constexpr Framework kFrameworks[] = {
    {"torch", "PyTorch", "lib/libtorch_[ch][ui][dp]*.so", nullptr},
    {"jax_cuda12_plugin", "JAX", "../jax_plugins/xla_cuda12/*.so", nullptr},
    {"jax_cuda13_plugin", "JAX", "../jax_plugins/xla_cuda13/*.so", nullptr},
    {"tensorflow", "TensorFlow", "libtensorflow_*.so.*", nullptr},
    {"horovod", "Horovod", "*/mpi_lib*.so", nullptr},
    {"cupy_backends", "CuPy", "cuda/libs/nccl*.so", nullptr},
    {"vllm", "vLLM", "",
     "its own, FlashInfer's, a fused and a symmetric-memory all-reduce, unless given "
     "--disable-custom-all-reduce -cc.pass_config.fuse_allreduce_rms=false, with "
     "VLLM_ALLREDUCE_USE_FLASHINFER=0 and VLLM_ALLREDUCE_USE_SYMM_MEM=0"},
    {"sglang", "SGLang", "", "its custom all-reduce, unless given --disable-custom-all-reduce"},
    {"deep_ep", "DeepEP", "", "its dispatch and combine kernels"},
};

// Takes pairs of a module and a glob. Prints a line for each module found: its name, then its
// files.
constexpr char kFindFrameworks[] = R"(
import glob, importlib.util, sys
for module, pattern in zip(sys.argv[1::2], sys.argv[2::2]):
    spec = importlib.util.find_spec(module)
    folders = list(spec.submodule_search_locations or []) if spec else []
    if folders:
        files = glob.glob(glob.escape(folders[0]) + "/" + pattern) if pattern else []
        print("framework", module, *files, sep="\t")
)";

NcclLinkage StrongestLinkage(const std::vector<std::string>& files) {
  NcclLinkage linkage = NcclLinkage::kNone;
  for (const std::string& file : files) {
    const auto facts = ReadElfFacts(file);
    if (facts.ok() && !facts->is_nccl_itself) linkage = std::max(linkage, facts->linkage);
  }
  return linkage;
}

Check LinkageCheck(const std::string& who, NcclLinkage linkage) {
  switch (linkage) {
    case NcclLinkage::kShared:
      return {Health::kOk, who + " links NCCL as a shared library, so the preload sees its calls."};
    case NcclLinkage::kLoadedAtRunTime:
      return {Health::kOk, who + " loads NCCL at run time, which the preload follows."};
    case NcclLinkage::kStatic:
      if (const char* transport = std::getenv("NCCLSPY_TRANSPORT");
          transport != nullptr && transport == std::string_view("1"))
        return {Health::kNote, who +
                                   " has NCCL linked in statically. From NCCL 2.27 on, "
                                   "NCCLSPY_TRANSPORT shows most of its calls."};
      return {Health::kError, who + " has NCCL linked in statically, so the preload cannot see it.",
              Code::kNcclStatic};
    default:
      return {Health::kWarning, who + " shows no use of NCCL.", Code::kNcclNotFound};
  }
}

absl::StatusOr<Checks> CheckPython(const std::string& python) {
  std::vector<std::string> command = {python, "-c", kFindFrameworks};
  for (const Framework& framework : kFrameworks) {
    command.insert(command.end(), {framework.module, framework.libraries});
  }
  const auto found = RunProgram(command, {.timeout = 60 * kSecond});
  if (!found.ok()) return found.status();
  if (!found->succeeded()) return absl::UnavailableError(python + " failed: " + found->Failure());

  Checks checks;
  for (const auto line : absl::StrSplit(found->output, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, '\t');
    if (fields.size() < 2 || fields[0] != "framework") continue;
    const Framework* framework = std::ranges::find(kFrameworks, fields[1], &Framework::module);
    if (framework == std::end(kFrameworks)) continue;
    if (framework->bypass != nullptr) {
      checks.push_back(
          {Health::kWarning,
           absl::StrCat(framework->title, " bypasses NCCL with ", framework->bypass, "."),
           Code::kNcclBypassed});
      continue;
    }
    const NcclLinkage linkage = StrongestLinkage({fields.begin() + 2, fields.end()});
    checks.push_back(LinkageCheck(framework->title, linkage));
    if (fields[1] == "torch") {
      checks.push_back(
          {Health::kNote, "Process groups on Gloo or MPI bypass NCCL, and are not seen."});
    }
  }
  if (checks.empty()) {
    checks.push_back({Health::kWarning, python + " has no framework that is known to use NCCL.",
                      Code::kNcclNotFound});
  }
  return checks;
}

// The program and the libraries that it needs.
std::vector<std::string> WithDependencies(const std::string& program) {
  std::vector<std::string> files = {program};
  const auto listed = RunProgram({"ldd", program});
  const std::string lines = listed.ok() ? listed->output : "";
  for (const auto line : absl::StrSplit(lines, '\n')) {
    const size_t arrow = line.find("=> /");
    if (arrow != line.npos)
      files.emplace_back(line.substr(arrow + 3, line.rfind(" (") - arrow - 3));
  }
  return files;
}

Checks CheckBinary(const std::string& path, const ElfFacts& facts) {
  struct stat file{};
  stat(path.c_str(), &file);
  const bool changes_identity = ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) ||
                                ((file.st_mode & S_ISGID) != 0 && file.st_gid != getgid());
  if (!facts.has_dynamic_loader || changes_identity) {
    return {{Health::kError,
             path +
                 (changes_identity ? " is set-user-ID or set-group-ID" : " is a static program") +
                 ", so it ignores LD_PRELOAD.",
             Code::kPreloadUnusable}};
  }
  const std::vector<std::string> files = WithDependencies(path);
  Checks checks = CheckLoadOrder(path, facts, files);
  checks.insert(checks.begin(), LinkageCheck(path, StrongestLinkage(files)));
  return checks;
}

bool IsNamedPython(const std::string& path) {
  return Path(path).filename().string().starts_with("python");
}

// From "#!/opt/venv/bin/python" or "#!/usr/bin/env python3". Empty for any other file.
std::string PythonOfScript(const std::string& path) {
  const std::string start = ReadFileStart(path, 512).value_or("");
  if (!start.starts_with("#!")) return "";
  const std::vector<std::string> words =
      absl::StrSplit(start.substr(2, start.find('\n') - 2), ' ', absl::SkipEmpty());
  const auto python = std::ranges::find_if(words, IsNamedPython);
  return python == words.end() ? "" : *python;
}

}  // namespace

absl::StatusOr<Checks> CheckProgram(const std::string& program) {
  const auto refuse = [&](const std::string& reason) {
    return absl::InvalidArgumentError(
        absl::StrCat(program, reason, ". Give the Python or the binary that the job runs."));
  };
  const std::string path = FindProgram(program);
  if (path.empty()) return refuse(" is not an executable file, nor on PATH");
  if (IsNamedPython(path)) return CheckPython(path);
  if (const std::string python = PythonOfScript(path); !python.empty()) return CheckPython(python);
  const auto facts = ReadElfFacts(path);
  if (absl::IsInvalidArgument(facts.status()))
    return refuse(" is neither a binary nor a Python script");
  if (!facts.ok()) return facts.status();
  return CheckBinary(path, *facts);
}

}  // namespace ncclspy
