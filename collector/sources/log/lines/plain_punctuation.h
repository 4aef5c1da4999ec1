#pragma once

#include <string>

namespace ncclspy {

// Undoes what web pages and chat programs do to the spaces, quotes and dashes of pasted text.
void RestorePlainPunctuation(std::string& text);

}  // namespace ncclspy
