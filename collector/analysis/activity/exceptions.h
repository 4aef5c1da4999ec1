// Which of a process's Python exceptions say something about a fault.
#pragma once

#include "collector/model/process.h"

namespace ncclspy {

// These give only a rank's own error: not control flow, such as StopIteration, and not what a
// timeout, a peer's end or a signal brought about. Otherwise they give null.

// The one in whose handler the call was made. A handler that has gone on to many calls, as when a
// job trains under `except ImportError`, is just the program.
const PythonException* ExceptionBehind(const Process& process, const Call& call);

// The one that the process handled in its last calls, or that ended it.
const PythonException* CurrentException(const Process& process);

// Whether its last exception came from Ctrl-C.
bool WasInterrupted(const Process& process);

// Whether they have one type and were raised at one line.
bool AreAlike(const PythonException& a, const PythonException& b);

}  // namespace ncclspy
