#pragma once

#include <memory>
#include <string>
#include <utility>

#include "collector/model/deferred.h"
#include "collector/sources/normalise.h"
#include "collector/sources/snapshot/detail_frames.h"

namespace ncclspy::snapshot {

// One process's pieces in a snapshot's detail.
class ProcessDetail : public PackedDetail {
 public:
  explicit ProcessDetail(std::shared_ptr<const DetailFrames> frames) : frames_(std::move(frames)) {}

  // To be called once the summary has been read, and before any piece is.
  void SetBounds(Bounds bounds) { bounds_ = std::move(bounds); }

  void Unpack(uint64_t piece, std::vector<Call>& calls) const override;
  void Unpack(uint64_t piece, Histories& histories) const override;
  void Unpack(uint64_t piece, Timing& timing) const override;
  void Unpack(uint64_t piece, Training& training) const override;
  std::string loss() const override { return loss_; }

 private:
  // Leaves the values at their defaults if it fails.
  void Read(uint64_t piece, auto&... values) const;

  std::shared_ptr<const DetailFrames> frames_;
  Bounds bounds_;
  mutable std::string loss_;
};

}  // namespace ncclspy::snapshot
