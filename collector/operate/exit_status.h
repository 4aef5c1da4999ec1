#pragma once

namespace ncclspy {

inline constexpr int kExitNoFault = 0;
inline constexpr int kExitFault = 1;
inline constexpr int kExitNoVerdict = 2;

}  // namespace ncclspy
