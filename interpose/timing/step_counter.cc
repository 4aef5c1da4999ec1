#include "interpose/timing/step_counter.h"

namespace ncclspy::preload {
namespace {

// A pipeline's stages differ in their transfers, but share the collective that ends each step.
constexpr uint64_t kTransfersPerCollective = 64;
// A host that has not waited for this many launches is taken never to wait.
constexpr uint64_t kLongestBurst = 256;

// Loops of these load or save weights, and their root is rightly last.
bool IsRooted(segment::Op op) {
  using enum segment::Op;
  return op == kBroadcast || op == kReduce || op == kGather || op == kScatter;
}

}  // namespace

void StepCounter::Note(const TimingEvent& event) {
  using enum segment::CountedBy;
  if (event.kind == TimingEvent::kOptimizerStep) {
    MoveTo(kOptimizerSteps, event.value + 1);
  } else if (event.kind == TimingEvent::kBackwardPass) {
    MoveTo(kBackwardPasses, event.value);
  } else if (event.kind == TimingEvent::kGpuWait || event.kind == TimingEvent::kGlooWait) {
    ++waits_;
    launches_since_wait_ = 0;
  } else if (event.is_launch() && position_.counted_by == kTurns && !IsRooted(event.op)) {
    CountTurn(event);
  }
}

void StepCounter::MoveTo(segment::CountedBy counted_by, uint64_t step) {
  if (counted_by < position_.counted_by) return;
  position_ = {counted_by, position_.loop + (counted_by != position_.counted_by), step};
}

// A site's launches between two waits are one turn, as the buckets of one step are.
void StepCounter::CountTurn(const TimingEvent& launch) {
  const bool is_in_burst = ++launches_since_wait_ <= kLongestBurst && waits_ != 0;
  Site* site = Find(launch);
  if (site == nullptr || (is_in_burst && site->waits_before_turn == waits_)) return;
  site->waits_before_turn = waits_;
  const uint64_t weight =
      ++site->turns * (segment::IsCollective(launch.op) ? kTransfersPerCollective : 1);
  if (site != leader_) {
    // The margin keeps the sites of one loop from taking the lead in turn.
    if (site->turns < 2 || weight <= 2 * leader_weight_) return;
    leader_ = site;
    ++position_.loop;
  }
  leader_weight_ = weight;
  position_.step = site->turns;
}

StepCounter::Site* StepCounter::Find(const TimingEvent& launch) {
  constexpr uint32_t kProbes = 32;
  const uint64_t key = uint64_t{launch.communicator} << 32 | uint64_t{launch.stack} << 16 | 1;
  for (uint32_t probe = 0; probe < kProbes; ++probe) {
    Site& site = sites_[((segment::Mix(0, key) >> 32) + probe) % kSites];
    if (site.key == 0) site.key = key;
    if (site.key == key) return &site;
  }
  return nullptr;
}

}  // namespace ncclspy::preload
