#pragma once

#include <string>

namespace ncclspy {

// Prints lines to standard error in one write, each after "ncclspy: ". That sets them apart in the
// job's log, for people and for the log reader. `lines` must already be safe for a terminal.
//
// It never blocks for long. What standard error does not take, as when it is a pipe that nobody
// reads, is written in the background.
void SayLines(const std::string& lines);

// One line, which may hold text from the job.
void Say(const std::string& message);

// The last chance for what standard error has not taken yet. For when the job has ended.
void FinishSaying();

}  // namespace ncclspy
