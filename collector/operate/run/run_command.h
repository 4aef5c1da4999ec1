#pragma once

#include "collector/operate/commands.h"

namespace ncclspy {

Command RunCommand();

}  // namespace ncclspy
