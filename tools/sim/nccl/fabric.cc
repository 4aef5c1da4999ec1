#include "tools/sim/nccl/fabric.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstring>
#include <string>
#include <utility>

#include "tools/sim/gpu/device.h"
#include "tools/sim/gpu/knobs.h"
#include "tools/sim/nccl/log.h"

namespace ncclspy::sim {

struct Fabric::Header {
  Word size;
  Word arrived;
  Word complete;
  Word broken;
  Word takes_steps;
};

namespace {

uint64_t PeerBit(int peer) { return peer < 0 ? ~uint64_t{0} : uint64_t{1} << (peer % 64); }

void Ring(Member& member) {
  ++member.doorbell;
  syscall(SYS_futex, &member.doorbell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

// Byte 0 stands for the whole file.
bool LockFile(int file, int command, short type, off_t byte = 0) {
  struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  return fcntl(file, command, &lock) == 0;
}

// A rank's lock on this byte ends with its process. Unlike a pid, that shows across containers.
off_t ByteOf(int rank) { return 1 + rank; }

// For the log, which names a peer by its socket.
int PortOf(int rank) { return 40000 + rank; }

size_t NetworkBytes(size_t ranks) { return ranks * ranks * kNetworkSlots * sizeof(Slot); }

void WarnOfSizes(int first, int second) {
  const int version = GetKnobs().nccl_version;
  if (version < 22300) {
    Warn(ncclInternalError, "Bootstrap Root : mismatch in rank count from procs %d : %d", first,
         second);
  } else {
    Warn(ncclInternalError,
         "Bootstrap Root : mismatch in info from procs, nranks %d vs %d, nroots 1 vs 1, "
         "iroot 0 vs 0%s",
         first, second, version < 22900 ? "" : ", offset 0 vs 0");
  }
}

bool IsRunning(int pid) {
  std::FILE* file = std::fopen(("/proc/" + std::to_string(pid) + "/stat").c_str(), "re");
  if (file == nullptr) return false;
  char text[128] = {};
  const bool read = std::fgets(text, sizeof text, file) != nullptr;
  std::fclose(file);
  const char* name_end = std::strrchr(text, ')');
  return read && name_end != nullptr && name_end[2] != 'Z';
}

}  // namespace

Fabric::~Fabric() {
  if (header_ != nullptr) munmap(header_, mapped_bytes_);
  if (network_slots_ != nullptr) munmap(network_slots_, NetworkBytes(size_));
  if (file_ >= 0) close(file_);
}

// Each rank's mapping holds a read lock, so a file that nobody has locked is new, or was left by a
// job that was killed during its rendezvous.
ncclResult_t Fabric::Map(const char* path) {
  const size_t ranks = size_;
  mapped_bytes_ = sizeof(Header) + ranks * sizeof(Member) +
                  2 * ranks * ranks * (sizeof(Channel) + kChannels * sizeof(Wire));
  const int file = file_ = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
  bool ready = file >= 0;
  if (ready && LockFile(file, F_OFD_SETLK, F_WRLCK)) {
    ready = ftruncate(file, 0) == 0 && ftruncate(file, static_cast<off_t>(mapped_bytes_)) == 0 &&
            pwrite(file, &ranks, sizeof ranks, offsetof(Header, size)) == sizeof ranks;
  }
  void* memory = ready && LockFile(file, F_OFD_SETLKW, F_RDLCK) &&
                         LockFile(file, F_OFD_SETLK, F_RDLCK, ByteOf(rank_))
                     ? mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                     : MAP_FAILED;
  if (memory == MAP_FAILED) {
    return Warn(ncclSystemError, "Simulator cannot map %s: %s. Set NCCLSPY_SIM_DIR to a folder.",
                path, std::strerror(errno));
  }
  // Reading ahead would fill in the holes of a sparse file on disk.
  madvise(memory, mapped_bytes_, MADV_RANDOM);
  header_ = static_cast<Header*>(memory);
  return ncclSuccess;
}

// The slots lie in a hole at the file's end, which a job on one host does not need.
ncclResult_t Fabric::MapNetwork() {
  const auto is_remote = [this](const Member& other) { return other.host_id != self().host_id; };
  if (std::ranges::none_of(std::span(members_.load(), size_), is_remote)) {
    close(std::exchange(file_, -1));
    return ncclSuccess;
  }
  const size_t page = getpagesize();
  const auto start = static_cast<off_t>((mapped_bytes_ / page + 1) * page);
  const size_t bytes = NetworkBytes(size_);
  void* memory = ftruncate(file_, start + static_cast<off_t>(bytes)) == 0
                     ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_, start)
                     : MAP_FAILED;
  if (memory == MAP_FAILED) {
    return Warn(ncclSystemError, "Simulator cannot map the network of %d ranks: %s", size_,
                std::strerror(errno));
  }
  madvise(memory, bytes, MADV_RANDOM);
  network_slots_ = static_cast<Slot*>(memory);
  return ncclSuccess;
}

ncclResult_t Fabric::Join(uint64_t name, int size, int rank, int device, bool wants_steps) {
  size_ = size;
  rank_ = rank;
  const std::string path = GetKnobs().rendezvous_folder + "/ncclspy-sim-" + std::to_string(name);
  if (const ncclResult_t error = Map(path.c_str())) return error;

  // NCCL's root gives up on ranks that disagree, and tells nobody.
  auto* members = reinterpret_cast<Member*>(header_ + 1);
  const bool size_differs = header_->size != static_cast<uint64_t>(size);
  if (size_differs || members[rank].claimed.exchange(1) != 0) {
    header_->broken = 1;
    if (size_differs) {
      WarnOfSizes(static_cast<int>(header_->size), size);
    } else {
      Warn(ncclInternalError, "Bootstrap Root : rank %d of %d ranks has already checked in", rank,
           size);
    }
    while (!interrupted_) usleep(50'000);
    return ncclInternalError;
  }

  channels_ = reinterpret_cast<Channel*>(members + size);
  wires_ = reinterpret_cast<Wire*>(channels_ + size_t{2} * size * size);
  members_ = members;
  if (wants_steps) header_->takes_steps = 1;
  self().host = HostHash();
  self().host_id = Hash(Variable("NCCL_HOSTID"));
  self().pid = getpid();
  self().pci_bus = DeviceAttribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device);
  self().version = GetKnobs().nccl_version;
  if (++header_->arrived == header_->size && header_->broken == 0) {
    unlink(path.c_str());  // Before anyone returns, so that the name can be used again.
    header_->complete = 1;
    NotifyAll();
  }
  if (!Await(kAnyPeer, [this] { return header_->complete != 0; })) return ncclInternalError;
  if (const ncclResult_t error = CheckMembers()) return error;
  return MapNetwork();
}

std::span<Slot> Fabric::message_slots(int from, int to) const {
  if (member(from).host_id == member(to).host_id) return messages(from, to).slots;
  return {network_slots_ + (static_cast<size_t>(from) * size_ + to) * kNetworkSlots, kNetworkSlots};
}

bool Fabric::HasClosed(int peer) const {
  if (member(peer).closed != 0) return true;
  struct flock lock = {
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = ByteOf(peer), .l_len = 1};
  return fcntl(file_, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

void Fabric::ReportClosed(int peer) {
  if (network_failed_.exchange(true)) return;
  network_error_ =
      Warn(ncclRemoteError, "socketProgress: Connection closed by remote peer localhost<%d>",
           PortOf(peer));
}

void Fabric::ReportTruncated(int peer, size_t sent_bytes, size_t expected_bytes) {
  if (network_failed_.exchange(true)) return;
  network_error_ = Warn(
      ncclInvalidUsage,
      "NET/Socket : peer 127.0.0.1<%d> message truncated : receiving %zu bytes instead of %zu. "
      "If you believe your socket network is in a healthy state, there may be a mismatch in "
      "collective sizes or environment settings (e.g. NCCL_PROTO, NCCL_ALGO) between ranks",
      PortOf(peer), sent_bytes, expected_bytes);
}

bool Fabric::takes_steps() const { return header_->takes_steps != 0; }

ncclResult_t Fabric::CheckMembers() const {
  for (int peer = 0; peer < size_; ++peer) {
    if (member(peer).version != self().version) {
      return Warn(ncclInvalidUsage,
                  "Mismatched NCCL version detected : rank %d version %d rank %d version %d", peer,
                  member(peer).version, rank_, self().version);
    }
  }
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_ && member(peer).host == self().host &&
        member(peer).pci_bus == self().pci_bus) {
      return Warn(ncclInvalidUsage,
                  "Duplicate GPU detected : rank %d and rank %d both on CUDA device %x", rank_,
                  peer, self().pci_bus << 12);
    }
  }
  return ncclSuccess;
}

uint32_t Fabric::Listen(int peer) {
  const uint32_t rings = self().doorbell;
  self().awaited_peers |= PeerBit(peer);
  return rings;
}

void Fabric::Sleep(uint32_t rings, long milliseconds) {
  const timespec limit = {0, milliseconds * 1'000'000};
  syscall(SYS_futex, &self().doorbell, FUTEX_WAIT, rings, milliseconds != 0 ? &limit : nullptr,
          nullptr, 0);
}

void Fabric::Notify(int peer) {
  const uint64_t bit = PeerBit(rank_);
  if ((member(peer).awaited_peers.fetch_and(~bit) & bit) != 0) Ring(member(peer));
}

void Fabric::NotifyAll() {
  for (int peer = 0; peer < size_; ++peer) Notify(peer);
}

void Fabric::Interrupt() {
  interrupted_ = true;
  if (members_ != nullptr) Ring(self());
}

std::vector<uint64_t> Fabric::ExchangeOnHost(uint64_t value) {
  // Two places are enough: nobody can be more than one step ahead.
  const uint64_t step = self().host_steps + 1;
  self().host_values[step % 2] = value;
  self().host_steps = step;
  NotifyAll();
  std::vector<uint64_t> values;
  for (int peer = 0; peer < size_; ++peer) {
    if (!Await(peer, [&] { return member(peer).host_steps >= step; })) return {};
    values.push_back(member(peer).host_values[step % 2]);
  }
  return values;
}

void Fabric::Depart(bool wait) {
  if (members_ == nullptr) return;
  self().departed = 1;
  NotifyAll();
  for (int peer = 0; wait && peer < size_; ++peer) {
    const Member& other = member(peer);
    if (other.host != self().host || other.pid == self().pid) continue;
    for (uint32_t rings = Listen(peer);
         other.departed == 0 && !interrupted_ && IsRunning(other.pid); rings = Listen(peer)) {
      Sleep(rings, /*milliseconds=*/50);  // A death rings no bell.
    }
  }
  self().closed = 1;
}

}  // namespace ncclspy::sim
