#include "collector/operate/run/job_watch.h"

#include <malloc.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/analysis/join/jobs.h"
#include "collector/base/clock.h"
#include "collector/base/files.h"
#include "collector/operate/activity.h"
#include "collector/operate/inspect_suspects.h"
#include "collector/operate/run/peer_snapshots.h"
#include "collector/operate/run/say.h"
#include "collector/sources/snapshot/snapshot.h"

namespace ncclspy {
namespace {

constexpr Nanos kLongestWaitForLastRound = 30 * kSecond;

Assessment Assess(const std::optional<DiagnosedJob>& job) {
  if (!job) return {};
  const Verdict& verdict = job->diagnosis.verdict;
  // A job that was stopped as a whole, by Ctrl-C or at its time limit, needs no report.
  const bool fault = IsFault(verdict.kind) && verdict.code != Code::kJobKilled;
  return {fault, verdict.culprits, verdict.waited, verdict.waiting_site, verdict.kind};
}

std::optional<Nanos> KillAfter(const RunOptions& options) {
  if (!options.kill_after) return std::nullopt;
  return FromSeconds(*options.kill_after);
}

}  // namespace

JobWatch::JobWatch(WatchContext& context, const LocalJob& job)
    : context_(context),
      job_(job),
      tracker_(FromSeconds(context.options.stall_after), KillAfter(context.options)),
      next_save_(SteadyNow() + FromSeconds(context.options.save_every)) {}

void JobWatch::Update(const LocalJob& job) {
  if (board_ == nullptr || job.key != job_.key) {
    board_ = std::make_unique<Board>(context_.folder, job.key);
    context_.folder.NoteOld(job.file_prefix);
  }
  job_ = job;
  tracker_.Observe(SteadyNow(), job_.pulses);
}

Evidence JobWatch::Collect(Depth depth) {
  Evidence evidence = context_.segments.Read(job_, SegmentDetail::kSymbols);
  if (depth != Depth::kSegmentsOnly && !context_.options.no_inspect) {
    InspectSuspects(
        evidence, tracker_.options(),
        {.verdict_only = depth == Depth::kVerdict,
         .is_of_one_job = true,
         .baseline = {context_.oom_kills_at_start, devices_at_start_.value_or(DeviceBaseline())},
         .is_of_interest = std::bind_front(&RunIdentity::Covers, &context_.identity)});
  }
  if (depth == Depth::kExplanation) evidence.Append(context_.logs.Read());
  for (Event& event : evidence.events) {
    event.job_of_process = evidence.processes.empty() ? 0 : KeyOf(evidence.processes.front());
    event.covers_earlier_attempts = false;
  }
  return evidence;
}

std::optional<DiagnosedJob> JobWatch::DiagnoseOwn(Evidence evidence) const {
  const auto is_own = [&](const Process& process) {
    return job_.processes.contains(KeyOf(process));
  };
  for (Job& job : JoinJobs(std::move(evidence))) {
    if (std::ranges::none_of(job.processes, is_own)) continue;
    Diagnosis diagnosis = Diagnose(job, tracker_.options());
    return DiagnosedJob{std::move(job), std::move(diagnosis)};
  }
  return std::nullopt;
}

std::string JobWatch::SnapshotPath() const { return Path(context_.folder.path()) / saved_as_; }

// A kill is posted before it begins, but a launcher can spread it sooner than a watcher's next
// poll.
bool JobWatch::KeepsSnapshotFromBeforeKill() {
  if (!tracker_.standing().kill && !(NeedsBoard() && board_->ShowsKill(job_.processes)))
    return false;
  if (saved_as_.empty()) {  // Another wrapper on this node may have been its watcher.
    const std::string name = job_.snapshot_name;
    const auto saved = context_.folder.ListNew(name);
    if (saved.ok() && saved->contains(name)) saved_as_ = name;
  }
  return !saved_as_.empty();
}

// From the file, since another wrapper on this node may have been its watcher.
std::string JobWatch::EncodeWithEarlierLooks(const Evidence& evidence, Saving saving) {
  if (!LacksLooks(evidence, saving)) return EncodeSnapshot(evidence);
  const std::string name = saved_as_.empty() ? job_.snapshot_name : saved_as_;
  Evidence completed = evidence;
  if (const auto earlier = context_.folder.Read(name); earlier.ok())
    KeepEarlierLooks(DecodeSnapshots(*earlier, name), saving, completed);
  return EncodeSnapshot(completed);
}

void JobWatch::Save(const Evidence& evidence, Saving saving) {
  next_save_ = SteadyNow() + FromSeconds(context_.options.save_every);
  if (evidence.processes.empty()) return;  // The segments are gone: keep what was saved before.
  // The order in which our own kill reaches the ranks would read as a crash.
  if (std::ranges::any_of(evidence.processes, &Process::ended) && KeepsSnapshotFromBeforeKill())
    return;
  const std::string name = job_.snapshot_name;
  const absl::Status saved = context_.folder.Write(name, EncodeWithEarlierLooks(evidence, saving));
  if (saved.ok()) {
    if (!saved_as_.empty()) outdated_.insert(saved_as_);
    for (const std::string& outdated : std::exchange(outdated_, {})) {
      if (outdated != name) context_.folder.Remove(outdated);
    }
    saved_as_ = name;
    saved_unstarted_ = !job_.has_started;
  } else if (!told_save_failure_) {
    Say(absl::StrCat("no snapshot could be saved in ", context_.folder.path(), " (",
                     saved.message(), "). The job goes on; --save-dir names another folder."));
  }
  told_save_failure_ = !saved.ok();
}

void JobWatch::TellWhereSaved() {
  if (saved_as_.empty()) return;
  told_path_ = true;
  Say("snapshot saved: " + SnapshotPath());
}

void JobWatch::DiscardIfUnstarted() {
  if (saved_unstarted_ && !had_incident_) context_.folder.Remove(std::exchange(saved_as_, ""));
  saved_unstarted_ = false;
}

void JobWatch::TakeOver(const JobWatch& part) {
  if (!part.saved_as_.empty() && !part.had_incident_) outdated_.insert(part.saved_as_);
}

void JobWatch::SaveNow() {
  if (!job_.has_started) return DiscardIfUnstarted();
  // Without inspecting: SIGKILL may be a second away.
  if (!KeepsSnapshotFromBeforeKill()) Save(Collect(Depth::kSegmentsOnly), Saving::kAsJobEnds);
  if (job_.has_first_rank) TellWhereSaved();
}

void JobWatch::SavePeriodically() {
  const Standing& standing = tracker_.standing();
  const bool in_incident = standing.announced && tracker_.IsStuck(SteadyNow());
  Evidence evidence = Collect(in_incident ? Depth::kExplanation : Depth::kSegmentsOnly);
  Save(evidence);
  if (!told_path_ && !had_incident_ && job_.has_first_rank) TellWhereSaved();
  // Calls can differ and yet complete, which no silence betrays.
  if (!standing.announced && Assess(DiagnoseOwn(std::move(evidence))).fault) {
    tracker_.Suspect(SteadyNow());
  }
}

void JobWatch::FollowBoard() {
  if (!NeedsBoard()) return;
  const Nanos now = SteadyNow();
  const std::optional<Posting> posting = board_->Poll();
  if (!posting) return;
  if (posting->phase == Phase::kClosed) {
    const Nanos began = std::exchange(round_opened_, std::nullopt).value_or(now);
    if (!posting->Concerns(job_.processes)) return board_->HoldBack(now);
    tracker_.RecordLook(began, posting->standing);
    members_ = posting->members;
    had_incident_ |= posting->standing.announced;
    return;
  }
  round_opened_ = round_opened_.value_or(now);
  // During an incident, a shallow snapshot would replace the one that explains it.
  const bool in_depth = posting->phase == Phase::kSaveInDepth || posting->standing.announced ||
                        tracker_.standing().announced;
  Save(Collect(in_depth ? Depth::kExplanation : Depth::kVerdict));
}

void JobWatch::Glance() {
  const Nanos began = SteadyNow();
  tracker_.RecordGlance(began,
                        Assess(DiagnoseOwn(context_.segments.Read(job_, SegmentDetail::kCalls))));
}

// Returns whether the job has gained processes on this node since the last poll.
bool JobWatch::FollowNewProcesses() {
  // What starts after all its processes here have ended is of the next attempt.
  if (!job_.has_unseen_ranks || !job_.IsAlive()) return false;
  const std::vector<LocalJob>& jobs = context_.segments.Poll();
  const auto grown = std::ranges::find_if(jobs, [&](const LocalJob& job) {
    return job.key == job_.key && job.processes.size() > job_.processes.size() &&
           std::ranges::includes(job.processes, job_.processes);
  });
  if (grown == jobs.end()) return false;
  Update(*grown);
  return true;
}

// Returns false if the look is still due, as when another watcher leads the round.
bool JobWatch::TryFullLook(bool ended_well) {
  const Nanos began = SteadyNow();
  const bool shared = NeedsBoard();
  if (shared && !board_->Claim(began)) return false;

  PeerSnapshots peers(context_.folder, job_);
  Evidence own;
  const auto look = [&](Phase phase, Depth depth) {
    if (job_.has_unseen_ranks) peers.ExpectAnswers();
    if (shared) board_->Post(phase, tracker_.standing(), members_);
    own = Collect(depth);
    std::optional<DiagnosedJob> local = DiagnoseOwn(own);
    if (!local || !LacksRanks(local->job)) return local;
    Evidence merged = peers.Await(own);
    merged.Append(Evidence(own));
    return DiagnoseOwn(std::move(merged));
  };

  std::optional<DiagnosedJob> job = look(Phase::kSave, Depth::kVerdict);
  Decision decision = tracker_.Decide(began, Assess(job), ended_well);
  const bool begins_kill = decision.standing.kill && !tracker_.standing().kill;
  if (decision.notice == Notice::kVerdict || begins_kill) {
    const Assessment first = Assess(job);
    job.reset();
    malloc_trim(0);  // Not to hold a large job twice.
    std::optional<DiagnosedJob> explained = look(Phase::kSaveInDepth, Depth::kExplanation);
    // A round takes seconds. If an unseen rank has started meanwhile, every sample is out of date.
    if (FollowNewProcesses()) {
      if (shared) board_->Post(Phase::kClosed, tracker_.standing(), members_);
      tracker_.Suspect(began);  // Other nodes count this round as a look.
      return false;
    }
    Save(own);
    // If the wait has ended meanwhile there is nothing to tell, and nothing to kill.
    decision = tracker_.Decide(began, Assess(explained), ended_well);
    decision.standing.waited = first.waited;
    decision.standing.site = first.site;
    job = std::move(explained);
  }
  if (decision.notice == Notice::kVerdict) {
    told_path_ = true;
    const std::string all_nodes = peers.NamePattern();
    const std::string evidence =
        saved_as_.empty()
            ? ""
            : Path(context_.folder.path()) / (all_nodes.empty() ? saved_as_ : all_nodes);
    decision.standing.host = OwnHostName();
    decision.standing.brief =
        context_.announcer.TellVerdict(*job, evidence, job_.IsAlive() && !decision.standing.kill);
  } else if (decision.notice == Notice::kRecovery && job) {
    context_.announcer.TellRecovery(*job);
  }
  tracker_.RecordLook(began, decision.standing);
  had_incident_ |= decision.standing.announced;
  members_ = peers.Members();
  if (shared) board_->Post(Phase::kClosed, decision.standing, members_);
  return true;
}

void JobWatch::FollowPace() {
  if (!pace_) pace_.emplace(context_.options, context_.segments, context_.folder, job_);
  // During an incident, a shallow snapshot would replace the one that explains it.
  const bool is_moving =
      job_.IsAlive() && !tracker_.standing().announced && !tracker_.IsStuck(SteadyNow());
  pace_->Step(job_, is_moving, [&] { Save(Collect(Depth::kSegmentsOnly)); });
}

void JobWatch::Step() {
  if (!devices_at_start_ && job_.has_started && !context_.options.no_inspect)
    devices_at_start_ = BeginDeviceBaseline();
  FollowBoard();
  const Nanos now = SteadyNow();
  // Ranks that have not started wait for nobody, so their node only answers.
  const Look due = job_.has_started ? tracker_.Due(now) : Look::kNone;
  if (due == Look::kFull && TryFullLook(false)) malloc_trim(0);  // The node's memory is the job's.
  if (due == Look::kGlance) Glance();
  if (job_.has_started) FollowPace();
  if (SteadyNow() >= next_save_ && job_.has_started) {
    SavePeriodically();
  } else if (((job_.has_unseen_ranks && saved_as_.empty()) ||
              (saved_unstarted_ && job_.has_started) || !outdated_.empty()) &&
             !told_save_failure_) {
    Save(Collect(Depth::kSegmentsOnly));  // So that other nodes know to wait for this one.
  }
}

// A node whose own ranks are moving takes no such order from a file.
bool JobWatch::ShouldKill() const {
  const Standing& standing = tracker_.standing();
  return standing.announced && standing.kill && context_.options.kill_after &&
         tracker_.IsStuck(SteadyNow());
}

void JobWatch::TellKill() {
  if (!std::exchange(told_kill_, true)) context_.announcer.TellKill(tracker_.standing());
}

void JobWatch::Finish(bool ended_well, bool leads) {
  FollowBoard();
  if (!job_.has_started) return DiscardIfUnstarted();
  ended_well &= std::ranges::none_of(job_.pulses, &Pulse::failed);
  Evidence evidence = Collect(ended_well ? Depth::kSegmentsOnly : Depth::kExplanation);
  // What other nodes do after this one has ended well is for them to tell.
  const bool is_whole = !job_.has_unseen_ranks && !job_.IsAlive();
  const Assessment local = Assess(DiagnoseOwn(evidence));
  const bool is_amiss = !ended_well || (local.fault && (is_whole || !local.culprits.empty()));
  // A node that waits for its peers' last snapshots saves its own first.
  const bool tells_pace = !local.fault && !tracker_.standing().announced && leads && pace_;
  const bool was_slow = tells_pace && !job_.has_unseen_ranks && pace_->Finish(job_, evidence);
  if (!is_amiss && !had_incident_ && !was_slow && is_whole && context_.folder.is_default()) {
    board_->Remove();
    if (!saved_as_.empty()) context_.folder.Remove(saved_as_);
    context_.folder.Remove(job_.snapshot_name);
    return;
  }
  if (!KeepsSnapshotFromBeforeKill()) Save(evidence, Saving::kAsJobEnds);
  if (tells_pace && job_.has_unseen_ranks) pace_->Finish(job_, evidence);

  const bool was_announced = tracker_.standing().announced;
  const Nanos deadline = SteadyNow() + kLongestWaitForLastRound;
  const auto wants_look = [&] {
    const Standing& standing = tracker_.standing();
    // A verdict that names nobody may be bettered now that ranks have ended.
    if (!standing.announced) return is_amiss;
    return was_announced && !standing.kill && (ended_well || standing.culprits.empty());
  };
  while (wants_look() && !TryFullLook(ended_well) && SteadyNow() < deadline) {
    SleepFor(100 * kMillisecond);
    FollowBoard();
  }
  if (leads && job_.has_first_rank && !told_path_) TellWhereSaved();
}

}  // namespace ncclspy
