#pragma once

#include <string>
#include <vector>

namespace ncclspy {

// These take the arguments after the program's name, and return its exit status. An error is
// printed as "ncclspy: MESSAGE" and exits with 2.
int NcclspyMain(std::vector<std::string> arguments);
int CollectMain(std::vector<std::string> arguments);

}  // namespace ncclspy
