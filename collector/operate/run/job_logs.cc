#include "collector/operate/run/job_logs.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "collector/analysis/explain/quotes.h"
#include "collector/analysis/join/jobs.h"
#include "collector/base/files.h"

#include "collector/sources/log/log_reader.h"

namespace ncclspy {
namespace {

using LogEnds = std::map<std::string, LogEnd>;

constexpr Nanos kLogTimeout = 5 * kSecond;
// Keeps the verdict prompt after weeks of logging.
constexpr uint64_t kMostLogBytes = uint64_t{128} << 20;

std::string BytesBefore(const std::string& path, uint64_t offset) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes(std::min<uint64_t>(offset, 4096), '\0');
  bytes.resize(
      std::max<ssize_t>(pread(file.get(), bytes.data(), bytes.size(), offset - bytes.size()), 0));
  return bytes;
}

// Only regular files: reading a pipe or a terminal would take the job's output away.
std::optional<LogEnd> EndOfLog(const std::string& path) {
  struct stat file{};
  if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return std::nullopt;
  return LogEnd{static_cast<uint64_t>(file.st_size),
                file.st_mtim.tv_sec * kSecond + file.st_mtim.tv_nsec,
                BytesBefore(path, file.st_size)};
}

// The job may have emptied the log, as `tee` and `>` do, and have written as much again.
uint64_t StartOfNewText(const std::string& path, const LogEnd& before, const LogEnd& now) {
  const bool is_rewritten = BytesBefore(path, before.size) != before.last_bytes ||
                            (now.size == before.size && now.modified != before.modified);
  return is_rewritten ? 0 : before.size;
}

absl::StatusOr<LogEnds> EndsOfLogs(LogEnds logs) {
  for (auto& [path, end] : logs) end = EndOfLog(path).value_or(LogEnd{});
  return logs;
}

absl::StatusOr<LogEnds> StandardErrorAsLog() {
  std::error_code error;
  const std::string path = std::filesystem::canonical("/proc/self/fd/2", error);
  if (error || !EndOfLog(path)) return LogEnds{};
  return LogEnds{{path, {}}};
}

absl::StatusOr<Evidence> ReadLogEvents(const LogEnds& logs) {
  LogReader reader;
  std::vector<std::string> gaps;
  for (const auto& [path, skipped] : logs) {
    const std::optional<LogEnd> end = EndOfLog(path);
    if (!end) {
      gaps.push_back(absl::StrCat("The log ", path, " is missing, or is not a regular file."));
      continue;
    }
    const uint64_t offset = StartOfNewText(path, skipped, *end);
    const uint64_t tail = end->size - std::min(end->size, kMostLogBytes);
    if (tail > offset) gaps.push_back(absl::StrCat("Only the end of ", path, " was read."));
    const absl::Status read = reader.ReadFile(path, std::max(offset, tail));
    if (!read.ok()) gaps.emplace_back(read.message());
  }
  return Evidence{.events = reader.Finish().events, .gaps = std::move(gaps)};
}

}  // namespace

JobLogs::JobLogs(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) skipped_[path] = {};
  if (paths.empty()) skipped_ = guard_.Run(kLogTimeout, StandardErrorAsLog).value_or(skipped_);
  SkipToEnd();
}

void JobLogs::SkipToEnd() {
  skipped_ =
      guard_.Run(kLogTimeout, [logs = skipped_] { return EndsOfLogs(logs); }).value_or(skipped_);
}

Evidence JobLogs::Read() {
  auto events = guard_.Run(kLogTimeout, [logs = skipped_] { return ReadLogEvents(logs); });
  if (events.ok()) return *std::move(events);
  return {.gaps = {absl::StrCat("The job's log was not read: ", events.status().message(), ".")}};
}

std::string JobLogs::QuoteFirstError() {
  const std::vector<Job> jobs = JoinJobs(Read());
  return jobs.empty() ? "" : DescribeFirstError(jobs.front());
}

}  // namespace ncclspy
