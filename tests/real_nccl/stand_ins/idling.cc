#include "tests/real_nccl/stand_ins/idling.h"

#include <sched.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <thread>

#include "tests/real_nccl/stand_ins/settings.h"

namespace ncclspy::rig {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<Clock::time_point> last_progress;
bool always_spins = false;
thread_local int polls_since_idle = 0;

int Yield() {
  Idle();
  return 0;
}

// Bootstrap polls one socket without ever yielding. The proxy polls a few and then yields.
template <typename Result>
Result IdleIfPolling(Result result) {
  constexpr int kMostPolls = 64;
  if (result >= 0) {
    polls_since_idle = 0;
  } else if (errno == EAGAIN && ++polls_since_idle > kMostPolls) {
    Idle();
    errno = EAGAIN;
  }
  return result;
}

ssize_t Receive(int socket, void* data, size_t size, int flags) {
  return IdleIfPolling(recv(socket, data, size, flags));
}

int Accept(int socket, sockaddr* address, socklen_t* size) {
  return IdleIfPolling(accept(socket, address, size));
}

}  // namespace

void NoteProgress() { last_progress.store(Clock::now(), std::memory_order_relaxed); }

void Idle() {
  using std::chrono_literals::operator""us;
  polls_since_idle = 0;
  const Clock::duration quiet = Clock::now() - last_progress.load(std::memory_order_relaxed);
  if (always_spins || quiet < 50us) {
    sched_yield();
  } else {
    std::this_thread::sleep_for(std::min<Clock::duration>(quiet / 8, 2000us));
  }
}

void RedirectSpinning(const Library& library) {
  always_spins = NumberSetting("RIG_SPIN", 0) != 0;
  if (always_spins) return;
  library.Redirect(library.own_functions(),
                   {{library.FindImport("sched_yield"), reinterpret_cast<void*>(&Yield)},
                    {library.FindImport("recv"), reinterpret_cast<void*>(&Receive)},
                    {library.FindImport("accept"), reinterpret_cast<void*>(&Accept)}});
}

}  // namespace ncclspy::rig
