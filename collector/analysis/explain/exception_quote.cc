#include "collector/analysis/explain/exception_quote.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"
#include "collector/analysis/activity/exceptions.h"
#include "collector/model/catalogue.h"
#include "collector/model/queries.h"
#include "collector/model/wording.h"

namespace ncclspy {
namespace {

// A rank may have left its handler since the call at which it diverged.
const PythonException* ExceptionOfRank(const Context& context, const Verdict& verdict,
                                       const Rank& rank) {
  const Process& process = context.job.processes[rank.process];
  if (process.exceptions.empty()) return nullptr;
  for (const Side& side : verdict.first_divergence ? std::span(verdict.first_divergence->sides)
                                                   : std::span<const Side>()) {
    if (!side.call || !side.call->call.in_handler || side.ranks.front() != rank.rank) continue;
    if (const PythonException* handled = ExceptionBehind(process, side.call->call)) return handled;
  }
  return context.activities[rank.process].exception;
}

std::string Quote(const RaisedException& raised) {
  const StackRef& traceback = raised.exception.traceback;
  const Frame* frame = traceback ? UserFrame(*traceback) : nullptr;
  std::string text = absl::StrCat(RanksThat(raised.ranks, "raised"),
                                  frame != nullptr ? ", at " + FormatLocation(*frame) + ", " : " ",
                                  Describe(raised.exception));
  return text.ends_with('.') ? text : text + ".";
}

}  // namespace

void QuoteException(const Context& context, Verdict& verdict, Notes& notes) {
  constexpr size_t kMostKinds = 5;
  if (!IsFault(verdict.kind)) return;
  std::vector<RaisedException> kinds;
  for (const Rank& rank : context.job.ranks) {
    const PythonException* exception =
        rank.process >= 0 ? ExceptionOfRank(context, verdict, rank) : nullptr;
    if (exception == nullptr) continue;
    const auto alike = std::ranges::find_if(
        kinds, [&](const RaisedException& kind) { return AreAlike(kind.exception, *exception); });
    if (alike != kinds.end()) {
      alike->ranks.push_back(rank.rank);
    } else if (kinds.size() < kMostKinds) {
      kinds.push_back({{rank.rank}, *exception});
    } else {
      notes.gaps.push_back(absl::StrCat("Only ", kMostKinds, " different exceptions are listed."));
    }
  }
  for (const RaisedException& raised : kinds) {
    notes.Warn(Code::kPythonException, Quote(raised), raised.ranks);
    const bool is_cause =
        verdict.culprits.empty() || std::ranges::any_of(raised.ranks, [&](int rank) {
          return std::ranges::binary_search(verdict.culprits, rank);
        });
    if (!is_cause || verdict.raised) continue;
    verdict.raised = raised;
    verdict.reasons.insert(verdict.reasons.begin(), Quote(raised));
    if (!verdict.culprits.empty()) verdict.next_step = EntryOf(Code::kPythonException).fix;
  }
}

}  // namespace ncclspy
