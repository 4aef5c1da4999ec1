#include "collector/sources/log/lines/expression.h"

#include <re2/re2.h>

#include <algorithm>

namespace ncclspy {
namespace {

std::string WithLooseSpaces(std::string_view pattern) {
  std::string loose;
  bool in_class = false;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const char c = pattern[i];
    const char next = i + 1 < pattern.size() ? pattern[i + 1] : '\0';
    loose += c;
    if (c == '\\') {
      loose += next;
      ++i;
    } else if (c == '[' || c == ']') {
      in_class = c == '[';
    } else if (c == ' ' && !in_class && next != '?' && next != '*' && next != '+') {
      loose += '*';
    }
  }
  return loose;
}

}  // namespace

LogExpression::LogExpression(std::string_view pattern, Case letter_case) {
  RE2::Options options(RE2::Latin1);
  options.set_case_sensitive(letter_case == kExactCase);
  options.set_max_mem(1 << 20);
  options.set_log_errors(false);
  expression_ = std::make_unique<RE2>(WithLooseSpaces(pattern), options);
}

LogExpression::~LogExpression() = default;

bool LogExpression::valid() const { return expression_->ok(); }

bool LogExpression::OccursIn(std::string_view text) const {
  return expression_->Match({text.data(), text.size()}, 0, text.size(), RE2::UNANCHORED, nullptr,
                            0);
}

LogExpression::Match LogExpression::Find(std::string_view text) const {
  Match match;
  std::array<re2::StringPiece, Match::kMostGroups> groups;
  const int count = std::min<int>(expression_->NumberOfCapturingGroups() + 1, groups.size());
  if (!expression_->Match({text.data(), text.size()}, 0, text.size(), RE2::UNANCHORED,
                          groups.data(), count)) {
    return match;
  }
  match.expression_ = expression_.get();
  for (int i = 0; i < count; ++i) match.groups_[i] = {groups[i].data(), groups[i].size()};
  match.rest_ = text.substr(groups[0].data() + groups[0].size() - text.data());
  return match;
}

std::string_view LogExpression::Match::operator[](const std::string& group) const {
  if (expression_ == nullptr) return {};
  const auto& names = expression_->NamedCapturingGroups();
  const auto named = names.find(group);
  return named == names.end() ? std::string_view() : groups_.at(named->second);
}

}  // namespace ncclspy
