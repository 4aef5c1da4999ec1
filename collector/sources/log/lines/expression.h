#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>

namespace re2 {
class RE2;
}

namespace ncclspy {

// A regular expression for log lines. It works on bytes, and each plain space in it matches any
// number of spaces, or none: viewers collapse them, and wrapping loses them.
class LogExpression {
 public:
  enum Case { kExactCase, kAnyCase };

  class Match {
   public:
    explicit operator bool() const { return expression_ != nullptr; }
    // Empty for a group that took no part, or that the expression lacks.
    std::string_view operator[](const std::string& group) const;
    std::string_view whole() const { return groups_[0]; }
    std::string_view rest() const { return rest_; }  // The text after the match.

   private:
    friend class LogExpression;
    static constexpr size_t kMostGroups = 12;
    const re2::RE2* expression_ = nullptr;
    std::array<std::string_view, kMostGroups> groups_;
    std::string_view rest_;
  };

  explicit LogExpression(std::string_view pattern, Case letter_case = kExactCase);
  ~LogExpression();

  bool valid() const;
  bool OccursIn(std::string_view text) const;  // Much faster than Find.
  Match Find(std::string_view text) const;

 private:
  std::unique_ptr<re2::RE2> expression_;
};

}  // namespace ncclspy
