#include "collector/report/html/stack_table.h"

#include <ranges>

#include "collector/model/call_path.h"
#include "collector/report/phrases.h"

namespace ncclspy {

int StackTable::PositionOf(const Stack* stack) {
  if (stack == nullptr) return -1;
  const auto [entry, is_new] = positions_.try_emplace(stack, static_cast<int>(stacks_.size()));
  if (is_new) stacks_.push_back(stack);
  return entry->second;
}

void StackTable::Write(JsonWriter& json) const {
  json.Objects("stacks", stacks_, [&](const Stack* stack) {
    const Frame* user = UserFrame(*stack);
    const std::vector<Author> authors = AuthorsOf(*stack);
    json.Field("site", DescribeSite(*stack));
    json.Field("earlier", stack->python_is_earlier && !stack->python.empty());
    json.Objects("frames", std::views::reverse(MainFrames(*stack)), [&](const Frame& frame) {
      json.Field("place", FormatLocation(frame));
      json.Field("path", frame.file.empty() ? frame.module : frame.file);
      json.Field("function", TidyFunction(frame.function));
      json.Field("role", &frame == user ? "user"
                         : authors[&frame - MainFrames(*stack).data()] == Author::kRuntime
                             ? "framework"
                             : "caller");
    });
  });
}

}  // namespace ncclspy
