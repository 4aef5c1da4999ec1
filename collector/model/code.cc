#include "collector/model/code.h"

#include <algorithm>

#include "collector/model/names.h"

namespace ncclspy {
namespace {

#define NCCLSPY_NAME(enumerator, name) name,
constexpr const char* kCodeNames[] = {"", NCCLSPY_CODES(NCCLSPY_NAME)};
#undef NCCLSPY_NAME

}  // namespace

const char* Name(Code code) { return NameFrom(kCodeNames, code); }

Code CodeNamed(std::string_view name) {
  const auto* found = std::ranges::find(kCodeNames, name);
  return found == std::end(kCodeNames) ? Code::kNone : static_cast<Code>(found - kCodeNames);
}

}  // namespace ncclspy
