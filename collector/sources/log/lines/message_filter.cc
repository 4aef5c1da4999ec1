#include "collector/sources/log/lines/message_filter.h"

#include <utility>

namespace ncclspy {
namespace {

constexpr std::pair<std::string_view, uint32_t> kCueAnchors[] = {
    {"NCCL INFO", kCueNccl},
    {"NCCL WARN", kCueNccl},
    {"NCCL ATTN", kCueNccl},
    {"Destroy COMPLETE", kCueNcclEnd},
    {"sendbuff", kCueNcclCall},
    {"[nranks=", kCueNcclCall},
    {"NCCL version", kCueNcclStart},
    {"WorkNCCL(SeqNum", kCueWatchdog},
    {"last enqueued", kCueWatchdog},
    {"recorder dump signal", kCueWatchdog},
    {"NCCL operations have failed", kCueWatchdog},
    {"[TC][rank=", kCueWatchdog},
    {"trace of the failed collective:", kCueWorkStack},
    {"taking the entire process down", kCueTakenDown},
    {"is running collective", kCueFingerprint},
    {"Traceback (most recent call last)", kCueTraceback},
    {"Exception ignored", kCueIgnoredException},
    {"- Logging error -", kCueIgnoredException},
    {"the above exception", kCueChainedException},
    {"exitcode", kCueExit},
    {"(local_rank:", kCueExit},
    {"closing signal", kCueExit | kCueLauncher},
    {"forcefully exiting", kCueExit},
    {"Root Cause (first", kCueExit | kCueLauncher},
    {"noticed that process rank", kCueExit},
    {"Process name:", kCueExit},
    {"srun: Terminating", kCueExit},
    {"CANCELLED AT", kCueExit},
    {"Job step aborted", kCueExit},
    {"died unexpectedly", kCueExit},
    {"died, exit code", kCueExit},
    {"crashed with exit code", kCueExit},
    {"process unexpectedly failed", kCueExit},
    {"MPI_ABORT was invoked", kCueExit},
    {"exited due to process rank", kCueExit},
    {"the trainer process with rank", kCueExit},
    {"Container rank", kCueExit},
    {"Killing subprocess", kCueExit | kCueLauncher},
    {"exits successfully", kCueCleanExit | kCueLauncher},
    {"srun: error:", kCueExit},
    {"terminated with", kCueExit},
    {"exits with return code", kCueExit | kCueLauncher},
    {"KILLED BY SIGNAL", kCueExit},
    {"BAD TERMINATION", kCueExit},
    {"GLOBAL_RANK:", kCueStartUp},
    {"distributed processes registered", kCueStartUp},
    {"world_size", kCueStartUp},
    {"world size", kCueStartUp},
    {"Num processes:", kCueStartUp},
    {"GPU number:", kCueStartUp},
    {"GPUs used:", kCueStartUp},
    {"devices (GPUs", kCueStartUp},
    {"Training in distributed mode", kCueStartUp},
    {"distributed init (rank", kCueStartUp},
    {"distributed training: True", kCueBackendStart},
    {"Setting OMP_NUM_THREADS", kCueStartUp | kCueLauncher},
    {"WORLD INFO DICT", kCueStartUp | kCueLauncher},
    {"num_local_procs=", kCueStartUp | kCueLauncher},
    {"were not passed to `accelerate launch`", kCueStartUp | kCueLauncher},
    {"Tracking run with wandb", kCueStartUp},
    {"# nThread", kCueDistributed},
    {"LLM engine (v", kCueStartUp | kCueDistributed},
    {"Application startup complete", kCueStartUp},
    {"is fired up and ready", kCueStartUp},
    {"above was a false-positive", kCueStartUp},
    {"Completed store-based barrier", kCueStartUp | kCueDistributed},
    {"client socket has connected", kCueStartUp | kCueDistributed},
    {"will restart worker group", kCueStartUp | kCueLauncher},
    {"torch.distributed.elastic", kCueLauncher},
    {"torch/distributed/elastic", kCueLauncher},
    {"torch.distributed.run", kCueLauncher},
    {"torch/distributed/run.py", kCueLauncher},
    {"multiprocessing/spawn.py", kCueLauncher},
    {"x across cluster]", kCueDeduplicated},
    {"ProcessGroupNCCL", kCueDistributed},
    {"] [c10d]", kCueDistributed},
    {"distributed_backend=", kCueBackendStart},
    {"Initializing TorchBackend", kCueBackendStart},
    {"Avg bus bandwidth", kCueDistributed | kCueSoundsFinal},
    {"is using nccl==", kCueDistributed},
    {"] [launch.py:", kCueDistributed},
    {"DeepSpeed info:", kCueDistributed},
    {"** Running training **", kCueBackendStart},
    {"train_runtime", kCueDistributed},
    {"GPU Compute Capability:", kCueDistributed},
    {"[Gloo] Rank", kCueBackendStart},
    {"Building device mesh", kCueDistributed},
    {"cuda(id=1)", kCueDistributed},
    {"CudaDevice(id=1)", kCueDistributed},
    {"Application shutdown complete", kCueSoundsFinal},
    {"failed to shutdown the rendezvous", kCueSoundsFinal},
    {"training finished", kCueSoundsFinal},
    {"training complete", kCueSoundsFinal},
    {"Successfully completed.", kCueSoundsFinal},
    {"waiting for remainder of ranks", kCueStallReport},
    {"missing ranks:", kCueStallReport},
    {"Stalled ranks:", kCueStallReport},
    {"Acquire clique", kCueStallReport},
    {"driver version", kCueRasReport},
    {"Communicators...", kCueRasReport},
    {"\"nccl_version\"", kCueRasReport},
};

std::string Spaceless(std::string_view text) {
  std::string squeezed(text);
  std::erase(squeezed, ' ');
  return squeezed;
}

}  // namespace

MessageFilter::MessageFilter()
    : targets_(AllTargets()), anchors_(Anchors(false)), spaceless_anchors_(Anchors(true)) {}

std::vector<MessageFilter::Target> MessageFilter::AllTargets() {
  std::vector<Target> targets;
  for (const auto& [anchor, cues] : kCueAnchors) targets.push_back({anchor, cues});
  for (const CatalogueEntry& entry : Catalogue()) {
    for (const LogPattern& pattern : entry.patterns) {
      targets.push_back({pattern.anchor, 0, &entry, &pattern});
    }
  }
  return targets;
}

std::vector<std::string> MessageFilter::Anchors(bool without_spaces) const {
  std::vector<std::string> anchors;
  anchors.reserve(targets_.size());
  for (const Target& target : targets_) {
    anchors.push_back(without_spaces ? Spaceless(target.anchor) : std::string(target.anchor));
  }
  return anchors;
}

bool MessageFilter::Scan(std::string_view text, bool ignore_spaces) {
  if (ignore_spaces) {
    spaceless_anchors_.Find(Spaceless(text), found_);
  } else {
    anchors_.Find(text, found_);
  }
  cues_ = 0;
  for (const int target : found_) cues_ |= targets_[target].cues;
  return !found_.empty();
}

const std::vector<CatalogueMatch>& MessageFilter::Matches(std::string_view text) {
  matches_.clear();
  for (const int found : found_) {
    Target& target = targets_[found];
    if (target.entry == nullptr) continue;
    if (!matches_.empty() && matches_.back().entry == target.entry) continue;
    if (!target.pattern->expression.empty()) {
      if (!target.expression) {
        target.expression =
            std::make_unique<LogExpression>(target.pattern->expression, LogExpression::kAnyCase);
      }
      if (!target.expression->OccursIn(text)) continue;
    }
    matches_.push_back({target.entry, target.pattern, target.expression.get()});
  }
  return matches_;
}

}  // namespace ncclspy
