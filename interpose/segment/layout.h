#pragma once

#include <cstddef>

namespace ncclspy::preload {

inline constexpr size_t kSectionAlignment = 4096;

// Writes the header and the section table, which divides `size` bytes among the sections.
// They fill part of the first page, and the Process section begins the second.
void WriteLayout(char* base, size_t size);

}  // namespace ncclspy::preload
