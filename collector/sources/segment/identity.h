#pragma once

#include "collector/model/process.h"
#include "collector/sources/segment/image.h"

namespace ncclspy {

// Fills in who the process is, how it was launched, and what it could not record.
void FillIdentity(const segment::Image& image, Process& process);

// The part of that which comes from variables, given as "NAME=value\0" for each.
void FillFromVariables(const std::string& environment, Process& process);

}  // namespace ncclspy
