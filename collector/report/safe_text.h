#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Names, paths and log lines come from the job, so they may hold any bytes.
namespace ncclspy {

// One line that cannot steer a terminal. Tabs and line breaks become spaces. Other control
// characters, those that reorder text, and invalid UTF-8 are spelled out, as in "\x1b".
std::string TerminalSafe(std::string_view text);

// The columns that terminal-safe text takes.
size_t DisplayWidth(std::string_view text);

// The longest start of terminal-safe text that fits the columns.
std::string_view FittingStart(std::string_view text, size_t columns);

// Terminal-safe text that fits the columns, ending in "..." where it was cut.
std::string Clipped(std::string_view text, size_t columns);

}  // namespace ncclspy
