#pragma once

#include <string>
#include <string_view>

namespace ncclspy {

// The message within a JSON record of Docker or CloudWatch; any other line as it is.
std::string_view WithoutJsonWrapper(std::string_view line, std::string& storage);

}  // namespace ncclspy
