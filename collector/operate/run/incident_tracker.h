#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "collector/analysis/diagnose.h"
#include "collector/model/time.h"

namespace ncclspy {

// Loading data or pulling an image often takes minutes before the first call.
inline constexpr int kStallsBeforeFirstCall = 30;

// The cheap sign of life of one process on this node.
struct Pulse {
  std::string process;
  uint64_t calls = 0;
  bool alive = true;
  bool failed = false;  // It was killed, or exited with an error.
};

// What matters here of a verdict.
struct Assessment {
  bool fault = false;
  std::vector<int> culprits;
  Nanos waited = 0;
  uint64_t site = 0;
  Kind kind = Kind::kUnknown;

  bool operator==(const Assessment&) const = default;
};

// Where a job stands after a look. All its nodes share this.
struct Standing {
  bool announced = false;     // A fault was reported, and no recovery since.
  std::vector<int> culprits;  // As reported.
  bool kill = false;          // --kill-after has run out.
  Nanos waited = 0;
  uint64_t site = 0;
  Kind kind = Kind::kUnknown;  // As reported.
  std::string host;            // Where it was reported.
  std::string brief;           // What --verdict-file got there.

  bool operator==(const Standing&) const = default;
};

enum class Look : uint8_t {
  kNone,
  kGlance,  // At this node alone, to learn where ranks wait.
  kFull,
};

enum class Notice : uint8_t { kNone, kVerdict, kRecovery };

struct Decision {
  Notice notice = Notice::kNone;
  Standing standing;
};

// Decides when one job is worth a diagnosis, and what to tell of it. Does no I/O and reads no
// clock.
class IncidentTracker {
 public:
  IncidentTracker(Nanos stall_after, std::optional<Nanos> kill_after);

  void Observe(Nanos now, const std::vector<Pulse>& pulses);
  // After the watcher was itself suspended: the silence since says nothing about the job.
  void ForgetSilence(Nanos now);
  // Asks for a full look as soon as possible.
  void Suspect(Nanos now);

  Look Due(Nanos now) const;
  // When a look next becomes due if nothing moves.
  Nanos NextDue() const;

  void RecordGlance(Nanos began, const Assessment& assessment);
  // `ended_well`: the job's command has exited with 0.
  Decision Decide(Nanos now, const Assessment& assessment, bool ended_well = false) const;
  // Takes the result of a full look, this node's or another's.
  void RecordLook(Nanos began, const Standing& standing);

  const Standing& standing() const { return standing_; }
  // With the patience that earlier waits have earned.
  const DiagnosisOptions& options() const { return options_; }
  // Whether a live process here has been silent for long enough to be called stuck.
  bool IsStuck(Nanos now) const;

 private:
  struct Track {
    Pulse pulse;
    Nanos moved = 0;
    Look taken = Look::kNone;  // The fullest look at its present silence.
  };
  struct SeenWait {
    uint64_t site = 0;
    Nanos began = 0;
    Nanos last_seen = 0;
    std::optional<Nanos> ended;  // When a silent process moved again.
  };

  std::optional<Nanos> SilentSince() const;
  Nanos FullLookDue() const;
  Nanos GlanceDue() const;
  std::optional<Nanos> KillDue() const;
  void NoteLook(Nanos began, Look look, Nanos waited, uint64_t site);
  void ScheduleRecheck(Nanos began);

  DiagnosisOptions options_;
  std::optional<Nanos> kill_after_;
  std::map<std::string, Track> tracks_;
  Standing standing_;
  std::optional<SeenWait> wait_;
  std::optional<Nanos> suspected_;  // When a full look is due for a reason other than silence.
  std::optional<Nanos> resumed_;    // When a silent process moved, if not looked at since.
  std::optional<Nanos> last_full_look_;
  std::optional<Nanos> recheck_;
  Nanos announced_at_ = 0;
  bool moved_since_announced_ = false;
};

}  // namespace ncclspy
