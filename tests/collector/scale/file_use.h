#pragma once

#include <sys/inotify.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "collector/base/files.h"

namespace ncclspy::testing {

// Counts how often a folder's files with this suffix are opened, and how often they are then read.
class FileUse {
 public:
  FileUse(const std::string& folder, std::string_view suffix)
      : suffix_(suffix), events_(inotify_init1(IN_NONBLOCK)) {
    inotify_add_watch(events_.get(), folder.c_str(),
                      IN_ACCESS | IN_CLOSE_NOWRITE | IN_MOVED_TO | IN_EXCL_UNLINK);
  }

  void Count() {
    alignas(inotify_event) char buffer[1 << 16];
    for (ssize_t size = 0; (size = read(events_.get(), buffer, sizeof buffer)) > 0;) {
      for (const char* at = buffer; at < buffer + size;) {
        const auto& event = *reinterpret_cast<const inotify_event*>(at);
        at += sizeof event + event.len;
        if (event.mask & IN_Q_OVERFLOW) std::abort();
        if (event.len == 0 || !std::string_view(event.name).ends_with(suffix_)) continue;
        File& file = files_[event.name];
        if (event.mask & IN_MOVED_TO) file = {};
        if (event.mask & IN_ACCESS) file.is_being_read = true;
        if (!(event.mask & IN_CLOSE_NOWRITE)) continue;
        const bool was_read = std::exchange(file.is_being_read, false);
        ++(was_read ? reads : other_opens);
        if (was_read && std::exchange(file.was_read, true)) ++repeated_reads;
      }
    }
  }

  int reads = 0;
  int repeated_reads = 0;  // Of a file that has not been replaced since the last.
  int other_opens = 0;

 private:
  struct File {
    bool is_being_read = false;
    bool was_read = false;
  };

  std::string suffix_;
  UniqueFd events_;
  std::map<std::string, File> files_;
};

}  // namespace ncclspy::testing
