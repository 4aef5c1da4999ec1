#include "collector/sources/log/file_parser.h"

#include <algorithm>
#include <utility>

#include "collector/sources/log/lines/scanning.h"

namespace ncclspy {
namespace {

constexpr size_t kMostAttemptsKept = 3;
constexpr int kStepsToFind = 3;
constexpr int kLinesToSearchForSteps = 2000;

bool ReportsAStep(std::string_view text) {
  static const LogExpression kStep(
      R"((?:\b|_)(?:loss|steps?|iter|iteration|epoch|batch)['"]?[ :=\[#]{1,8}\d|\d ?(?:it/s|s/it))"
      R"(|tokens/s|" 200 OK)",
      LogExpression::kAnyCase);
  return kStep.OccursIn(text);
}

bool SoundsFinal(std::string_view last_line) {
  static const LogExpression kFinal(
      R"(\b(?:done|finished|complete|completed|passed|success|successfully|saved)\b)",
      LogExpression::kAnyCase);
  static const LogExpression kDoubt(R"(fail|error|\bnot\b|init|load|start|warm|compil|setup)",
                                    LogExpression::kAnyCase);
  return kFinal.OccursIn(last_line) && !kDoubt.OccursIn(last_line);
}

// Where another writer's message begins within the text, or npos.
size_t FindGluedMessage(std::string_view text, uint32_t cues,
                        const std::optional<NcclHeader>& nccl) {
  if (nccl && nccl->start > 0) return std::min(nccl->start, FindGluedRankPrefix(text));
  size_t glued = FindGluedRankPrefix(text);
  if (nccl && Holds(text.substr(nccl->message), "CCL")) {
    const std::optional<NcclHeader> next = FindNcclHeader(text.substr(nccl->message));
    if (next) glued = std::min(glued, nccl->message + next->start);
  }
  if (cues & kCueWatchdog) glued = std::min(glued, FindGluedWatchdogLine(text));
  return glued;
}

// Launchers raise these when a worker has failed; they add nothing to the exit report.
bool IsLaunchersException(std::string_view text) {
  const std::string_view name = text.substr(0, text.find(':'));
  return name.ends_with("ChildFailedError") || name.ends_with("ProcessRaisedException") ||
         name.ends_with("ProcessExitedException") || name.ends_with("ActorDiedError") ||
         name.ends_with("RayActorError") || name.ends_with("RendezvousClosedError") ||
         (name.ends_with("CalledProcessError") &&
          (Holds(text, "python") || Holds(text, "torchrun") || Holds(text, "deepspeed"))) ||
         Holds(text, "killed by signal: Terminated");
}

}  // namespace

LogFileParser::LogFileParser(int file, std::string name, MessageFilter& filter,
                             LoggedAttempts& attempts)
    : name_(std::move(name)), filter_(filter), attempts_(attempts), place_{.file = file} {
  static const LogExpression kTorchrunLog(
      R"(attempt_(?P<attempt>\d+)/(?P<local>\d+)/std(?:err|out)\.log)");
  static const LogExpression kRankLog(R"((?P<other>local.?|node.?)?rank[-_.]?(?P<rank>\d+)[^/]*$)",
                                      LogExpression::kAnyCase);
  const LogExpression::Match torchrun = kTorchrunLog.Find(name_);
  const LogExpression::Match named = kRankLog.Find(name_);
  file_prefix_.local_rank = RankIn(torchrun["local"]);
  if (named["other"].empty()) rank_of_file_ = RankIn(named["rank"]);
  EnterAttempt(std::max(RankIn(torchrun["attempt"]), 0));
}

void LogFileParser::EnterAttempt(int number) {
  if (extent_ != nullptr) extent_->end = place_;
  attempt_number_ = number;
  attempt_ = &attempts_[number];
  while (attempts_.size() > kMostAttemptsKept && attempts_.begin()->first != number) {
    attempts_.erase(attempts_.begin());
  }
  extent_ = &attempt_->files[place_.file];
  extent_->name = name_;
  if (rank_of_file_ >= 0) attempt_->speakers.NoteRankOfFile(place_.file, rank_of_file_);
  tracebacks_ = {};
  work_stack_speaker_ = -1;
  WatchForSteps();
  killed_ = false;
  announced_ranks_.clear();
  ranks_taken_down_.clear();
  processes_.clear();
}

bool LogFileParser::Ended() const { return killed_ || attempt_->exits.AnyIn(place_.file); }

void LogFileParser::RestartIfEnded() {
  if (Ended()) EnterAttempt(attempt_number_ + 1);
}

void LogFileParser::Read(const LogLine& line) {
  if (line.text.empty()) return;
  place_.line = line.number;
  last_line_ = line.number;
  std::string_view text = line.text;
  if (work_stack_speaker_ >= 0 && ReadWorkFrame(text)) return;
  const bool anchored = filter_.Scan(text, line.rejoined);
  if (!line.continues) line_prefix_ = file_prefix_;
  if (!anchored && !tracebacks_.Following(line.number) && !attempt_->exits.InSummary(place_)) {
    return ReadOutput(text);
  }

  LinePrefix prefix = line_prefix_;
  TakePrefixes(text, prefix);
  if (text.starts_with("ncclspy: ")) return;  // Our own reports quote the job's errors.
  const uint32_t cues = filter_.cues();
  if (!line.continues) line_prefix_ = prefix;
  constexpr size_t kMostGluedMessages = 256;
  for (size_t i = 0; attempt_->limits.Admit(i, kMostGluedMessages, "messages on one line"); ++i) {
    std::optional<NcclHeader> nccl = cues & kCueNccl ? FindNcclHeader(text) : std::nullopt;
    const size_t glued = FindGluedMessage(text, cues, nccl);
    const std::string_view message = text.substr(0, glued);
    if (nccl && nccl->message > message.size()) nccl.reset();
    if (i > 0 || message.size() < text.size()) filter_.Scan(message, line.rejoined);
    ReadMessage(message, prefix, nccl);
    if (message.size() == text.size()) return;
    // Each glued message keeps the tags of the pipe, but not the rank of the one before it.
    text.remove_prefix(message.size());
    prefix.rank = -1;
    TakePrefixes(text, prefix);
  }
}

// PyTorch writes the frames in one piece, so the first other line ends them.
bool LogFileParser::ReadWorkFrame(std::string_view text) {
  constexpr size_t kMostFrames = 64;
  if (std::optional<Frame> frame = ParseWorkFrame(text)) {
    if (work_stack_.python.size() < kMostFrames) work_stack_.python.push_back(*std::move(frame));
    return true;
  }
  if (!work_stack_.python.empty()) {
    attempt_->groups.AddStack(std::exchange(work_stack_, {}), work_stack_speaker_);
  }
  work_stack_speaker_ = -1;
  return false;
}

void LogFileParser::ReadOutput(std::string_view text) {
  constexpr size_t kLongestFinalLine = 200;
  last_output_.assign(text.substr(0, kLongestFinalLine));
  last_output_line_ = place_.line;
  if (steps_wanted_ == 0 || lines_to_search_ == 0) return;
  --lines_to_search_;
  if (!ReportsAStep(text)) return;
  ++place_.progress;
  --steps_wanted_;
}

void LogFileParser::ReadMessage(std::string_view text, const LinePrefix& prefix,
                                const std::optional<NcclHeader>& nccl) {
  const uint32_t cues = filter_.cues();
  const int64_t time = prefix.time != 0 ? prefix.time : GlogTime(text);
  place_.timed = time != 0;
  if (place_.timed) place_.time = time;

  Speaker speaker{place_.file, prefix.stream, prefix.task, prefix.local_rank, prefix.rank};
  speaker.pid = prefix.pid;
  if (cues & kCueStartUp) ReadStartUp(speaker, text);
  std::optional<NcclInitLine> init;
  if (nccl) {
    speaker.pid = nccl->pid;
    speaker.device = std::max(nccl->device, 0);
    if (!(cues & kCueNcclCall)) init = ParseNcclInit(text.substr(nccl->message));
    if (init) NoteStartOfProcess(*nccl);
  }
  LogMessage message{text, 0, place_};
  if (cues & kCueWatchdog) {
    ReadWatchdog(speaker, message);
  } else {
    speaker.host = attempt_->speakers.HostNumber(nccl ? nccl->host : prefix.host);
    message.speaker = attempt_->speakers.Number(speaker);
  }

  std::optional<LoggedException> exception;
  if (cues & kCueIgnoredException) tracebacks_.IgnoreNext(message);
  if (cues & kCueChainedException) attempt_->mentions.NoteHandled(message.speaker);
  if (cues & kCueTraceback) {
    constexpr size_t kMostOpenTracebacks = 1 << 12;
    if (!attempt_->limits.Admit(tracebacks_.unfinished(), kMostOpenTracebacks,
                                "interleaved tracebacks"))
      tracebacks_ = {};
    tracebacks_.Open(message, prefix.rank >= 0);
  } else if (!nccl) {
    TracebackFollower::Outcome outcome = tracebacks_.Follow(message);
    if ((cues & kCueLauncher) && prefix.rank < 0) attempt_->speakers.NoteLauncher(message.speaker);
    if (outcome.consumed) return;
    exception = std::move(outcome.exception);
  }

  if (init) {
    attempt_->communicators.AddInit(*init, speaker, message);
    WatchForSteps();
    if (init->complete) NoteConnected();
  } else if (cues & kCueNcclCall) {
    ReadNcclCall(nccl ? text.substr(nccl->message) : text, speaker, message.speaker);
  }
  if (cues & kCueNcclStart) attempt_->communicators.NoteStartUp();
  if (cues & kCueFingerprint) {
    const std::vector<Fingerprint> fingerprints = ParseFingerprints(text);
    if (!fingerprints.empty()) speaker.claimed_rank = fingerprints[0].rank;
    attempt_->groups.AddFingerprints(fingerprints, attempt_->speakers.Number(speaker));
  }
  if ((cues & kCueExit) || attempt_->exits.InSummary(place_)) {
    attempt_->exits.Read(message, attempt_->speakers);
  }
  if ((cues & kCueTakenDown) && prefix.rank >= 0) ranks_taken_down_.insert(prefix.rank);
  if (cues & kCueWorkStack) work_stack_speaker_ = message.speaker;
  if (cues & kCueDeduplicated) attempt_->deduplicated = true;

  // The remaining cues are too common elsewhere to show that this is a job's log.
  constexpr uint32_t kTelling = kCueWatchdog | kCueFingerprint | kCueLauncher | kCueDistributed;
  recognised_ = recognised_ || nccl || exception || (cues & kTelling) || prefix.rank >= 0 ||
                attempt_->exits.AnyIn(place_.file) || text.starts_with("NCCL version");
  const bool catalogued = ReadCatalogued(message, exception ? &*exception : nullptr);
  static const CatalogueEntry& kWarning = EntryOf(Code::kNcclWarning);
  if (!catalogued && nccl && nccl->is_warning) {
    attempt_->mentions.Add(kWarning, kWarning.role,
                           {text.substr(nccl->message), message.speaker, place_});
  }
  if (!catalogued && cues == 0 && !text.empty()) ReadOutput(text);
}

void LogFileParser::ReadNcclCall(std::string_view text, const Speaker& speaker, int number) {
  const bool has_header = speaker.device >= 0;
  if (const auto call = has_header ? ParseNcclCall(text) : std::nullopt) {
    attempt_->communicators.AddCall(*call, speaker, number);
  } else if (!has_header || Holds(text, "opCount")) {
    attempt_->communicators.NoteTornCall();
  }
}

// A new process on a host that took part before the end belongs to the next attempt. A new host
// may only be the next node's log, appended.
void LogFileParser::NoteStartOfProcess(const NcclHeader& header) {
  constexpr size_t kMostProcesses = 1 << 16;
  const std::pair process(std::hash<std::string_view>()(header.host), header.pid);
  const auto same_host = processes_.lower_bound({process.first, 0});
  if (same_host != processes_.end() && same_host->first == process.first &&
      !processes_.contains(process)) {
    RestartIfEnded();
  }
  if (!Ended() && processes_.size() < kMostProcesses) processes_.insert(process);
}

void LogFileParser::ReadWatchdog(Speaker speaker, LogMessage& message) {
  WatchdogLine line = ParseWatchdogLine(message.text);
  // "... terminated with exception" repeats a work after the rank was taken down, under a group.
  if (line.work && line.group.id.empty() && ranks_taken_down_.contains(speaker.rank) &&
      !Holds(message.text, "exception")) {
    RestartIfEnded();
  }
  if (speaker.rank < 0 && (line.group.id.empty() || line.group.id == kDefaultGroupId)) {
    speaker.claimed_rank = line.group.rank;
  }
  message.speaker = attempt_->speakers.Number(speaker);
  const bool alarmed = line.timed_out || line.enqueued || !Holds(message.text, "[TC]");
  if (!alarmed) return;
  attempt_->watchdog_speakers.insert(message.speaker);
  if (line.work || line.failed_index) last_timeout_line_ = place_.line;
  attempt_->groups.AddWatchdogLine(std::move(line), message.speaker);
}

void LogFileParser::ReadStartUp(Speaker speaker, std::string_view text) {
  static const LogExpression kMember(R"(GLOBAL_RANK: (?P<rank>\d+), MEMBER: \d+/(?P<size>\d+))");
  static const LogExpression kSize(
      R"((?:dist_world_size=|\bWORLD_SIZE=|using world size: |registered\. Starting with )"
      R"(|store-based barrier for key:\S*key:1 with )(?P<size>\d+))");
  static const LogExpression kConnected(
      "processes registered|Completed store-based barrier|client socket has connected");
  static const LogExpression kRestart("will restart worker group");
  if (kRestart.OccursIn(text)) return RestartIfEnded();
  LogExpression::Match size = kMember.Find(text);
  if (size) {
    speaker.rank = RankIn(size["rank"]);
    if (!announced_ranks_.insert(speaker.rank).second) RestartIfEnded();
    attempt_->speakers.Number(speaker);
  } else {
    size = kSize.Find(text);
  }
  attempt_->stated_world_size = std::max(attempt_->stated_world_size, RankIn(size["size"]));
  const bool connected = kConnected.OccursIn(text);
  if (connected) NoteConnected();
  recognised_ |= connected || !size["rank"].empty();
}

void LogFileParser::WatchForSteps() {
  steps_wanted_ = kStepsToFind;
  lines_to_search_ = kLinesToSearchForSteps;
}

void LogFileParser::NoteConnected() {
  if (!extent_->first_connected) extent_->first_connected = place_;
  extent_->last_connected = place_;
  WatchForSteps();
}

bool LogFileParser::ReadCatalogued(const LogMessage& message, const LoggedException* exception) {
  static const CatalogueEntry& kException = EntryOf(Code::kPythonException);
  bool explained = false;
  const auto add = [&](const CatalogueEntry& entry, Role role) -> Mention& {
    Mention& mention = attempt_->mentions.Add(
        entry, role, {exception ? exception->text : message.text, message.speaker, message.place});
    if (role == Role::kNote || role == Role::kProgress) return mention;
    explained = recognised_ = true;
    killed_ |= entry.code == Code::kJobKilled;
    WatchForSteps();
    if (exception != nullptr) {
      ++mention.times_raised;
      mention.raised = std::max(mention.raised, exception->raised);
      if (!mention.traceback) mention.traceback = exception->traceback;
    }
    return mention;
  };
  if (exception != nullptr && IsLaunchersException(exception->text)) return true;
  const std::vector<CatalogueMatch>& matches = filter_.Matches(message.text);
  for (const CatalogueMatch& match : matches) {
    Mention& mention = add(*match.entry, match.role());
    if (!Holds(match.pattern->expression, "<absent>") || mention.count > 1) continue;
    const LogExpression::Match groups = match.expression->Find(message.text);
    mention.absent = RanksIn(groups["absent"]);
    mention.self = RankIn(groups["self"]);
  }
  if (exception != nullptr && !explained) add(kException, kException.role);
  return explained || !matches.empty();
}

void LogFileParser::Finish() {
  static const CatalogueEntry& kFinished = EntryOf(Code::kJobFinished);
  ReadWorkFrame({});
  extent_->end = place_;
  extent_->cut_amid_timeouts = last_timeout_line_ != 0 && last_timeout_line_ == last_line_;
  if (last_output_line_ == last_line_ && SoundsFinal(last_output_)) {
    std::string_view text = last_output_;
    TakePrefixes(text, line_prefix_);
    attempt_->mentions.Add(kFinished, kFinished.role, {text, 0, place_});
  }
}

}  // namespace ncclspy
