// Each rank posts its input, a piece at a time, on its own board, and reads the boards it needs.
#include "tools/sim/nccl/collective.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <vector>

#include "tools/sim/gpu/device.h"
#include "tools/sim/gpu/knobs.h"
#include "tools/sim/nccl/arithmetic.h"

namespace ncclspy::sim {
namespace {

constexpr int kPieceBits = 24;

class Exchange {
 public:
  Exchange(Fabric& fabric, uint64_t index, const Collective& call,
           const std::vector<int>& network_senders)
      : fabric_(fabric),
        call_(call),
        start_(index << kPieceBits),
        end_((index + 1) << kPieceBits),
        block_bytes_(call.count * SizeOf(call.type)),
        input_bytes_(block_bytes_ * (Is(CollectiveKind::kReduceScatter) ? fabric.size() : 1)),
        signature_(Signature()) {
    if (Is(CollectiveKind::kBroadcast)) {
      sources_ = {call.root};
    } else if (!Is(CollectiveKind::kReduce) || call.root == fabric.rank()) {
      for (int peer = 0; peer < fabric.size(); ++peer) sources_.push_back(peer);
    }
    if (!network_senders.empty()) {
      failed_ = [this, &network_senders] { return LostASender(network_senders); };
    }
  }

  bool Run() {
    const bool contributes = !Is(CollectiveKind::kBroadcast) || call_.root == fabric_.rank();
    for (size_t offset = 0; offset == 0 || offset < input_bytes_; offset += kSlotBytes) {
      const uint64_t position = start_ + offset / kSlotBytes;
      const size_t size = std::min(kSlotBytes, input_bytes_ - offset);
      // Everyone posts a first piece, so that a reader can tell a mismatch from a late rank.
      if ((contributes || offset == 0) && !Post(position, offset, contributes ? size : 0)) {
        return false;
      }
      if (!Collect(position, offset, size)) return false;
      if (offset + size < input_bytes_) FinishBefore(position + 1);
    }
    FinishBefore(end_);
    return true;
  }

 private:
  bool Is(CollectiveKind kind) const { return call_.kind == kind; }
  bool Reduces() const {
    return !Is(CollectiveKind::kBroadcast) && !Is(CollectiveKind::kAllGather);
  }

  bool LostASender(const std::vector<int>& senders) {
    const auto lost = std::ranges::find_if(senders, [this](int peer) {
      return fabric_.HasClosed(peer) && fabric_.member(peer).consumed < end_;
    });
    if (lost != senders.end()) fabric_.ReportClosed(*lost);
    return lost != senders.end();
  }

  // Calls that only move data are turned into bytes, so their types need not agree.
  uint64_t Signature() const {
    const uint64_t fields[] = {static_cast<uint64_t>(call_.kind), block_bytes_,
                               static_cast<uint64_t>(call_.root),
                               Reduces() ? static_cast<uint64_t>(call_.type) : 0,
                               Reduces() ? static_cast<uint64_t>(call_.op) : 0};
    return Hash({reinterpret_cast<const char*>(fields), sizeof fields});
  }

  bool Post(uint64_t position, size_t offset, size_t size) {
    Slot& slot = *std::ranges::min_element(fabric_.self().board, {},
                                           [](const Slot& old) { return old.position.load(); });
    if (const uint64_t oldest = slot.position; oldest != 0) {
      for (int peer = 0; peer < fabric_.size(); ++peer) {
        const auto is_consumed = [&] { return fabric_.member(peer).consumed > oldest; };
        if (!fabric_.Await(peer, is_consumed, failed_)) return false;
      }
    }
    if (size != 0) std::memcpy(slot.data, static_cast<const char*>(call_.input) + offset, size);
    if (call_.factor) Multiply(slot.data, size, call_.type, call_.factor->data());
    slot.signature = signature_;
    slot.position = position;
    fabric_.NotifyAll();
    return true;
  }

  const Slot* AwaitPiece(int peer, uint64_t position) {
    const Slot* found = nullptr;
    const auto is_posted = [&] {
      for (const Slot& slot : fabric_.member(peer).board) {
        if (slot.position == position) found = &slot;
      }
      return found != nullptr;
    };
    return fabric_.Await(peer, is_posted, failed_) ? found : nullptr;
  }

  bool Collect(uint64_t position, size_t offset, size_t size) {
    pieces_.clear();
    for (auto source = sources_.begin(); source != sources_.end();) {
      const Slot* slot = AwaitPiece(*source, position);
      if (slot == nullptr) return false;
      if (slot->signature == signature_) {
        pieces_.push_back({*source++, slot->data});
      } else if (GetKnobs().mismatch_completes) {
        source = sources_.erase(source);
      } else {
        return fabric_.Hang(failed_);
      }
    }
    if (size == 0 || pieces_.empty()) return true;
    if (Reduces()) {
      Reduce(offset, size);
    } else {
      for (const auto& [source, data] : pieces_) {
        const size_t block = Is(CollectiveKind::kAllGather) ? source * block_bytes_ : 0;
        std::memcpy(Output(block + offset), data, size);
      }
    }
    return true;
  }

  void Reduce(size_t offset, size_t size) {
    const size_t own = Is(CollectiveKind::kReduceScatter) ? fabric_.rank() * block_bytes_ : 0;
    const size_t begin = std::max(offset, own);
    const size_t end = std::min(offset + size, own + block_bytes_);
    if (begin >= end) return;
    std::byte* total = Output(begin - own);
    std::memcpy(total, pieces_[0].data + (begin - offset), end - begin);
    for (size_t i = 1; i < pieces_.size(); ++i) {
      Accumulate(total, pieces_[i].data + (begin - offset), end - begin, call_.type, call_.op);
    }
    if (call_.op == ncclAvg) Divide(total, end - begin, call_.type, fabric_.size());
  }

  void FinishBefore(uint64_t position) {
    fabric_.self().consumed = position;
    fabric_.NotifyAll();
  }

  std::byte* Output(size_t offset) const { return static_cast<std::byte*>(call_.output) + offset; }

  struct Piece {
    int source;
    const std::byte* data;
  };

  Fabric& fabric_;
  const Collective& call_;
  const uint64_t start_;
  const uint64_t end_;
  const size_t block_bytes_;
  const size_t input_bytes_;
  const uint64_t signature_;
  std::function<bool()> failed_;
  std::vector<int> sources_;
  std::vector<Piece> pieces_;
};

}  // namespace

const char* FunctionName(CollectiveKind kind) {
  constexpr const char* kNames[] = {"AllReduce", "Reduce", "ReduceScatter", "Broadcast",
                                    "AllGather"};
  return kNames[static_cast<int>(kind)];
}

bool RunCollective(Fabric& fabric, uint64_t index, const Collective& call,
                   const std::vector<int>& network_senders) {
  return Exchange(fabric, index, call, network_senders).Run();
}

}  // namespace ncclspy::sim
