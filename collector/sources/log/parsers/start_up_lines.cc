#include "collector/sources/log/parsers/start_up_lines.h"

#include <algorithm>
#include <cstdint>

#include "collector/sources/log/lines/expression.h"
#include "collector/sources/log/lines/scanning.h"

namespace ncclspy {
StartUpLine ParseStartUp(std::string_view text) {
  static const LogExpression kBanner(
      "Setting OMP_NUM_THREADS|WORLD INFO DICT|were not passed to `accelerate launch`"
      R"(|(?P<tracker>Tracking run with wandb)|Initializing an? (?:V1 )?LLM engine)");
  // Not "Process rank: 3", in which Trainer's examples give the local rank.
  static const LogExpression kRank(
      R"((?:GLOBAL_RANK: |distributed init \(rank |per process\. Process )(?P<rank>\d+))");
  static const LogExpression kSize(
      R"((?:dist_world_size=|\bWORLD_SIZE=|using world size: |\d[,.] [Ww]orld size: |MEMBER: \d+/)"
      R"(|registered\. Starting with |store-based barrier for key:\S*key:1 with |Num processes: )"
      R"(|GPU number: |GPUs used: |per process\. Process \d+, total )(?P<size>\d+))");
  static const LogExpression kDevices(R"(training on (?P<size>\d+) devices)");
  static const LogExpression kMentionedSize(
      R"((?:\b|\bdistributed_)world[ _]size['"]?(?: ?[:=]| \.\.+| is)? (?P<size>\d+))",
      LogExpression::kAnyCase);
  static const LogExpression kLocal(R"(num_local_procs=(?P<count>\d+), node_rank=(?P<node>\d+))");
  static const LogExpression kConnected(
      "processes registered|Completed store-based barrier|client socket has connected"
      "|Application startup complete|is fired up and ready|above was a false-positive");
  static const LogExpression kOneNode(
      R"(init \(rank \d+\): tcp://(?:localhost|127\.0\.0\.1):|\bnnodes=1, num_local_procs)");
  static const LogExpression kRestart("will restart worker group");
  const LogExpression::Match banner = kBanner.Find(text);
  StartUpLine line{
      .banner = banner.whole(),
      .is_trackers_banner = !banner["tracker"].empty(),
      .rank = RankIn(kRank.Find(text)["rank"]),
      .world_size = std::max(RankIn(kSize.Find(text)["size"]), RankIn(kDevices.Find(text)["size"])),
      .mentioned_world_size = RankIn(kMentionedSize.Find(text)["size"]),
      .on_one_node = kOneNode.OccursIn(text),
      .connected = kConnected.OccursIn(text),
      .will_restart = kRestart.OccursIn(text)};
  const LogExpression::Match local = kLocal.Find(text);
  const int64_t count = RankIn(local["count"]);
  const int64_t node = RankIn(local["node"]);
  if (count > 0 && node >= 0 && (node + 1) * count <= kMostLoggedRanks) {
    line.first_local_rank = static_cast<int>(node * count);
    line.local_ranks = static_cast<int>(count);
  }
  return line;
}

}  // namespace ncclspy
