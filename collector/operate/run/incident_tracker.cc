#include "collector/operate/run/incident_tracker.h"

#include <algorithm>
#include <limits>

namespace ncclspy {
namespace {

constexpr Nanos kNever = std::numeric_limits<Nanos>::max();
// Lets the launcher react and the traceback reach the log.
constexpr Nanos kPauseAfterFailure = kSecond;
constexpr Nanos kLeastBetweenLooks = kSecond / 2;
constexpr Nanos kMostBetweenRechecks = 600 * kSecond;
// A site may keep others waiting this many times as long as it has before.
constexpr int kPatienceFactor = 2;

}  // namespace

IncidentTracker::IncidentTracker(Nanos stall_after, std::optional<Nanos> kill_after)
    : options_{.stall_after = stall_after,
               .launch_patience = kStallsBeforeFirstCall * std::max(stall_after, kSecond)},
      kill_after_(kill_after) {}

void IncidentTracker::Observe(Nanos now, const std::vector<Pulse>& pulses) {
  std::map<std::string, Track> tracks;
  for (const Pulse& pulse : pulses) {
    const auto known = tracks_.find(pulse.process);
    Track track = known != tracks_.end() ? known->second : Track{.moved = now};
    if (pulse.failed && !track.pulse.failed) Suspect(now + kPauseAfterFailure);
    if (known != tracks_.end() && pulse.calls != track.pulse.calls) {
      if (track.taken != Look::kNone) {
        resumed_ = resumed_.value_or(now);
        if (wait_ && !wait_->ended) wait_->ended = now;
      }
      moved_since_announced_ = true;
      track = {.moved = now};
    }
    track.pulse = pulse;
    tracks.emplace(pulse.process, std::move(track));
  }
  tracks_ = std::move(tracks);
}

void IncidentTracker::ForgetSilence(Nanos now) {
  for (auto& [name, track] : tracks_) track.moved = now;
  wait_.reset();
  announced_at_ = now;
  recheck_ = now + options_.stall_after;
}

void IncidentTracker::Suspect(Nanos now) { suspected_ = std::min(suspected_.value_or(now), now); }

std::optional<Nanos> IncidentTracker::SilentSince() const {
  std::optional<Nanos> since;
  for (const auto& [name, track] : tracks_) {
    if (track.pulse.alive) since = std::min(since.value_or(kNever), track.moved);
  }
  return since;
}

bool IncidentTracker::IsStuck(Nanos now) const {
  return now - SilentSince().value_or(now) >= options_.stall_after && SilentSince();
}

// A job that moves is never killed, whatever its verdict.
std::optional<Nanos> IncidentTracker::KillDue() const {
  const auto silent_since = SilentSince();
  if (!kill_after_ || !standing_.announced || standing_.kill || !silent_since) return std::nullopt;
  return std::max(announced_at_, *silent_since + options_.stall_after) + *kill_after_;
}

Nanos IncidentTracker::FullLookDue() const {
  Nanos due = suspected_.value_or(kNever);
  bool still_silent = false;
  for (const auto& [name, track] : tracks_) {
    if (!track.pulse.alive) continue;
    still_silent |= track.taken == Look::kFull;
    if (track.taken != Look::kFull) due = std::min(due, track.moved + options_.stall_after);
  }
  if (still_silent || (standing_.announced && SilentSince())) {
    due = std::min(due, recheck_.value_or(kNever));
  }
  if (standing_.announced) due = std::min(due, resumed_.value_or(kNever));
  if (const auto kill = KillDue(); kill && *kill > last_full_look_) due = std::min(due, *kill);
  return last_full_look_ ? std::max(due, *last_full_look_ + kLeastBetweenLooks) : due;
}

// Waits that end just short of the limit must be learned too: the next may be a little longer.
Nanos IncidentTracker::GlanceDue() const {
  Nanos due = wait_ && !standing_.announced ? resumed_.value_or(kNever) : kNever;
  for (const auto& [name, track] : tracks_) {
    if (track.pulse.alive && track.taken == Look::kNone) {
      due = std::min(due, track.moved + options_.stall_after / kPatienceFactor);
    }
  }
  return due;
}

Look IncidentTracker::Due(Nanos now) const {
  if (now >= FullLookDue()) return Look::kFull;
  return now >= GlanceDue() ? Look::kGlance : Look::kNone;
}

Nanos IncidentTracker::NextDue() const { return std::min(FullLookDue(), GlanceDue()); }

void IncidentTracker::NoteLook(Nanos began, Look look, Nanos waited, uint64_t site) {
  for (auto& [name, track] : tracks_) {
    const Nanos silence = began - track.moved;
    if (silence >= options_.stall_after / kPatienceFactor) {
      track.taken = std::max(track.taken, silence >= options_.stall_after ? look : Look::kGlance);
    }
  }
  if (resumed_ <= began && (look == Look::kFull || !standing_.announced)) resumed_.reset();

  if (wait_ && wait_->ended) {
    if (began < *wait_->ended) return;  // This look is older than the end of the wait.
    // The process that moved may have had nothing to do with the wait.
    const bool goes_on = site == wait_->site && began - waited < wait_->last_seen;
    const Nanos patience = kPatienceFactor * (*wait_->ended - wait_->began);
    if (!goes_on && patience > options_.stall_after) {
      Nanos& at_site = options_.patience_at_site[wait_->site];
      at_site = std::max(at_site, patience);
    }
    wait_.reset();
  }
  if (waited >= options_.stall_after / (2 * kPatienceFactor) && waited > 0) {
    // Nodes learn of a look a little late, so "last seen" errs on the early side.
    wait_ = {.site = site, .began = began - waited, .last_seen = began - waited / 4};
  }
}

void IncidentTracker::RecordGlance(Nanos began, const Assessment& assessment) {
  NoteLook(began, Look::kGlance, assessment.waited, assessment.site);
}

Decision IncidentTracker::Decide(Nanos now, const Assessment& assessment, bool ended_well) const {
  Decision decision{.standing = standing_};
  Standing& next = decision.standing;
  if (assessment.fault) {
    const bool names_others = !assessment.culprits.empty() && assessment.culprits != next.culprits;
    const bool kills = now >= KillDue().value_or(kNever);
    // A job is killed only for a fault that was told. What its ranks then die of is no news.
    if (!next.kill &&
        (!next.announced || names_others || (kills && assessment.kind != next.kind))) {
      decision.notice = Notice::kVerdict;
      next.announced = true;
      next.culprits = assessment.culprits;
      next.kind = assessment.kind;
    }
    next.kill |= kills;
  } else if (next.announced && !next.kill &&
             (ended_well || (moved_since_announced_ && SilentSince()))) {
    decision.notice = Notice::kRecovery;
    next = {};
  }
  next.waited = assessment.waited;
  next.site = assessment.site;
  return decision;
}

void IncidentTracker::RecordLook(Nanos began, const Standing& standing) {
  if (standing.announced && !standing_.announced) {
    announced_at_ = began;
    moved_since_announced_ = false;
  }
  standing_ = standing;
  last_full_look_ = began;
  if (suspected_ <= began) suspected_.reset();
  NoteLook(began, Look::kFull, standing.waited, standing.site);
  ScheduleRecheck(began);
}

// Ever more rarely, so that an idle server costs next to nothing, but on time for a known wait.
void IncidentTracker::ScheduleRecheck(Nanos began) {
  Nanos since = SilentSince().value_or(began);
  if (standing_.announced) since = std::min(since, announced_at_);
  Nanos pause = std::max(options_.stall_after, std::min((began - since) / 2, kMostBetweenRechecks));
  if (!standing_.announced && standing_.waited > 0) {
    const auto learned = options_.patience_at_site.find(standing_.site);
    const Nanos limit =
        learned != options_.patience_at_site.end() ? learned->second : options_.stall_after;
    if (standing_.waited < limit) pause = std::min(pause, limit - standing_.waited);
  }
  recheck_ = began + pause;
}

}  // namespace ncclspy
