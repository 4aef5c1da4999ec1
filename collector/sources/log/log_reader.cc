#include "collector/sources/log/log_reader.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "collector/base/files.h"
#include "collector/sources/log/file_parser.h"
#include "collector/sources/log/last_run.h"
#include "collector/sources/log/lines/line_splitter.h"
#include "collector/sources/log/lines/scanning.h"
#include "collector/sources/log/lines/text_decoder.h"

namespace ncclspy {
namespace {

constexpr size_t kLogReadSize = size_t{1} << 18;
constexpr uint64_t kLogProgressInterval = 1 << 20;

// A job's folder also holds programs and checkpoints, which may quote any message or be huge.
bool CannotBeALog(std::string_view name, std::string_view start) {
  if (name.ends_with(".py") || start.starts_with("#!") || start.starts_with("import ") ||
      start.starts_with("\177ELF") || start.starts_with("PK\3\4")) {
    return true;
  }
  // Runs of zeros are left in logs by rotation and by NFS.
  start = start.substr(0, 4096);
  const size_t controls = std::count_if(start.begin(), start.end(), [](char c) {
    return (c > 0 && c < '\a') || (c > '\r' && c < ' ' && c != '\x1b');
  });
  return controls > 8 && controls * 25 > start.size();
}

}  // namespace

class LogReader::State {
 public:
  struct Input {
    std::string name;
    std::string_view head;
    int fd = -1;  // Holds the rest, if any.
    uint64_t total = 0;
    uint64_t first_line = 1;
  };

  explicit State(OnProgress on_progress) : on_progress_(std::move(on_progress)) {}

  absl::Status Read(const Input& input) {
    LogFileParser parser(files_++, input.name, filter_, attempts_);
    LineSplitter splitter(input.first_line, [&](const LogLine& line) { parser.Read(line); });
    std::optional<bool> refused;
    TextDecoder decoder([&](std::string_view text) {
      if (!refused && !text.empty()) refused = CannotBeALog(input.name, text);
      if (refused == false) splitter.Feed(text);
    });
    decoder.Feed(input.head);
    absl::Status status;
    std::string bytes;
    for (uint64_t done = input.head.size(); input.fd >= 0 && status.ok(); bytes.clear()) {
      status = ReadUpTo(input.fd, kLogReadSize, bytes);
      decoder.Feed(bytes);
      done += bytes.size();
      if (on_progress_ && done % kLogProgressInterval < bytes.size()) {
        on_progress_(input.name, done, input.total);
      }
      if (bytes.size() < kLogReadSize || refused == true) break;
    }
    decoder.Finish();
    splitter.Finish();
    parser.Finish();
    recognised_ |= parser.recognised();
    lacks_input_ |= !status.ok() || (decoder.damaged() && refused != true);

    if (!status.ok()) return {status.code(), absl::StrCat(input.name, ": ", status.message())};
    const std::string damage = input.name + " is a gzip file that is cut short or corrupt";
    const bool damaged = decoder.damaged() && refused != true;
    if (damaged && !parser.recognised()) return absl::DataLossError(damage);
    if (damaged) gaps_.push_back(damage + "; only its start was read.");
    if (parser.recognised()) return absl::OkStatus();
    return absl::InvalidArgumentError(
        input.name + " is not a job log: it has no message of NCCL, PyTorch, Python or a launcher");
  }

  void NoteDroppedInput() { lacks_input_ = true; }

  Evidence Finish() {
    if (!recognised_) return {};
    Evidence evidence = EvidenceOfLastRun(attempts_, lacks_input_, gaps_);
    if (evidence.empty()) {
      Event event{.code = Code::kNoEvidence, .text = "The log shows no failure and no progress"};
      event.file = attempts_.rbegin()->second.files.begin()->second.name;
      evidence.events.push_back(std::move(event));
    }
    evidence.gaps.insert(evidence.gaps.end(), gaps_.begin(), gaps_.end());
    return evidence;
  }

 private:
  OnProgress on_progress_;
  MessageFilter filter_;
  LoggedAttempts attempts_;
  int files_ = 0;
  bool recognised_ = false;
  bool lacks_input_ = false;
  std::vector<std::string> gaps_;
};

LogReader::LogReader(OnProgress on_progress)
    : state_(std::make_unique<State>(std::move(on_progress))) {}

LogReader::~LogReader() = default;

absl::Status LogReader::ReadFile(const std::string& path, uint64_t offset) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat facts{};
  if (!file.valid() || fstat(file.get(), &facts) != 0) return SystemError("cannot read " + path);
  const uint64_t size = facts.st_size;
  if (offset > size) offset = 0;
  State::Input input{.name = path, .fd = file.get(), .total = size - offset};
  for (std::string skipped; offset > 0; skipped.clear()) {
    const absl::Status status = ReadUpTo(file.get(), std::min(offset, kLogReadSize), skipped);
    if (!status.ok() || skipped.empty()) break;  // Reading on meets the same error or end.
    input.first_line += std::count(skipped.begin(), skipped.end(), '\n');
    offset -= skipped.size();
  }
  return state_->Read(input);
}

absl::Status LogReader::ReadStream(const std::string& name, int fd, std::string_view head) {
  struct stat facts{};
  const uint64_t total = fstat(fd, &facts) == 0 && S_ISREG(facts.st_mode) ? facts.st_size : 0;
  return state_->Read({name, head, fd, total});
}

absl::Status LogReader::ReadBytes(const std::string& name, std::string_view bytes) {
  return state_->Read({name, bytes});
}

void LogReader::NoteDroppedInput() { state_->NoteDroppedInput(); }

Evidence LogReader::Finish() { return state_->Finish(); }

}  // namespace ncclspy
