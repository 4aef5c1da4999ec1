// NCCL waits by spinning, which would starve a small machine. Here it sleeps once nothing moves.
#pragma once

#include "tests/real_nccl/stand_ins/library.h"

namespace ncclspy::rig {

void NoteProgress();
// Gives the processor away, for longer the longer ago this process made progress.
void Idle();
// Does nothing with RIG_SPIN=1.
void RedirectSpinning(const Library& library);

}  // namespace ncclspy::rig
