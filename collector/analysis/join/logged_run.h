#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "collector/model/event.h"

// What the steps that weigh a job's logged events share.
namespace ncclspy {

// An error, or what follows from one.
bool IsTrouble(const Event& event);

// Whether the event tells of trouble on its own ranks, and not on others or on the whole job.
bool IsOwnTrouble(const Event& event);

// A kill of the whole job that is not known to be the launcher's clean-up.
bool IsKill(const Event& event);

// Makes the message a harmless note.
void Dismiss(Event& message);

struct LoggedRun {
  bool AnyMessage(auto test) const {
    return std::ranges::any_of(messages, [&](const Event* message) { return test(*message); });
  }
  std::set<int> RanksInTrouble() const;
  bool AfterBreakdown(const Event& event) const;

  // Both in order.
  std::vector<Event*> messages;
  std::vector<Event*> exits;  // Launchers' reports of how processes ended.

  const Event* breakdown = nullptr;  // The timeout or the kill after which anything may go wrong.
  const Event* killed = nullptr;     // The first kill.
  bool timed_out = false;
  bool has_trapped = false;             // A kernel's timeout has ended it with a CUDA error.
  std::map<int, const Event*> gave_up;  // By rank: its first timeout, abort or lost peer.
  std::set<const Event*> confirmed;     // Errors that a launcher's report shows to be fatal.
};

}  // namespace ncclspy
