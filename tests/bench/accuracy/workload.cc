#include "tests/bench/accuracy/workload.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"

namespace ncclspy::accuracy {
namespace {

enum class Syncing { kEveryStep, kLastStageEveryStep, kWhenLogging };

// What all ranks of a job share.
struct Recipe {
  int tensor, stages, replicas, experts;  // Degrees of parallelism.
  int layers, microbatches, buckets, iterations;
  int log_every, evaluate_every, save_every;  // 0 for never.
  bool sharded, interleaved, coalesced, varying_shapes, buckets_on_world;
  bool graphs, step_barrier, statistics_ring, stop_flag, splits, destroys;
  Syncing syncing;
  uint64_t activations, shape_seed, token_counts;
  Nanos kernel_time, saver_pause, common_pause;

  int ranks() const { return tensor * stages * replicas; }
};

Recipe DrawRecipe(Random& random) {
  Recipe r{};
  do {
    r.tensor = random.OneOf({1, 1, 1, 2, 2, 4, 8});
    r.stages = random.OneOf({1, 1, 1, 2, 2, 3, 4});
    r.replicas = random.OneOf({1, 1, 2, 2, 3, 4, 4, 8, 16});
  } while (r.ranks() < 2 || r.ranks() > 64);
  r.experts =
      r.replicas % 2 == 0 && random.Percent(30) ? std::min(r.replicas, random.OneOf({4, 4, 8})) : 1;
  r.graphs = random.Percent(15);
  r.layers = random.Between(1, 3);
  r.microbatches = r.stages > 1 ? random.Between(2, 4) : 1;
  r.buckets = random.Between(1, 4);
  r.iterations = random.Between(6, 12 + 240 / (r.ranks() * r.microbatches));
  r.log_every = random.OneOf({1, 2, 5, 10});
  r.evaluate_every = random.OneOf({0, 4, 7, 25});
  r.save_every = random.OneOf({0, 5, 9, 30});
  r.sharded = r.replicas > 1 && random.Percent(30);
  r.interleaved = random.Percent(60);
  r.coalesced = random.Percent(20);
  r.varying_shapes = random.Percent(15);
  r.buckets_on_world = r.replicas == r.ranks() && random.Percent(70);
  r.step_barrier = random.Percent(30);
  r.statistics_ring = random.Percent(15);
  r.stop_flag = random.Percent(30);
  r.splits = random.Percent(40);
  r.destroys = random.Percent(70);
  r.syncing =
      random.OneOf({Syncing::kEveryStep, Syncing::kLastStageEveryStep, Syncing::kWhenLogging});
  r.activations = random.OneOf<uint64_t>({2048, 1 << 20, 3 << 21});
  r.shape_seed = random.Next();
  r.token_counts = random.OneOf({3, 16, 500});
  r.kernel_time = random.OneOf({1, 5, 20, 50}) * kMillisecond;
  r.saver_pause = random.OneOf({200, 2000, 6000, 45000}) * kMillisecond;
  r.common_pause = random.OneOf({0, 0, 1, 30}) * kSecond;
  return r;
}

// Adds the communicators in which ranks with equal `color` meet, and returns each rank's.
std::vector<int> AddGroups(Program& program, const Recipe& recipe, const char* name, auto color) {
  std::map<int, std::vector<int>> members;
  for (int rank = 0; rank < recipe.ranks(); ++rank) members[color(rank)].push_back(rank);
  std::vector<int> group_of(recipe.ranks(), -1);
  if (std::ssize(members) == recipe.ranks()) return group_of;
  const int split = recipe.splits ? program.groups.back().split + 1 : 0;
  for (const auto& [number, ranks] : members) {
    for (const int rank : ranks) group_of[rank] = static_cast<int>(program.groups.size());
    program.groups.push_back({absl::StrFormat("%s%d", name, number), ranks, split});
  }
  return group_of;
}

// One rank's communicators; -1 where it has none.
struct Seats {
  int tensor, pipeline, data, expert;
};
constexpr int kWorld = 0;

class ScriptWriter {
 public:
  ScriptWriter(const Program& program, const Recipe& recipe, int rank, Seats seats)
      : program_(program),
        recipe_(recipe),
        rank_(rank),
        stage_(rank / (recipe.tensor * recipe.replicas)),
        seats_(seats) {}

  std::vector<Step> Write() && {
    SetUp();
    for (iteration_ = 1; iteration_ <= recipe_.iterations; ++iteration_) Iterate();
    ShutDown();
    return std::move(steps_);
  }

 private:
  Step& Add(Action action, int group = kWorld, Site site = Site::kOnError) {
    return steps_.emplace_back(Step{action, phase_, iteration_, group, site});
  }
  void Sync() { Add(Action::kSync); }
  void Pause(Nanos length) { Add(Action::kPause).delay = length; }

  void Launch(int group, Site site, std::vector<Operation> operations, bool overlaps = false) {
    if (group < 0 || operations.empty()) return;
    Step& step = Add(Action::kLaunch, group, site);
    step.operations = std::move(operations);
    // A graph holds the layers' tensor-parallel calls, and all of them show the line of its launch.
    step.in_graph = recipe_.graphs && !recipe_.varying_shapes && group == seats_.tensor;
    if (step.in_graph) step.site = Site::kReplayGraph;
    step.delay = recipe_.kernel_time;
    step.overlaps = overlaps && program_.stream_per_group;
    step.joins = std::exchange(join_next_, false);
  }

  void Barrier(Site site) {
    Launch(kWorld, site, {{}});
    Sync();
  }

  std::vector<int> OwnGroups() const {
    std::vector<int> groups = {kWorld, seats_.tensor, seats_.pipeline, seats_.data, seats_.expert};
    std::erase(groups, -1);
    return groups;
  }

  // Equal wherever it is drawn for the same iteration and `key`.
  uint64_t Varying(int key) const {
    return Random(recipe_.shape_seed + iteration_ * 65536 + key).Between(1, 500);
  }

  Operation Activations(Op op, int peer = -1) const {
    const int replica = rank_ / recipe_.tensor % recipe_.replicas;
    const uint64_t extra = recipe_.varying_shapes ? 8 * Varying(replica) : 0;
    return {op, recipe_.activations + extra, DataType::kBfloat16, peer};
  }

  void SetUp() {
    for (const int group : OwnGroups()) Add(Action::kCreate, group, Site::kCreateGroup);
    Launch(kWorld, Site::kShareWeights, {{Op::kBroadcast, 1 << 22, DataType::kFloat32, 0}});
    if (rank_ == 0) Pause(recipe_.saver_pause / 2);
    Barrier(rank_ == 0 ? Site::kBarrierOfLoader : Site::kBarrierOfOthers);
    if (recipe_.statistics_ring) {
      Launch(kWorld, Site::kConnectRing, {Statistics(Op::kSend), Statistics(Op::kRecv)});
    }
  }

  Operation Statistics(Op op) const {
    const int step = op == Op::kSend ? 1 : recipe_.ranks() - 1;
    return {op, 16, DataType::kFloat32, (rank_ + step) % recipe_.ranks()};
  }

  void ExchangeTokens(Site site) {
    std::vector<Operation> transfers;
    if (site == Site::kDispatch) ++dispatches_;
    const auto tokens = [&](int from, int to) {
      if (site == Site::kCombine) std::swap(from, to);
      // Few different sizes repeat by chance, and so can look like a pattern.
      return 1024 *
             ((Varying(64 + from * 64 + to + 4096 * (dispatches_ % 8)) - 1) % recipe_.token_counts);
    };
    for (const int peer : program_.groups[seats_.expert].ranks) {
      transfers.push_back({Op::kSend, tokens(rank_, peer), DataType::kBfloat16, peer});
      transfers.push_back({Op::kRecv, tokens(peer, rank_), DataType::kBfloat16, peer});
    }
    Launch(seats_.expert, site, std::move(transfers));
  }

  Operation Shard(Op op, int layer) const {
    return {op, uint64_t{40000} * (layer + 1 + stage_), DataType::kBfloat16};
  }

  void Forward() {
    for (int layer = 0; layer < recipe_.layers; ++layer) {
      if (recipe_.sharded) Launch(DataGroup(), Site::kGatherShard, {Shard(Op::kAllGather, layer)});
      Launch(seats_.tensor, Site::kAttention, {Activations(Op::kAllReduce)});
      Launch(seats_.tensor, Site::kMlp, {Activations(Op::kAllReduce)});
    }
    if (seats_.expert < 0) return;
    Launch(seats_.expert, Site::kExpertCounts, {{Op::kAllToAll, 1, DataType::kInt64}});
    Sync();
    ExchangeTokens(Site::kDispatch);
    ExchangeTokens(Site::kCombine);
  }

  void Backward() {
    for (int layer = recipe_.layers - 1; layer >= 0; --layer) {
      if (recipe_.sharded) {
        Launch(DataGroup(), Site::kGatherShardAgain, {Shard(Op::kAllGather, layer)});
      }
      Launch(seats_.tensor, Site::kMlpGradient, {Activations(Op::kAllReduce)});
      Launch(seats_.tensor, Site::kAttentionGradient, {Activations(Op::kAllReduce)});
      if (recipe_.sharded) {
        Launch(DataGroup(), Site::kScatterGradient, {Shard(Op::kReduceScatter, layer)}, true);
      }
    }
  }

  // Transfers with the stage `direction` away, if there is one.
  void Pipe(Site site, int direction, std::initializer_list<Op> ops) {
    if (stage_ + direction < 0 || stage_ + direction >= recipe_.stages) return;
    const int peer = rank_ + direction * recipe_.tensor * recipe_.replicas;
    std::vector<Operation> transfers;
    for (const Op op : ops) transfers.push_back(Activations(op, peer));
    Launch(seats_.pipeline, site, std::move(transfers));
  }

  // One forward, one backward once the pipeline is full; or all forwards, then all backwards.
  void RunPipeline() {
    const int all = recipe_.microbatches;
    const int warm_up = recipe_.interleaved ? std::min(recipe_.stages - stage_ - 1, all) : all;
    for (int i = 0; i < warm_up; ++i) {
      Pipe(Site::kReceiveForward, -1, {Op::kRecv});
      Forward();
      Pipe(Site::kSendForward, 1, {Op::kSend});
    }
    if (warm_up < all) Pipe(Site::kReceiveForward, -1, {Op::kRecv});
    for (int i = warm_up; i < all; ++i) {
      Forward();
      Pipe(Site::kSwapForward, 1, {Op::kSend, Op::kRecv});
      Backward();
      if (i + 1 < all) {
        Pipe(Site::kSwapBackward, -1, {Op::kSend, Op::kRecv});
      } else {
        Pipe(Site::kSendBackward, -1, {Op::kSend});
      }
    }
    for (int i = 0; i < warm_up; ++i) {
      Pipe(Site::kReceiveBackward, 1, {Op::kRecv});
      Backward();
      Pipe(Site::kSendBackward, -1, {Op::kSend});
    }
  }

  int DataGroup() const { return recipe_.buckets_on_world ? kWorld : seats_.data; }

  void ReduceGradients() {
    std::vector<Operation> buckets;
    for (int i = 0; i < recipe_.buckets && !recipe_.sharded; ++i) {
      buckets.push_back({Op::kAllReduce, i == 0 ? uint64_t{264836} + stage_ : 6553600});
    }
    if (recipe_.coalesced) {
      Launch(DataGroup(), Site::kBucket, buckets, true);
    } else {
      for (const Operation& bucket : buckets) Launch(DataGroup(), Site::kBucket, {bucket}, true);
    }
    join_next_ = true;
  }

  bool Due(int period) const { return period != 0 && iteration_ % period == 0; }

  void Iterate() {
    phase_ = Phase::kTraining;
    Pause(recipe_.kernel_time);
    // Small enough for NCCL to buffer, so it is sent long before it is received.
    if (recipe_.statistics_ring) Launch(kWorld, Site::kPostStatistics, {Statistics(Op::kSend)});
    RunPipeline();
    ReduceGradients();
    Launch(seats_.pipeline, Site::kGradientNorm, {{}});
    if (recipe_.statistics_ring) Launch(kWorld, Site::kFetchStatistics, {Statistics(Op::kRecv)});
    if (recipe_.step_barrier) Barrier(Site::kStepBarrier);
    if (Due(recipe_.log_every)) Launch(kWorld, Site::kLogLoss, {{}});
    if (recipe_.stop_flag) {
      Launch(kWorld, Site::kShareStopFlag, {{Op::kBroadcast, 1, DataType::kInt32, 0}});
    }
    if (Due(recipe_.log_every) || recipe_.syncing == Syncing::kEveryStep ||
        (recipe_.syncing == Syncing::kLastStageEveryStep && stage_ == recipe_.stages - 1)) {
      Sync();
    }
    if (Due(recipe_.evaluate_every)) Evaluate();
    if (Due(recipe_.save_every)) Save();
  }

  void Evaluate() {
    phase_ = Phase::kEvaluation;
    Sync();
    Pause(recipe_.common_pause);
    for (int batch = 0; batch < 2; ++batch) Launch(kWorld, Site::kEvaluate, {{Op::kAllReduce, 2}});
    Launch(kWorld, Site::kGatherScores, {{Op::kAllGather, 128}});
    Sync();
    phase_ = Phase::kTraining;
  }

  void Save() {
    Sync();
    if (rank_ == 0) Pause(recipe_.saver_pause);
    Barrier(rank_ == 0 ? Site::kBarrierOfSaver : Site::kBarrierOfWaiters);
  }

  void ShutDown() {
    phase_ = Phase::kShutdown;
    Barrier(Site::kFinalBarrier);
    std::vector<int> groups = recipe_.destroys ? OwnGroups() : std::vector<int>();
    std::ranges::reverse(groups);
    for (const int group : groups) Add(Action::kDestroy, group, Site::kShutdown);
    Add(Action::kExit);
  }

  const Program& program_;
  const Recipe& recipe_;
  const int rank_;
  const int stage_;
  const Seats seats_;
  std::vector<Step> steps_;
  Phase phase_ = Phase::kSetup;
  int iteration_ = 0;
  int dispatches_ = 0;
  bool join_next_ = false;
};

}  // namespace

Program GenerateWorkload(Random& random) {
  const Recipe recipe = DrawRecipe(random);
  Program program = {
      .description = absl::StrFormat(
          "tensor %d x pipeline %d x data %d (%s, experts %d), %d iterations%s", recipe.tensor,
          recipe.stages, recipe.replicas, recipe.sharded ? "sharded" : "replicated", recipe.experts,
          recipe.iterations, recipe.varying_shapes ? ", varying shapes" : ""),
      .ranks_per_host = random.OneOf({1, 2, 4, 4, 8, 8, 8, 8}),
      .launcher = random.Percent(80) ? Launcher::kTorchrun
                                     : random.OneOf({Launcher::kMpi, Launcher::kSlurm}),
      .stream_per_group = random.Percent(60),
      .first_collective_blocks = random.Percent(70),
      .polls = random.Percent(65),
      .gpu_progress = random.Percent(35),
      .ring_size = random.OneOf({32, 64, 256})};
  if (random.Percent(10)) program.most_peer_counters = random.Between(1, 6);
  if (random.Percent(15)) program.most_departures = random.OneOf({4, 8, 16});
  program.inspected = random.Percent(80);
  if (random.Percent(15)) program.heartbeat_delay = random.OneOf({30, 100, 400}) * kMillisecond;

  Group& world = program.groups.emplace_back(Group{.name = "world"});
  for (int rank = 0; rank < recipe.ranks(); ++rank) world.ranks.push_back(rank);
  const int width = recipe.tensor;
  const int stage_size = width * recipe.replicas;
  const auto tensor = AddGroups(program, recipe, "tensor", [&](int r) { return r / width; });
  const auto pipeline = AddGroups(program, recipe, "pipe", [&](int r) { return r % stage_size; });
  const auto data = AddGroups(program, recipe, "data", [&](int r) {
    return recipe.buckets_on_world ? r : r / stage_size * width + r % width;
  });
  const auto expert = AddGroups(program, recipe, "expert", [&](int r) {
    return r / (width * recipe.experts) * width + r % width;
  });
  for (int rank = 0; rank < recipe.ranks(); ++rank) {
    const Seats seats = {tensor[rank], pipeline[rank], data[rank], expert[rank]};
    program.scripts.push_back(ScriptWriter(program, recipe, rank, seats).Write());
  }
  return program;
}

}  // namespace ncclspy::accuracy
