#pragma once

namespace ncclspy::rig {

// Makes the loaded libnccl run without a GPU. Call it first, while the process has one thread.
void Start();

}  // namespace ncclspy::rig
