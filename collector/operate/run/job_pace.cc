#include "collector/operate/run/job_pace.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/analysis/join/jobs.h"
#include "collector/analysis/slowdown/slowdown.h"
#include "collector/analysis/slowdown/step_table.h"
#include "collector/base/clock.h"
#include "collector/operate/run/peer_snapshots.h"
#include "collector/operate/run/say.h"

namespace ncclspy {
namespace {

// Nodes keep one schedule, but began it a little apart.
constexpr Nanos kWaitForPeersToSave = 3 * kSecond / 2;
// Judging a very large job takes at most this share of a core.
constexpr int kRestPerPaceLook = 50;

// They are most of a snapshot's memory, and say nothing of its pace.
void DropCalls(Process& process) {
  process.calls = {};
  process.training = {};
  process.timing = *process.timing.Peek();
  process.packed = nullptr;
  const auto drop_history = [](Sequence& sequence) { sequence = {.issued = sequence.issued}; };
  for (Membership& membership : process.memberships) {
    drop_history(membership.collectives);
    for (PeerTraffic& traffic : membership.peers) {
      drop_history(traffic.sends);
      drop_history(traffic.receives);
    }
  }
}

void AddOtherNodes(SaveFolder& folder, const LocalJob& job, Evidence& evidence) {
  Pools pools;
  for (const auto& [name, stamp] :
       folder.ListNew(job.file_prefix).value_or(SaveFolder::Listing())) {
    if (!IsOtherSnapshot(name, job)) continue;
    const std::shared_ptr<const std::string> bytes = folder.ReadEach({name}).front().bytes;
    if (bytes == nullptr) continue;
    for (Process& process : DecodeOtherSnapshot(bytes, name, job, pools).processes) {
      DropCalls(process);
      evidence.processes.push_back(std::move(process));
    }
  }
}

struct Pace {
  std::optional<Slowdown> slowdown;
  bool has_live_peers = false;  // By their snapshots, which may then lack their last steps.
};

Pace JudgePace(std::vector<Process> own, SaveFolder& folder, const LocalJob& job) {
  const auto has_steps = [](const Process& p) {
    return p.timing->host.latest.size() >= kFewestSteps;
  };
  if (std::ranges::none_of(own, has_steps)) return {};
  Evidence evidence = {.processes = std::move(own)};
  std::ranges::for_each(evidence.processes, DropCalls);
  if (job.has_unseen_ranks && job.has_first_rank) AddOtherNodes(folder, job, evidence);
  const auto is_own = [&](const Process& p) { return job.processes.contains(KeyOf(p)); };
  const auto is_live_peer = [&](const Process& p) { return !is_own(p) && !p.ended(); };
  for (const Job& joined : JoinJobs(std::move(evidence))) {
    if (std::ranges::none_of(joined.processes, is_own)) continue;
    Notes notes;
    return {FindSlowdown(joined, notes), std::ranges::any_of(joined.processes, is_live_peer)};
  }
  return {};
}

}  // namespace

JobPace::JobPace(const RunOptions& options, OwnSegments& segments, SaveFolder& folder,
                 const LocalJob& job)
    : segments_(segments),
      folder_(folder),
      offer_name_("." + job.key + ".pace"),
      watch_(SteadyNow(), FromSeconds(options.stall_after), FromSeconds(options.save_every)) {
  folder_.NoteOld(offer_name_);
  OfferToSpeak(job);
}

// At each look, since only a change tells it from an earlier run's.
void JobPace::OfferToSpeak(const LocalJob& job) {
  if (job.has_first_rank && job.has_unseen_ranks) folder_.Write(offer_name_, "").IgnoreError();
}

bool JobPace::IsSpokenFor(const LocalJob& job) {
  return !job.has_first_rank && folder_.Read(offer_name_).ok() && folder_.IsNew(offer_name_);
}

void JobPace::Step(const LocalJob& job, bool is_moving, absl::FunctionRef<void()> save) {
  const Nanos now = SteadyNow();
  if (watch_.TakeDueLook(now) && is_moving) {
    look_due_ = now;
    if (job.has_unseen_ranks) {
      save();
      OfferToSpeak(job);
      look_due_ = now + kWaitForPeersToSave;
    }
  }
  if (!look_due_ || now < *look_due_) return;
  look_due_.reset();
  if (is_moving && now >= rests_until_ && !IsSpokenFor(job)) Look(job);
}

void JobPace::Look(const LocalJob& job) {
  const auto judge = [&](SegmentDetail detail) {
    return JudgePace(segments_.Read(job, detail).processes, folder_, job).slowdown;
  };
  const Nanos began = SteadyNow();
  const bool is_news = watch_.Record(began, judge(SegmentDetail::kCalls));
  rests_until_ = began + kRestPerPaceLook * (SteadyNow() - began);
  if (!is_news) return;
  const Slowdown slowdown = judge(SegmentDetail::kSymbols).value_or(*watch_.told());
  Say("the job is slow. " + slowdown.summary);
  for (const std::string& reason : slowdown.reasons) Say(reason);
  Say(absl::StrCat("This is only a warning. More: ncclspy explain ",
                   Name(CodeOf(slowdown.pattern))));
}

bool JobPace::Finish(const LocalJob& job, const Evidence& evidence) {
  if (IsSpokenFor(job)) return false;
  if (!job.has_unseen_ranks) folder_.Remove(offer_name_);  // From before all ranks had started.
  Pace pace = JudgePace(evidence.processes, folder_, job);
  if (pace.has_live_peers) {
    SleepFor(kWaitForPeersToSave);
    pace = JudgePace(evidence.processes, folder_, job);
  }
  if (pace.slowdown) {
    Say("the job was slow. " + pace.slowdown->summary);
  } else if (watch_.told()) {
    Say("the job was slow for a time. " + watch_.told()->summary);
  }
  return pace.slowdown || watch_.told();
}

}  // namespace ncclspy
