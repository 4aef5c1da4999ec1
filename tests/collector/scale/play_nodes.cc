// play_nodes FOLDER NODES SNAPSHOT: stands in for all but the first node of a job under `ncclspy
// run`. Copies of that node's SNAPSHOT answer each request, and one of their ranks lacks the last
// call. Prints "ready CULPRIT BYTES" and, after the verdict, how the files were used.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "collector/base/clock.h"
#include "collector/base/files.h"
#include "collector/base/parallel.h"
#include "collector/operate/run/board.h"
#include "collector/sources/snapshot/snapshot.h"
#include "tests/collector/scale/file_use.h"

namespace ncclspy::testing {
namespace {

constexpr int kRanksPerNode = 8;
constexpr char kPlayed[] = ".played.ncclspy";

std::string FileEndingIn(const std::string& folder, std::string_view suffix) {
  for (const std::string& path : ListFolder(folder).value_or(std::vector<std::string>())) {
    if (path.ends_with(suffix)) return path;
  }
  return "";
}

std::string CopyForNode(Evidence evidence, int node, int culprit) {
  for (Process& process : evidence.processes) {
    const int rank = process.launch.torch.rank += node * kRanksPerNode;
    process.host = process.clock = absl::StrCat("node", node);
    process.sampled = process.last_alive = process.sampled + 60 * kSecond;
    Membership& world = process.memberships.at(0);
    world.rank = rank;
    process.memberships.at(1).id += process.host;
    if (rank != culprit) continue;
    process.calls.Edit().pop_back();
    Histories& histories = world.collectives.EditHistories();
    histories.arguments.exact_through = histories.sites.exact_through = --world.collectives.issued;
    histories.arguments.latest_hashes.clear();
    histories.arguments.hashed_through = 0;
  }
  return EncodeSnapshot(evidence);
}

void Play(const std::string& folder, int nodes, const std::string& snapshot) {
  const Evidence first = DecodeSnapshots(ReadFileStart(snapshot, 1 << 30).value_or(""), snapshot);
  std::string path;  // Of the first node's file in the folder, whose name has the job's key.
  // The answers are written beforehand, since real nodes would each have cores of their own.
  const int culprit = nodes * 5 + 1;
  const auto staged = [&](int node, int answer) {
    return absl::StrCat(folder, ".staged/", node, ".", answer);
  };
  const auto answer = [&](int number, FileUse* use) {
    for (int node = 1; node < nodes; ++node) {
      std::filesystem::rename(staged(node, number), absl::StrCat(path, ".", node, kPlayed));
      if (use != nullptr) use->Count();
    }
  };
  std::filesystem::create_directory(folder + ".staged");
  size_t size = 0;
  for (int node = 1; node < nodes; ++node) {
    const std::string bytes = CopyForNode(first, node, culprit);
    size += bytes.size();
    for (int number = 0; number <= 2; ++number)
      WriteOutput(staged(node, number), bytes).IgnoreError();
  }
  std::printf("ready %d %zu\n", culprit, size);
  std::fflush(stdout);

  while ((path = FileEndingIn(folder, kSnapshotExtension)).empty()) SleepFor(10 * kMillisecond);
  answer(0, nullptr);
  FileUse use(folder, kPlayed);
  Posting latest;
  int answers = 0;
  Nanos asked = 0;
  while (!latest.standing.announced) {
    SleepFor(10 * kMillisecond);
    use.Count();
    const auto posting = ParsePosting(ReadFileStart(FileEndingIn(folder, ".board")).value_or(""));
    if (!posting || std::exchange(latest, *posting) == *posting || posting->phase == Phase::kClosed)
      continue;
    if (answers == 0) asked = SteadyNow();
    answer(++answers, &use);
  }
  use.Count();
  std::printf("%.3f %d %d %d %d\n", ToSeconds(SteadyNow() - asked), answers * (nodes - 1),
              use.reads, use.repeated_reads, use.other_opens);
}

}  // namespace
}  // namespace ncclspy::testing

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  ncclspy::testing::Play(argv[1], static_cast<int>(std::strtol(argv[2], nullptr, 10)), argv[3]);
}
