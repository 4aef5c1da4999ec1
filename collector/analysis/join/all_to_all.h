#pragma once

#include "collector/model/job.h"

namespace ncclspy {

// NCCL runs ncclAlltoAll as a send to and a receive from each member, so it pairs with those. Where
// some members call it and others write it out, this rewrites the calls in the long form.
void ExpandAllToAll(Job& job);

}  // namespace ncclspy
