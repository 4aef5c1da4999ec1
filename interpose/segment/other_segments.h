// What a launcher notes in its ranks' segments. A shell waits for children in a signal handler, so
// all of this is safe in one: it takes no lock, allocates nothing and reads no variable.
#pragma once

#include <sys/types.h>

namespace ncclspy::preload {

// Call once, at load time. Until then, and under NCCLSPY_EXITS=0, the others do nothing.
void PrepareToNoteExits();

// `signal` ended the child, or else is 0 and it exited with an error.
void NoteFailedChild(pid_t child, int signal);

// `target` is as for kill: a process, or the negated id of a group.
void NoteSignal(pid_t target, int signal);

}  // namespace ncclspy::preload
