#include "collector/sources/log/log_reader.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "collector/base/files.h"
#include "collector/sources/archive/decompress.h"
#include "collector/sources/log/file_parser.h"
#include "collector/sources/log/last_run.h"
#include "collector/sources/log/lines/line_splitter.h"
#include "collector/sources/log/lines/scanning.h"
#include "collector/sources/log/lines/text_decoder.h"

namespace ncclspy {
namespace {

constexpr size_t kLogStartSize = 4096;

}  // namespace

class LogReader::State {
 public:
  Outcome Read(const std::string& name, ByteStream& text, uint64_t first_line) {
    if (CannotBeALog(name, text.Peek(kLogStartSize))) return {};
    LogFileParser parser(files_++, name, filter_, attempts_);
    LineSplitter splitter(first_line, [&](const LogLine& line) { parser.Read(line); });
    for (std::string_view piece; !(piece = text.Take()).empty();) splitter.Feed(piece);
    splitter.Finish();
    parser.Finish();
    recognised_ |= parser.recognised();
    lacks_input_ |= !text.problem().empty();
    return {parser.recognised(), text.problem()};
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
  MessageFilter filter_;
  LoggedAttempts attempts_;
  int files_ = 0;
  bool recognised_ = false;
  bool lacks_input_ = false;
  std::vector<std::string> gaps_;
};

bool CannotBeALog(std::string_view name, std::string_view start) {
  if (name.ends_with(".py") || start.starts_with("#!") || start.starts_with("import ") ||
      start.starts_with("\177ELF")) {
    return true;
  }
  // Runs of zeros are left in logs by rotation and by NFS.
  const size_t controls = std::count_if(start.begin(), start.end(), [](char c) {
    return (c > 0 && c < '\a') || (c > '\r' && c < ' ' && c != '\x1b');
  });
  return controls > 8 && controls * 25 > start.size();
}

LogReader::LogReader() : state_(std::make_unique<State>()) {}

LogReader::~LogReader() = default;

LogReader::Outcome LogReader::Read(const std::string& name, ByteStream& text) {
  return state_->Read(name, text, 1);
}

absl::Status LogReader::ReadFile(const std::string& path, uint64_t offset) {
  constexpr uint64_t kSkippedAtOnce = 1 << 18;
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat facts{};
  if (!file.valid() || fstat(file.get(), &facts) != 0) return SystemError("cannot read " + path);
  if (std::cmp_greater(offset, facts.st_size)) offset = 0;
  uint64_t first_line = 1;
  for (std::string skipped; offset > 0; skipped.clear()) {
    const absl::Status status = ReadUpTo(file.get(), std::min(offset, kSkippedAtOnce), skipped);
    if (!status.ok() || skipped.empty()) break;  // Reading on meets the same error or end.
    first_line += std::count(skipped.begin(), skipped.end(), '\n');
    offset -= skipped.size();
  }
  FileStream bytes(file.get());
  const Packing packing = PackingOf(bytes.Peek(kLogStartSize));
  const std::unique_ptr<ByteStream> plain =
      packing == Packing::kNone || IsArchive(packing) ? nullptr : Decompress(bytes, packing);
  TextDecoder text(plain ? *plain : bytes);
  const std::string problem = state_->Read(path, text, first_line).problem;
  return problem.empty() ? absl::OkStatus() : absl::DataLossError(path + ": " + problem);
}

void LogReader::NoteDroppedInput() { state_->NoteDroppedInput(); }

Evidence LogReader::Finish() { return state_->Finish(); }

}  // namespace ncclspy
