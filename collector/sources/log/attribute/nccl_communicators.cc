#include "collector/sources/log/attribute/nccl_communicators.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"

namespace ncclspy {

constexpr size_t kMostLoggedSeats = 1 << 16;
constexpr size_t kMostLoggedCalls = 1 << 18;  // Seats hold up to twice as many.

NcclCommunicators::Seat* NcclCommunicators::NewSeat(const NcclInitLine& init,
                                                    const Speaker& speaker, int speaker_number) {
  const Handle handle(speaker.host, speaker.pid, init.handle);
  if (!limits_.Admit(seats_.size(), kMostLoggedSeats, "NCCL communicator handles")) {
    seat_of_handle_.erase(handle);
    return nullptr;
  }
  Seat seat{.speaker = speaker_number, .host = speaker.host, .pid = speaker.pid, .init = init};
  const auto parent = seat_of_handle_.find(Handle(speaker.host, speaker.pid, init.parent));
  if (init.parent != 0 && parent != seat_of_handle_.end() && init.id == 0) {
    Seat& parent_seat = seats_[parent->second];
    // A rank that a split leaves out prints no line for it, so counting lines is the last resort.
    parent_seat.children = init.child_number > 0 ? init.child_number : parent_seat.children + 1;
    constexpr size_t kLongestLineage = 100;
    seat.id = absl::StrCat(parent_seat.id.substr(0, kLongestLineage), "/", parent_seat.children,
                           ".", init.color);
    seat.id_is_certain = parent_seat.id_is_certain && parent_seat.id.size() < kLongestLineage;
  } else if (init.id != 0) {
    seat.id = absl::StrCat(absl::Hex(init.id), init.parent ? absl::StrCat(".", init.color) : "");
    seat.id_is_certain = true;
  } else {
    const int ordinal = ++seats_of_size_[{speaker.host, speaker.pid, init.device, init.size}];
    seat.id = absl::StrCat(init.size, "x", ordinal);
  }
  seat_of_handle_[handle] = seats_.size();
  largest_size_ = std::max(largest_size_, init.size);
  return &seats_.emplace_back(std::move(seat));
}

void NcclCommunicators::AddInit(const NcclInitLine& line, const Speaker& speaker,
                                const LogMessage& message) {
  const auto known = seat_of_handle_.find(Handle(speaker.host, speaker.pid, line.handle));
  if (known != seat_of_handle_.end() && line.complete && !seats_[known->second].init.complete) {
    seats_[known->second].init.complete = true;
  } else if (Seat* seat = NewSeat(line, speaker, message.speaker)) {
    seat->place = message.place;
  }
}

void NcclCommunicators::AddCall(const NcclCallLine& line, const Speaker& speaker,
                                int speaker_number) {
  calls_lost_ |= torn_;
  const auto known = seat_of_handle_.find(Handle(speaker.host, speaker.pid, line.handle));
  Seat* seat = known != seat_of_handle_.end()
                   ? &seats_[known->second]
                   : NewSeat({line.handle, -1, line.size, speaker.device}, speaker, speaker_number);
  if (seat == nullptr) return;
  seat->init.complete = true;
  const Call& call = line.call;
  if (!IsCollective(call.op)) {
    seat->op_counts_advance = false;  // Sends and receives move it, differently on each rank.
    return;
  }
  if (call.count == 0) return;
  if (seat->calls++ == 0) {
    seat->starts_at_zero = line.op_count == 0;
    if (++seats_with_calls_ * depth_ > kMostLoggedCalls) {
      depth_ /= 2;
      for (Seat& other : seats_) {
        const size_t kept = std::min(other.recent.size(), depth_);
        other.recent = std::vector(other.recent.end() - kept, other.recent.end());
      }
    }
  } else if (line.op_count <= seat->recent.back().op_count) {
    seat->op_counts_advance = false;
  }
  if (seat->recent.size() >= 2 * depth_) {
    seat->recent.erase(seat->recent.begin(), seat->recent.end() - depth_);
  }
  seat->recent.push_back(
      {line.op_count, call.count, call.peer, call.op, call.dtype, call.reduction});
}

void NcclCommunicators::AddDestroy(uint64_t handle, const Speaker& speaker, const LogPlace& place) {
  const auto known = seat_of_handle_.find(Handle(speaker.host, speaker.pid, handle));
  if (known == seat_of_handle_.end()) return;
  seats_[known->second].destroyed = true;
  last_destroy_ = place;
}

std::optional<LogPlace> NcclCommunicators::AllDestroyedAt() const {
  if (seats_.empty() || !std::ranges::all_of(seats_, &Seat::destroyed)) return std::nullopt;
  return last_destroy_;
}

std::map<std::string, std::vector<const NcclCommunicators::Seat*>> NcclCommunicators::SeatsById()
    const {
  std::map<std::string, std::vector<const Seat*>> by_id;
  for (const Seat& seat : seats_) by_id[seat.id].push_back(&seat);
  return by_id;
}

std::vector<RankHint> NcclCommunicators::Hints(int world_size) const {
  std::vector<RankHint> hints;
  std::set<std::tuple<int, int, int>> placed;
  std::set<int> taken;
  for (const Seat& seat : seats_) {
    if (seat.init.size != world_size || seat.init.rank < 0) continue;
    if (!placed.emplace(seat.host, seat.pid, seat.init.device).second) continue;
    if (!taken.insert(seat.init.rank).second) return {};  // Several groups of this size.
    hints.push_back({seat.host, seat.pid, seat.init.device, seat.init.rank});
  }
  return hints;
}

std::optional<NcclCommunicators::Unfinished> NcclCommunicators::FirstUnfinished() const {
  const Seat* first = nullptr;
  Unfinished unfinished;
  for (const auto& [id, seats] : SeatsById()) {
    const auto complete = [](const Seat* seat) { return seat->init.complete; };
    if (std::any_of(seats.begin(), seats.end(), complete)) continue;
    if (first != nullptr && first < seats[0]) continue;
    first = seats[0];
    unfinished = {seats.back()->place, first->init.size};
    for (const Seat* seat : seats) unfinished.speakers.push_back(seat->speaker);
  }
  return first ? std::optional(unfinished) : std::nullopt;
}

bool NcclCommunicators::AreOneCommunicator(const std::vector<const Seat*>& seats,
                                           int world_size) const {
  const int size = seats[0]->init.size;
  if (static_cast<int>(seats.size()) > size) return false;
  if (!seats[0]->id_is_certain && size != world_size) return false;
  std::set<int> ranks;
  return std::all_of(seats.begin(), seats.end(), [&](const Seat* seat) {
    if (seat->init.size != size) return false;
    if (seat->init.rank >= 0) return ranks.insert(seat->init.rank).second;
    // Without its creation, only the order of first use tells a process's communicators apart.
    return static_cast<int>(seats.size()) == size &&
           (saw_start_up_ ||
            seats_of_size_.at({seat->host, seat->pid, seat->init.device, size}) == 1);
  });
}

void NcclCommunicators::Fill(const SpeakerTable& speakers, LogRoster& roster) const {
  std::map<std::tuple<int, int, int>, int> unranked;
  bool left_out = false;
  for (const auto& [id, seats] : SeatsById()) {
    const auto all = [&seats = seats](auto test) {
      return std::all_of(seats.begin(), seats.end(), test);
    };
    if (all([](const Seat* seat) { return seat->calls == 0; })) continue;
    // opCount counts starts of the proxy, so it often stands still. Then lines must be counted,
    // which takes all of them.
    const bool countable = !calls_lost_ && all([&](const Seat* seat) {
      return seat->init.rank >= 0 || (saw_start_up_ && seat->starts_at_zero);
    });
    const bool by_op_count =
        all([](const Seat* seat) {
          return seat->op_counts_advance && (seat->calls > 1 || seat->starts_at_zero);
        }) &&
        !all([](const Seat* seat) { return seat->calls == 1; });
    if (!AreOneCommunicator(seats, roster.world_size) || !(countable || by_op_count)) {
      left_out = true;
      continue;
    }
    for (const Seat* seat : seats) {
      int key = speakers.RankOf(seat->speaker);
      if (key < 0) {
        const int next = -1 - static_cast<int>(unranked.size());
        key = unranked.try_emplace({seat->host, seat->pid, seat->init.device}, next).first->second;
      }
      Process& process = roster.processes[key];
      process.host = speakers.HostName(seat->host);
      process.pid = seat->pid;
      Membership membership{.id = "nccl:" + id, .size = seat->init.size, .rank = seat->init.rank};
      membership.gpu.device = seat->init.device;
      std::vector<Call> calls;
      calls.reserve(seat->recent.size());
      uint64_t ordinal = seat->calls - seat->recent.size();
      for (const LoggedCall& logged : seat->recent) {
        calls.push_back({.index = by_op_count ? logged.op_count + 1 : ++ordinal,
                         .count = logged.count,
                         .peer = logged.peer,
                         .op = logged.op,
                         .dtype = logged.dtype,
                         .reduction = logged.reduction});
      }
      // Its last lines may have died in a buffer.
      membership.collectives = {calls.empty() ? 0 : calls.back().index, true};
      AddLoggedMembership(process, std::move(membership), std::move(calls));
    }
  }
  if (left_out) {
    roster.gaps.emplace_back(
        "Some of NCCL's call lines could not be aligned: lines are torn, or the log lacks their "
        "communicator's creation. Set NCCL_DEBUG_SUBSYS=INIT,COLL and NCCL_DEBUG_FILE=nccl.%h.%p.");
  }
}

}  // namespace ncclspy
