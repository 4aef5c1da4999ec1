#pragma once

#include "tests/real_nccl/stand_ins/library.h"

namespace ncclspy::rig {

// Puts the send faults between NCCL's socket transport and its sockets. Bootstrap, RAS and the
// making of connections reach their sockets from other functions, and so are spared.
void RedirectDataSockets(const Library& library);

}  // namespace ncclspy::rig
