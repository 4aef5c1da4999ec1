// make_snapshots FOLDER RANKS: writes a snapshot per node of a hung job, and prints the culprit.
#include <cstdio>
#include <cstdlib>

#include "collector/base/files.h"
#include "collector/base/parallel.h"
#include "collector/sources/snapshot/snapshot.h"
#include "tests/collector/scale/synthetic_job.h"

int main(int argc, char** argv) {
  using namespace ncclspy;
  constexpr int kPerNode = 8;
  const int ranks = argc == 3 ? static_cast<int>(std::strtol(argv[2], nullptr, 10)) : 0;
  if (ranks <= 0 || ranks % (kPerNode * testing::SyntheticJob::kStages) != 0) {
    std::fputs("usage: make_snapshots FOLDER RANKS, where RANKS is a multiple of 32\n", stderr);
    return 2;
  }
  const testing::SyntheticJob job(ranks, kPerNode, /*layers=*/10, /*kept_calls=*/2000,
                                  /*stack_depth=*/30);
  ParallelFor(ranks / kPerNode, [&](int node) {
    Evidence evidence;
    for (int i = 0; i < kPerNode; ++i)
      evidence.processes.push_back(job.MakeProcess(node * kPerNode + i));
    const std::string path = Path(argv[1]) / ("node" + std::to_string(node) + kSnapshotExtension);
    if (const absl::Status status = WriteOutput(path, EncodeSnapshot(evidence)); !status.ok()) {
      std::fprintf(stderr, "%s\n", status.ToString().c_str());
      std::_Exit(2);
    }
  });
  std::printf("%d\n", job.culprit());
}
