#pragma once

#include "collector/model/call.h"

namespace ncclspy::accuracy {

// One NCCL call for replay_rank to make. It reads an array of these from its standard input.
struct ReplayCommand {
  Call call;  // For a creation, `count` is the size and `peer` the rank. `stack` is a Site.
  bool opens_group = false;
  bool ends_group = false;
};

}  // namespace ncclspy::accuracy
