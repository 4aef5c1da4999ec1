// make_snapshots FOLDER RANKS [FAULT]: writes a snapshot per node of a job, and prints the culprit.
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>

#include "collector/base/files.h"
#include "collector/base/parallel.h"
#include "collector/sources/snapshot/snapshot.h"
#include "tests/collector/scale/all_to_all_job.h"
#include "tests/collector/scale/synthetic_job.h"

namespace ncclspy::testing {
namespace {

constexpr int kPerNode = 8;

int WriteSnapshots(const std::string& folder, int ranks, const auto& job) {
  ParallelFor(ranks / kPerNode, [&](int node) {
    Evidence evidence;
    for (int i = 0; i < kPerNode; ++i)
      evidence.processes.push_back(job.MakeProcess(node * kPerNode + i));
    const std::string path = Path(folder) / ("node" + std::to_string(node) + kSnapshotExtension);
    if (const absl::Status status = WriteOutput(path, EncodeSnapshot(evidence)); !status.ok()) {
      std::fprintf(stderr, "%s\n", status.ToString().c_str());
      std::_Exit(2);
    }
  });
  std::printf("%d\n", job.culprit());
  return 0;
}

int Main(const std::string& folder, int ranks, const std::string& fault) {
  using enum SyntheticJob::Fault;
  const std::map<std::string, SyntheticJob::Fault> mixed = {{"missing", kMissing},
                                                            {"mismatch", kMismatch},
                                                            {"stall", kStall},
                                                            {"old-mismatch", kOldMismatch},
                                                            {"none", kNone}};
  const std::map<std::string, AllToAllJob::Fault> all_to_all = {
      {"all-to-all-missing", AllToAllJob::Fault::kMissing},
      {"all-to-all-sizes", AllToAllJob::Fault::kStaleSizes}};
  if (ranks > 0 && ranks % (kPerNode * SyntheticJob::kStages) == 0) {
    if (all_to_all.contains(fault))
      return WriteSnapshots(folder, ranks, AllToAllJob(ranks, all_to_all.at(fault)));
    if (mixed.contains(fault)) {
      return WriteSnapshots(folder, ranks,
                            SyntheticJob(ranks, kPerNode, /*layers=*/10, /*kept_calls=*/2000,
                                         /*stack_depth=*/30, mixed.at(fault)));
    }
  }
  std::fputs("usage: make_snapshots FOLDER RANKS [FAULT], where RANKS is a multiple of 32\n",
             stderr);
  return 2;
}

}  // namespace
}  // namespace ncclspy::testing

int main(int argc, char** argv) {
  const int ranks = argc >= 3 ? static_cast<int>(std::strtol(argv[2], nullptr, 10)) : 0;
  return ncclspy::testing::Main(argc >= 2 ? argv[1] : "", ranks, argc >= 4 ? argv[3] : "missing");
}
