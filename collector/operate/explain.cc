#include "collector/operate/explain.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "collector/base/files.h"
#include "collector/model/catalogue.h"
#include "collector/operate/exit_status.h"
#include "collector/operate/spelling.h"

namespace ncclspy {
namespace {

constexpr size_t kExplanationWidth = 80;

// The text after `label`, wrapped and indented to the label's width.
std::string LabelledParagraph(const std::string& label, std::string_view text) {
  std::string paragraph = label;
  size_t column = label.size();
  for (const absl::string_view word : absl::StrSplit(std::string(text), ' ')) {
    if (column > label.size()) {
      const bool fits = column + 1 + word.size() <= kExplanationWidth;
      paragraph += fits ? " " : "\n" + std::string(label.size(), ' ');
      column = fits ? column + 1 : label.size();
    }
    absl::StrAppend(&paragraph, word);
    column += word.size();
  }
  return paragraph + "\n";
}

std::string Explanation(const CatalogueEntry& entry) {
  return absl::StrCat(std::string(Name(entry.code)), "\n",
                      LabelledParagraph("  Cause:    ", entry.cause),
                      LabelledParagraph("  Confirm:  ", entry.confirm),
                      LabelledParagraph("  Fix:      ", entry.fix));
}

std::string ListOfCodes() {
  constexpr size_t kCodeColumn = 26;
  std::string list;
  std::string_view topic;
  for (const CatalogueEntry& entry : Catalogue()) {
    if (entry.topic != topic)
      absl::StrAppend(&list, list.empty() ? "" : "\n", std::string(entry.topic), "\n");
    topic = entry.topic;
    std::string label = "  " + std::string(Name(entry.code));
    label.resize(std::max(kCodeColumn, label.size() + 1), ' ');
    list += LabelledParagraph(label, entry.cause);
  }
  return list + "\n`ncclspy explain CODE` says how to confirm and fix one.\n";
}

std::string CodesAsMarkdown() {
  const auto cell = [](std::string_view text) {
    return absl::StrReplaceAll(std::string(text), {{"|", "\\|"}, {"*", "\\*"}}) + " | ";
  };
  std::string page =
      "# Codes\n\nEach finding has one of these codes, and `ncclspy explain CODE` prints its row.\n"
      "This page is the output of `ncclspy explain --markdown`; its data, with the log messages\n"
      "that each code matches, is in `collector/model/catalogue.cc`.\n";
  std::string_view topic;
  for (const CatalogueEntry& entry : Catalogue()) {
    if (entry.topic != topic) {
      absl::StrAppend(&page, "\n## ", std::string(entry.topic),
                      "\n\n| Code | Cause | How to confirm | Fix |\n|---|---|---|---|\n");
    }
    topic = entry.topic;
    absl::StrAppend(&page, "| `", std::string(Name(entry.code)), "` | ", cell(entry.cause),
                    cell(entry.confirm), cell(entry.fix));
    page.back() = '\n';
  }
  return page;
}

std::vector<std::string> CodesNear(const std::string& typed) {
  constexpr size_t kMostSuggestions = 6;
  std::vector<std::string> near;
  for (const CatalogueEntry& entry : Catalogue()) {
    const std::string_view name = Name(entry.code);
    const bool part = typed.size() >= 3 && name.find(typed) != std::string_view::npos;
    if (near.size() < kMostSuggestions && (part || EditDistance(typed, name) <= name.size() / 4)) {
      near.emplace_back(name);
    }
  }
  return near;
}

absl::StatusOr<std::string> ExplainCode(const std::string& typed) {
  const std::string code =
      absl::StrReplaceAll(absl::AsciiStrToUpper(typed), {{"-", "_"}, {" ", "_"}});
  if (CodeNamed(code) != Code::kNone) return Explanation(EntryOf(CodeNamed(code)));
  const std::vector<std::string> near = CodesNear(code);
  return absl::NotFoundError(absl::StrCat(
      "there is no code ", typed, ". ",
      near.empty() ? "" : absl::StrCat("Did you mean ", absl::StrJoin(near, ", "), "? "),
      "`ncclspy explain` lists them all."));
}

}  // namespace

absl::StatusOr<int> Explain(const std::string& code, bool as_markdown) {
  const absl::StatusOr<std::string> text = !code.empty() ? ExplainCode(code)
                                           : as_markdown ? CodesAsMarkdown()
                                                         : ListOfCodes();
  absl::Status status = text.ok() ? WriteOutput("-", *text) : text.status();
  if (!status.ok()) return status;
  return kExitNoFault;
}

}  // namespace ncclspy
