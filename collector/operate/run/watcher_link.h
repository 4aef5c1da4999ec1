#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <optional>

#include "collector/base/clock.h"
#include "collector/base/files.h"

namespace ncclspy {

enum class Message : char {
  // From the supervisor.
  kSignalled = 's',  // The job was told to stop, and may soon be killed.
  kEndedWell = 'w',
  kEndedBadly = 'b',
  // From the watcher.
  kReady = 'r',  // It has noted where the job's logs end, so the job may start writing.
  kKill = 'k',
  // From either: it is done, or gone.
  kClosed = 'c',
};

// One end of the connection between the supervisor and its watcher process.
class WatcherLink {
 public:
  explicit WatcherLink(int socket) : socket_(socket) {}

  int fd() const { return socket_.get(); }
  void Send(Message message) const { send(fd(), &message, 1, MSG_NOSIGNAL | MSG_DONTWAIT); }

  std::optional<Message> Receive(Nanos timeout) const {
    pollfd readable{.fd = fd(), .events = POLLIN};
    const timespec wait = ToTimespec(timeout);
    if (ppoll(&readable, 1, &wait, nullptr) <= 0) return std::nullopt;
    Message message{};
    return recv(fd(), &message, 1, 0) == 1 ? message : Message::kClosed;
  }

 private:
  UniqueFd socket_;
};

}  // namespace ncclspy
