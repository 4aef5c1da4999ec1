#include "collector/sources/log/file_parser.h"

#include <algorithm>
#include <utility>

#include "collector/sources/log/lines/scanning.h"
#include "collector/sources/log/parsers/output_lines.h"
#include "collector/sources/log/parsers/start_up_lines.h"

namespace ncclspy {
namespace {

constexpr size_t kMostAttemptsKept = 3;
constexpr int kLinesToSearchForSteps = 2000;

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

int64_t StampIn(std::string_view text) {
  LinePrefix prefix;
  TakePrefixes(text, prefix);
  return prefix.time != 0 ? prefix.time : GlogTime(text);
}

// Launchers raise these when a worker has failed; they add nothing to the exit report.
bool IsLaunchersException(std::string_view text) {
  const std::string_view name = text.substr(0, text.find(':'));
  return name.ends_with("ChildFailedError") || name.ends_with("ProcessRaisedException") ||
         name.ends_with("ProcessExitedException") || name.ends_with("ActorDiedError") ||
         name.ends_with("RayActorError") || name.ends_with("RendezvousClosedError") ||
         name.ends_with("EngineDeadError") || Holds(text, "Horovod detected that") ||
         Holds(text, "Engine core initialization failed") ||
         Holds(text, "WorkerProc initialization failed") ||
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
  if (attempt_ != nullptr) attempt_->ras.EndSample();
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
  restarts_.emplace(*attempt_, place_);
}

bool LogFileParser::Restart(RestartDetector::Outcome sequel) {
  if (!sequel) return false;
  const LogPlace end = restarts_->end();
  extent_->sequel = *sequel;
  // Lines without a stamp may lie between the launcher's end and the first sign of the next launch.
  if (end.line != 0 && sequel == Sequel::kNewLaunch)
    CarryOverMentions(*attempt_, end, attempts_[attempt_number_ + 1]);
  EnterAttempt(attempt_number_ + 1);
  extent_->steps_before = place_.progress;
  return true;
}

void LogFileParser::Read(const LogLine& line) {
  if (!line.continues) {
    line_prefix_ = file_prefix_;
    has_line_prefix_ = false;
  } else if (!std::exchange(has_line_prefix_, true) && last_output_line_ == line.number) {
    // The tags are before the first carriage return, in text that was of no interest then.
    std::string_view start = last_output_;
    TakePrefixes(start, line_prefix_);
    line_prefix_.host = {};
  }
  if (line.text.empty()) return;
  place_.line = line.number;
  last_line_ = line.number;
  std::string_view text = line.text;
  if (work_stack_speaker_ >= 0 && ReadWorkFrame(text)) return;
  const bool anchored = filter_.Scan(text, line.rejoined);
  if (!anchored && !tracebacks_.Following(line.number) && !attempt_->exits.InSummary(place_) &&
      !attempt_->ras.in_sample() && !attempt_->stalls.InList(place_)) {
    return ReadOutput(text);
  }
  if (attempt_->stalls.InList(place_)) attempt_->stalls.ReadListLine(text, place_);

  LinePrefix prefix = line_prefix_;
  TakePrefixes(text, prefix);
  if (text.starts_with("ncclspy: ")) return;  // Our own reports quote the job's errors.
  const uint32_t cues = filter_.cues();
  if (!line.continues) {
    line_prefix_ = prefix;
    has_line_prefix_ = true;
  }
  if ((cues & kCueRasReport) || attempt_->ras.in_sample()) attempt_->ras.Read({text, 0, place_});
  constexpr size_t kMostGluedMessages = 256;
  for (size_t i = 0; attempt_->limits.Admit(i, kMostGluedMessages, "messages on one line"); ++i) {
    std::optional<NcclHeader> nccl = cues & kCueNccl ? FindNcclHeader(text) : std::nullopt;
    const size_t glued = FindGluedMessage(text, cues, nccl);
    const std::string_view message = text.substr(0, glued);
    if (nccl && nccl->message > message.size()) nccl.reset();
    if (i > 0 || message.size() < text.size()) filter_.Scan(message, line.rejoined);
    ReadMessage(message, prefix, nccl, i > 0);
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
  if (lines_to_search_ == 0 || (steps_wanted_ == 0 && !restarts_->AwaitsStamp())) return;
  --lines_to_search_;
  if (const int64_t time = restarts_->AwaitsStamp() ? StampIn(text) : 0; time != 0)
    Restart(restarts_->OnStampedLine({.time = time}, false, false));
  if (steps_wanted_ == 0 || !ReportsAStep(text)) return;
  ++place_.progress;
  --steps_wanted_;
}

void LogFileParser::ReadMessage(std::string_view text, const LinePrefix& prefix,
                                const std::optional<NcclHeader>& nccl, bool is_glued) {
  const uint32_t cues = filter_.cues();
  const int64_t time = prefix.time != 0 ? prefix.time : GlogTime(text);
  place_.timed = time != 0;
  if (place_.timed) {
    place_.time = time;
    Restart(restarts_->OnStampedLine(place_, cues & kCueLauncher, cues & kCueWatchdog));
  }

  Speaker speaker{place_.file, prefix.stream, prefix.task, prefix.local_rank, prefix.rank};
  speaker.pid = prefix.pid;
  if (nccl) return ReadNcclLine(text, *nccl, is_glued, speaker);
  if (cues & (kCueStartUp | kCueBackendStart)) ReadStartUp(speaker, text);
  LogMessage message{text, 0, place_, prefix.in_later_replica};
  if (cues & kCueWatchdog) {
    ReadWatchdog(speaker, prefix.host, message);
  } else {
    speaker.host = attempt_->speakers.HostNumber(prefix.host);
    if (!(cues & kCueTraceback)) speaker.rank = std::max(speaker.rank, prefix.message_rank);
    message.speaker = attempt_->speakers.Number(speaker);
  }

  if ((cues & kCueLauncher) && prefix.rank < 0) attempt_->speakers.NoteLauncher(message.speaker);
  const TracebackFollower::Outcome outcome = FollowTraceback(message, prefix);
  if (outcome.consumed) return;
  const std::optional<LoggedException>& exception = outcome.exception;
  ReadCues(message, speaker);

  // The remaining cues are too common elsewhere to show that this is a job's log.
  constexpr uint32_t kTelling =
      kCueWatchdog | kCueFingerprint | kCueLauncher | kCueDistributed | kCueBackendStart;
  recognised_ = recognised_ || exception || (cues & kTelling) || speaker.rank >= 0 ||
                attempt_->exits.AnyIn(place_.file) || text.starts_with("NCCL version");
  const bool catalogued = ReadCatalogued(message, exception ? &*exception : nullptr);
  if (!catalogued && (cues & ~kCueSoundsFinal) == 0 && !text.empty()) ReadOutput(text);
}

TracebackFollower::Outcome LogFileParser::FollowTraceback(const LogMessage& message,
                                                          const LinePrefix& prefix) {
  const uint32_t cues = filter_.cues();
  if (cues & kCueIgnoredException) tracebacks_.IgnoreNext(message);
  if (cues & kCueChainedException) attempt_->mentions.NoteHandled(message.speaker);
  static const LogExpression kSpawned(R"(-- Process (?P<index>\d+) terminated with the following)");
  if (cues & kCueExit) spawned_process_ = RankIn(kSpawned.Find(message.text)["index"]);
  if (!(cues & kCueTraceback)) return tracebacks_.Follow(message);
  constexpr size_t kMostOpenTracebacks = 1 << 12;
  if (!attempt_->limits.Admit(tracebacks_.unfinished(), kMostOpenTracebacks,
                              "interleaved tracebacks"))
    tracebacks_ = {};
  Speaker owner = attempt_->speakers[message.speaker];
  owner.rank = std::max(owner.rank, prefix.message_rank);
  owner.local_rank = std::max(owner.local_rank, std::exchange(spawned_process_, -1));
  tracebacks_.Open(message, prefix.rank >= 0, attempt_->speakers.Number(owner));
  return {};
}

void LogFileParser::ReadCues(const LogMessage& message, Speaker speaker) {
  const uint32_t cues = filter_.cues();
  if (cues & kCueNcclCall) attempt_->communicators.NoteTornCall();
  if (cues & kCueNcclStart) attempt_->communicators.NoteStartUp();
  if (cues & kCueFingerprint) {
    const std::vector<Fingerprint> fingerprints = ParseFingerprints(message.text);
    if (!fingerprints.empty()) speaker.claimed_rank = fingerprints[0].rank;
    attempt_->groups.AddFingerprints(fingerprints, attempt_->speakers.Number(speaker));
  }
  if ((cues & kCueExit) || attempt_->exits.InSummary(place_))
    attempt_->exits.Read(message, attempt_->speakers);
  if (cues & kCueExit) restarts_->NoteExitLine(place_);
  if (cues & kCueCleanExit) {
    ++attempt_->clean_exits;
    attempt_->last_clean_exit = place_;
  }
  if (cues & kCueStallReport) attempt_->stalls.Read(message);
  if (cues & (kCueExit | kCueStallReport | kCueDistributed | kCueBackendStart)) WatchForSteps();
  if ((cues & kCueTakenDown) && speaker.rank >= 0) restarts_->NoteTakenDown(speaker.rank);
  if (cues & kCueWorkStack) work_stack_speaker_ = message.speaker;
  if (cues & kCueDeduplicated) attempt_->deduplicated = true;
  if ((cues & kCueSoundsFinal) && !Holds(message.text, "FAILED")) NoteGuessedEnd(message.text);
}

void LogFileParser::ReadNcclLine(std::string_view text, const NcclHeader& header, bool is_glued,
                                 Speaker speaker) {
  static const CatalogueEntry& kWarning = EntryOf(Code::kNcclWarning);
  const uint32_t cues = filter_.cues();
  const std::string_view body = text.substr(header.message);
  const std::optional<NcclInitLine> init = cues & kCueNcclCall ? std::nullopt : ParseNcclInit(body);
  recognised_ = true;
  speaker.pid = header.pid;
  speaker.device = std::max(header.device, 0);
  // Containers repeat pids, so a process that begins a line with its creation is believed.
  speaker.host = init && !init->complete && !is_glued
                     ? attempt_->speakers.HostNumber(header.host)
                     : attempt_->speakers.NcclHostNumber(header.host, header.pid, is_glued);
  if (init && Restart(restarts_->OnNcclInit(speaker.host, speaker.pid)))
    return ReadNcclLine(text, header, is_glued, speaker);
  const LogMessage message{text, attempt_->speakers.Number(speaker), place_};
  if (init) {
    attempt_->communicators.AddInit(*init, speaker, message);
    WatchForSteps();
    if (init->complete) NoteConnected();
  } else if (const auto call = cues & kCueNcclCall ? ParseNcclCall(body) : std::nullopt) {
    attempt_->communicators.AddCall(*call, speaker, message.speaker);
  } else if ((cues & kCueNcclCall) && Holds(body, "opCount")) {
    attempt_->communicators.NoteTornCall();
  } else if (const auto handle = cues & kCueNcclEnd ? ParseNcclDestroy(body) : std::nullopt) {
    attempt_->communicators.AddDestroy(*handle, speaker, place_);
  }
  if (cues & kCueNcclStart) attempt_->communicators.NoteStartUp();
  if (cues & kCueDeduplicated) attempt_->deduplicated = true;
  if (header.is_notice || (!ReadCatalogued(message, nullptr) && header.is_warning))
    attempt_->mentions.Add(kWarning, kWarning.role, {body, message.speaker, place_});
}

void LogFileParser::ReadWatchdog(Speaker speaker, std::string_view host, LogMessage& message) {
  WatchdogLine line = ParseWatchdogLine(message.text);
  // "... terminated with exception" repeats a work after the rank was taken down, under a group.
  if (line.work && line.group.id.empty() && !Holds(message.text, "exception"))
    Restart(restarts_->OnTimeout(speaker.rank));
  speaker.host = attempt_->speakers.HostNumber(host);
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
  const StartUpLine line = ParseStartUp(text);
  const auto sequel = [&]() -> RestartDetector::Outcome {
    if (line.will_restart)
      return restarts_->Ended() ? std::optional(Sequel::kRestart) : std::nullopt;
    if (!line.banner.empty()) return restarts_->OnBanner(line, speaker, place_);
    const auto announced = line.rank >= 0 ? restarts_->OnAnnouncement(line.rank) : std::nullopt;
    return announced ? announced : restarts_->OnStartUp();
  };
  if (Restart(sequel())) sequel();  // The line that ends an attempt also belongs to the next.
  if (line.rank >= 0) {
    speaker.rank = line.rank;
    attempt_->speakers.Number(speaker);
  }
  if (line.local_ranks > 0)
    attempt_->local_ranks[line.first_local_rank] = {line.local_ranks, place_.file};
  attempt_->stated_world_size = std::max(attempt_->stated_world_size, line.world_size);
  attempt_->mentioned_world_size =
      std::max(attempt_->mentioned_world_size, line.mentioned_world_size);
  if (line.on_one_node) attempt_->speakers.NoteOneNode();
  if (line.connected) NoteConnected();
  WatchForSteps();
  recognised_ |= line.rank >= 0 || std::max(line.world_size, line.mentioned_world_size) > 1;
}

void LogFileParser::WatchForSteps() {
  steps_wanted_ = kStepsOfProgress;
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
        entry, role,
        exception ? LogMessage{exception->text, exception->speaker, message.place} : message);
    if (role == Role::kNote || role == Role::kProgress) return mention;
    explained = recognised_ = true;
    if (entry.code == Code::kJobKilled) restarts_->NoteKill();
    WatchForSteps();
    if (exception != nullptr) {
      ++mention.times_raised;
      mention.raised = std::max(mention.raised, exception->raised);
      if (!mention.traceback) mention.traceback = exception->traceback;
    }
    return mention;
  };
  if (exception != nullptr && IsLaunchersException(exception->text)) {
    for (const CatalogueMatch& match : filter_.Matches(message.text)) {
      if (match.entry->code == Code::kLauncherReport) add(*match.entry, match.role());
    }
    return true;
  }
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

void LogFileParser::NoteGuessedEnd(std::string_view text) {
  static const CatalogueEntry& kFinished = EntryOf(Code::kJobFinished);
  attempt_->mentions.Add(kFinished, kFinished.role, {text, 0, place_}).is_guessed = true;
}

void LogFileParser::Finish() {
  ReadWorkFrame({});
  attempt_->ras.EndSample();
  recognised_ |= attempt_->ras.IsIn(place_.file);
  extent_->end = place_;
  extent_->cut_amid_timeouts = last_timeout_line_ != 0 && last_timeout_line_ == last_line_;
  if (last_output_line_ == last_line_ && SoundsFinal(last_output_)) {
    std::string_view text = last_output_;
    TakePrefixes(text, line_prefix_);
    NoteGuessedEnd(text);
  }
}

}  // namespace ncclspy
