#pragma once

#include <map>
#include <string>

namespace ncclspy {

// Environment variables, by name.
using Variables = std::map<std::string, std::string>;

// Empty when the variable is not set.
std::string VariableIn(const Variables& variables, const std::string& name);
std::string OwnVariable(const std::string& name);

}  // namespace ncclspy
