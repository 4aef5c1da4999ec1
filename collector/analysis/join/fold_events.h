#pragma once

#include <string>
#include <vector>

#include "collector/model/event.h"

namespace ncclspy {

// Folds weighed messages that several ranks logged alike into one event each.
std::vector<Event> FoldEvents(std::vector<Event> weighed, std::vector<std::string>& gaps);

}  // namespace ncclspy
