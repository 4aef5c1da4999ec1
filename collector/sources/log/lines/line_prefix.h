#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ncclspy {

// What launchers and log collectors put before a line. Numbers are -1 where absent.
struct LinePrefix {
  uint64_t stream = 0;    // A hash of the tags that name a host, a pod, a file or a Ray worker.
  std::string_view host;  // From pdsh, kubectl, syslog or Open MPI.
  int task = -1;          // srun's or mpirun's number for the process, which may be a launcher.
  int local_rank = -1;    // From torchrun --tee.
  int rank = -1;          // The global rank, as PyTorch, Lightning or vLLM states it.
  int pid = 0;            // From Ray or vLLM.
  // A worker's rank according to SGLang, which tags only the first line of a message.
  int message_rank = -1;
  bool in_later_replica = false;  // Of a server, whose replicas each number their workers from 0.
  int64_t time = 0;               // Seconds on a calendar without years; 0 where absent.
};

// Removes any stack of prefixes from the line, and adds what they say to `prefix`. The message
// keeps its indentation.
void TakePrefixes(std::string_view& line, LinePrefix& prefix);

// The time in a header such as "[E603 04:19:16.43 ..." or "W0603 04:19:17.12 ...", or 0.
int64_t GlogTime(std::string_view message);

// Where a "[rank3]:" begins after the start of the text, or npos.
size_t FindGluedRankPrefix(std::string_view text);

// The line without terminal escape sequences. The result may live in `storage`.
std::string_view WithoutEscapes(std::string_view line, std::string& storage);

}  // namespace ncclspy
