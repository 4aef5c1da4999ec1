#include "collector/model/call_path.h"

#include <algorithm>
#include <set>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace ncclspy {
namespace {

constexpr char kGradientBucket[] = "DDP gradient bucket";
constexpr char kCollectivesFile[] = "/distributed_c10d.py";
constexpr size_t kFramesAfterParting = 3;

// The least worth is the first to give way.
enum class Worth : uint8_t { kNone, kFiller, kUseful, kTelling, kEssential };

struct PathPart {
  const Frame* frame = nullptr;  // Null for a gradient bucket, which has no Python frame.
  bool is_users = false;
  bool has_line = false;
  Worth worth = Worth::kNone;
};
using CallPath = std::vector<PathPart>;  // A part for each frame, outermost first.

// A native function's name without its parameter list.
std::string_view ShortName(std::string_view function) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  const size_t parameters = function.find('(');
  if (parameters != function.npos && function.substr(parameters).starts_with(kAnonymous)) {
    return ShortName(function.substr(parameters + kAnonymous.size()));
  }
  return function.substr(0, parameters);
}

// PyTorch's function for a collective says no more than the call's op, unless it is made of others.
bool RepeatsOp(const Frame& frame) {
  const auto names = [&](std::string_view word) { return frame.function.find(word) != word.npos; };
  return IsIn(frame, kCollectivesFile) && !names("barrier") && !names("_object") &&
         frame.function != "init_process_group" && frame.function != "new_group" &&
         frame.function != "destroy_process_group";
}

bool IsComprehension(const Frame& frame) { return frame.function.ends_with("comp>"); }

bool IsShown(const PathPart& part) { return part.worth != Worth::kNone; }
void Raise(PathPart& part, Worth worth) { part.worth = std::max(part.worth, worth); }

size_t NextShown(const CallPath& path, size_t from) {
  while (from < path.size() && !IsShown(path[from])) ++from;
  return from;
}

// The user's frames, and each function by which they enter a framework, are worth the most.
CallPath PathOf(const Stack& stack) {
  const std::vector<Frame>& frames = MainFrames(stack);
  const std::vector<Author> authors = AuthorsOf(stack);
  const Frame* user = UserFrame(stack);
  // The standard library only passes a call on, unless the stack ends in it.
  const size_t innermost_own = std::ranges::find_if_not(frames, IsPythonsOwn) - frames.begin();
  CallPath path;
  std::string_view last_name;
  for (size_t i = frames.size(); i-- > 0;) {
    const Frame& frame = frames[i];
    const bool is_users = authors[i] == Author::kUser || &frame == user;
    // A method such as Tensor.backward often just calls a function of its name.
    const bool follows_user = last_name.empty();
    const bool says_something = !stack.python.empty() && !IsWrapper(frame) &&
                                (i < innermost_own || !IsPythonsOwn(frame)) &&
                                frame.function != last_name && (follows_user || !RepeatsOp(frame));
    path.push_back({&frame, is_users, is_users,
                    &frame == user   ? Worth::kEssential
                    : is_users       ? Worth::kUseful
                    : says_something ? Worth::kFiller
                                     : Worth::kNone});
    // A comprehension has a frame of its own, which stands for its function's too.
    if (is_users && i > 0 && IsComprehension(frames[i - 1]) && frames[i - 1].file == frame.file)
      path.back() = {&frame};
    if (IsShown(path.back())) last_name = is_users ? "" : WithoutClass(frame.function);
  }
  if (!stack.python.empty() && IsGradientBucket(stack)) path.push_back({.worth = Worth::kTelling});
  for (size_t i = 0; i < path.size(); ++i) {
    const size_t next = NextShown(path, i + 1);
    if (!path[i].is_users || next == path.size() || path[next].is_users) continue;
    Raise(path[i], Worth::kTelling);
    Raise(path[next], path[i].worth);
  }
  return path;
}

size_t UserPartOf(const CallPath& path, size_t end) {
  while (end > 0 && !path[end - 1].is_users) --end;
  return end > 0 ? end - 1 : 0;
}

// "inner" for "outer.<locals>.inner", but "outer" for "outer.<locals>.<listcomp>".
std::string_view NameOf(const Frame& frame) {
  const std::string_view name = frame.function;
  if (!frame.module.empty()) return ShortName(name);
  const size_t nested = name.find(".<locals>");
  if (nested == name.npos) return name;
  return WithoutClass(name).starts_with('<') ? name.substr(0, nested) : WithoutClass(name);
}

enum class Style : uint8_t {
  kFull,
  kTight,  // Leaves out the functions of lines, a file that was just named, and most classes.
  kSite,   // As kFull, without "...".
};

// A method needs no class where the part before it has the same one.
std::string TextOf(const PathPart& part, const PathPart* before, Style style) {
  if (part.frame == nullptr) return kGradientBucket;
  const std::string_view name = NameOf(*part.frame);
  if (part.has_line) {
    const bool is_named = !name.empty() && style != Style::kTight;
    if (style == Style::kTight && before != nullptr && before->has_line &&
        !part.frame->file.empty() && before->frame->file == part.frame->file)
      return absl::StrCat("line ", part.frame->line);
    return FormatLocation(*part.frame) + (is_named ? " " + std::string(name) : "");
  }
  const std::string_view owner = name.substr(0, name.size() - WithoutClass(name).size());
  const bool repeats =
      before != nullptr && before->frame != nullptr && before->frame->function.starts_with(owner);
  // Names such as "run" and "advance" say nothing without their class.
  constexpr size_t kTellingName = 16;
  const bool stands_alone =
      before != nullptr && !before->is_users && WithoutClass(name).size() >= kTellingName;
  return std::string(repeats || (style == Style::kTight && stands_alone) ? WithoutClass(name)
                                                                         : name);
}

std::string Join(std::span<const PathPart> parts, Worth least, Style style) {
  std::string text;
  const PathPart* before = nullptr;
  bool has_gap = false;
  for (const PathPart& part : parts) {
    if (part.worth < least) {
      has_gap |= style != Style::kSite && IsShown(part);
      continue;
    }
    absl::StrAppend(&text, text.empty() ? "" : " > ", has_gap ? "... > " : "",
                    TextOf(part, before, style));
    before = &part;
    has_gap = false;
  }
  return text;
}

// Drops the parts of the least worth, from the inside outwards, until the rest fits. The names of
// the user's functions go before one of their lines or a telling part does.
std::string Fit(std::span<const PathPart> parts, Worth least, size_t columns) {
  CallPath path(parts.begin(), parts.end());
  Style style = Style::kFull;
  while (true) {
    std::string text = Join(path, least, style);
    const auto cheapest = std::min_element(path.rbegin(), path.rend(), [&](auto& a, auto& b) {
      return std::pair(a.worth < least, a.worth) < std::pair(b.worth < least, b.worth);
    });
    if (text.size() <= columns || cheapest->worth < least) return text;
    if ((cheapest->worth >= Worth::kTelling || cheapest->is_users) && style == Style::kFull) {
      style = Style::kTight;
    } else if (cheapest->worth == Worth::kEssential) {
      return text;
    } else {
      cheapest->worth = Worth::kFiller;
    }
  }
}

void RaiseInnermost(std::span<PathPart> parts, size_t count, Worth worth) {
  for (auto part = parts.rbegin(); part != parts.rend() && count > 0; ++part) {
    if (!IsShown(*part)) continue;
    Raise(*part, worth);
    --count;
  }
}

bool IsSameFunction(const Frame& a, const Frame& b) {
  const auto base_name = [](std::string_view path) { return path.substr(path.rfind('/') + 1); };
  return a.function == b.function && base_name(a.file) == base_name(b.file);
}

// Ranks may have the same code at different paths.
bool IsSameLine(const Frame& a, const Frame& b) {
  return IsSameFunction(a, b) && a.line == b.line && (!a.file.empty() || a.offset == b.offset);
}

// The first part that tells `path` from `other`, which differ from `depth` on. Where a framework's
// function goes two ways, its callees say more than its lines, unless those are one function too.
size_t TellingPart(CallPath& path, const CallPath& other, size_t depth) {
  const auto agree = [&](size_t own, size_t theirs) {
    return own < path.size() && theirs < other.size() && path[own].frame != nullptr &&
           other[theirs].frame != nullptr && IsSameFunction(*path[own].frame, *other[theirs].frame);
  };
  if (!agree(depth, depth) || path[depth].is_users) return depth;
  if (!agree(NextShown(path, depth + 1), NextShown(other, depth + 1))) return depth + 1;
  path[depth].has_line = true;
  Raise(path[depth], Worth::kUseful);
  return depth;
}

bool HasOwnFrames(const Stack* stack) {
  return stack != nullptr && !stack->python_is_earlier && !MainFrames(*stack).empty();
}

std::string DescribeFrom(CallPath path, size_t start, size_t columns) {
  size_t at = NextShown(path, start);
  if (at == path.size()) return "";
  // A framework's frames matter less where they lead to a line of the user's.
  const bool leads_to_user = !path[at].is_users && UserPartOf(path, path.size()) > at;
  if (!leads_to_user) Raise(path[at], Worth::kEssential);
  for (size_t i = 0; i < kFramesAfterParting && at < path.size() && !path[at].is_users; ++i) {
    Raise(path[at], leads_to_user ? Worth::kUseful : Worth::kTelling);
    at = NextShown(path, at + 1);
  }
  for (PathPart& part : path) {
    if (IsShown(part) && part.frame != nullptr && IsIn(*part.frame, kCollectivesFile))
      Raise(part, Worth::kUseful);
  }
  return Fit(std::span(path).subspan(start), Worth::kUseful, columns);
}

}  // namespace

std::string DescribeSite(const Stack& stack) {
  const CallPath path = PathOf(stack);
  if (path.empty()) return "";
  const size_t user = UserPartOf(path, path.size());
  if (stack.python_is_earlier && !stack.python.empty()) {
    return absl::StrCat(IsGradientBucket(stack)   ? kGradientBucket
                        : IsInBackwardPass(stack) ? "backward pass"
                                                  : "native thread",
                        ", after ", FormatLocation(*UserFrame(stack)));
  }
  return Join(std::span(path).subspan(user), Worth::kTelling, Style::kSite);
}

std::string DescribeStand(const Stack& stack, size_t columns) {
  CallPath path = PathOf(stack);
  if (path.empty()) return "";
  const std::span parts = std::span(path).subspan(UserPartOf(path, path.size()));
  RaiseInnermost(parts, 2, Worth::kUseful);
  RaiseInnermost(parts, 1, Worth::kTelling);
  return Fit(parts, Worth::kUseful, columns);
}

const Frame* CalledFrame(const Stack& stack) {
  const CallPath path = PathOf(stack);
  const size_t next = NextShown(path, UserPartOf(path, path.size()) + 1);
  return next < path.size() && !stack.python_is_earlier ? path[next].frame : nullptr;
}

std::string DescribeCallees(const Stack& stack, size_t columns) {
  CallPath path = PathOf(stack);
  if (path.empty()) return "";
  const std::span callees = std::span(path).subspan(UserPartOf(path, path.size()) + 1);
  for (PathPart& part : callees) {
    if (IsShown(part)) Raise(part, Worth::kUseful);
  }
  RaiseInnermost(callees, kFramesAfterParting, Worth::kTelling);
  const std::string text = Fit(callees, Worth::kUseful, columns - std::min<size_t>(columns, 2));
  return text.empty() ? "" : "> " + text;
}

size_t SharedDepth(const Stack& a, const Stack& b) {
  const std::vector<Frame>& own = MainFrames(a);
  const std::vector<Frame>& other = MainFrames(b);
  return std::mismatch(own.rbegin(), own.rend(), other.rbegin(), other.rend(), IsSameLine).first -
         own.rbegin();
}

PartingPaths DescribeParting(std::span<const Stack* const> stacks, size_t columns) {
  PartingPaths parting{.own = std::vector<std::string>(stacks.size())};
  std::vector<size_t> compared;
  for (size_t i = 0; i < stacks.size(); ++i) {
    if (HasOwnFrames(stacks[i])) {
      compared.push_back(i);
    } else if (stacks[i] != nullptr) {
      parting.own[i] = DescribeSite(*stacks[i]);
    }
  }
  if (compared.empty()) return parting;
  const Stack& first = *stacks[compared.front()];
  CallPath shared = PathOf(first);
  if (compared.size() == 1) {
    parting.own[compared.front()] =
        DescribeFrom(shared, UserPartOf(shared, shared.size()), columns);
    return parting;
  }
  const auto depth_of = [&](size_t i) { return SharedDepth(first, *stacks[i]); };
  const Stack& farthest = *stacks[std::ranges::min(std::span(compared).subspan(1), {}, depth_of)];
  const size_t depth = SharedDepth(first, farthest);
  size_t start = TellingPart(shared, PathOf(farthest), depth);
  std::vector<CallPath> paths;
  paths.reserve(compared.size());
  for (const size_t i : compared) paths.push_back(PathOf(*stacks[i]));
  const auto goes_on_as_first = [&](const CallPath& path) {
    return start < path.size() && path[start].frame == nullptr;
  };
  if (std::ranges::all_of(paths, goes_on_as_first)) ++start;  // All are gradient buckets.

  const auto begins_with_user = [&](const CallPath& path) {
    const size_t next = NextShown(path, start);
    return next < path.size() && path[next].is_users;
  };
  if (!std::ranges::all_of(paths, begins_with_user)) {
    const size_t user = UserPartOf(shared, start);
    const std::span parts = std::span(shared).subspan(user, start - user);
    RaiseInnermost(parts, 1, Worth::kTelling);
    parting.shared = Fit(parts, Worth::kUseful, columns);
  }
  for (size_t k = 0; k < paths.size(); ++k) {
    if (start < shared.size() && start < paths[k].size() && shared[start].has_line &&
        !shared[start].is_users && paths[k][start].frame != nullptr) {
      paths[k][start].has_line = true;
      Raise(paths[k][start], Worth::kUseful);
    }
    const size_t lead = parting.shared.empty() ? 0 : 2;
    const std::string own =
        DescribeFrom(paths[k], std::min(start, paths[k].size()), columns - std::min(columns, lead));
    parting.own[compared[k]] = own.empty() || lead == 0 ? own : "> " + own;
  }
  return parting;
}

std::vector<std::string> DescribeSitesApart(std::span<const Stack* const> stacks, size_t columns) {
  std::vector<std::string> sites;
  std::vector<CallPath> paths;
  for (const Stack* stack : stacks) {
    sites.push_back(stack != nullptr ? DescribeSite(*stack) : "");
    paths.push_back(HasOwnFrames(stack) ? PathOf(*stack) : CallPath());
  }
  std::vector<std::string> described = sites;
  for (size_t i = 0; i < stacks.size(); ++i) {
    CallPath path = paths[i];
    std::set<size_t> telling;
    for (size_t j = 0; j < stacks.size() && !path.empty(); ++j) {
      if (j == i || sites[j] != sites[i] || paths[j].empty()) continue;
      const size_t depth = SharedDepth(*stacks[i], *stacks[j]);
      const size_t part = NextShown(path, TellingPart(path, paths[j], depth));
      // How a framework came to call the user's line says little about that line.
      if (part < path.size() && path[part].frame != nullptr &&
          (path[part].is_users || part > UserPartOf(path, path.size())))
        telling.insert(part);
    }
    if (telling.empty()) continue;
    for (const size_t part : telling) Raise(path[part], Worth::kTelling);
    Raise(path[*telling.rbegin()], Worth::kEssential);
    const size_t start = std::min(UserPartOf(path, path.size()), *telling.begin());
    described[i] = Fit(std::span(path).subspan(start), Worth::kTelling, columns);
  }
  return described;
}

}  // namespace ncclspy
