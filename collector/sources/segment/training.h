#pragma once

#include "collector/model/training.h"
#include "collector/sources/segment/image.h"
#include "collector/sources/segment/stack_table.h"

namespace ncclspy {

Training ReadTraining(const segment::Image& image, const SegmentStacks& stacks);

}  // namespace ncclspy
