#pragma once

#include <string_view>

// What can be told from a program's own output, which has no fixed form.
namespace ncclspy {

// A step of training, or a request that a server answered.
bool ReportsAStep(std::string_view text);

bool SoundsFinal(std::string_view last_line);

}  // namespace ncclspy
