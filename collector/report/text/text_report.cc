#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "collector/model/wording.h"
#include "collector/report/formats.h"
#include "collector/report/phrases.h"
#include "collector/report/text/sections.h"

namespace ncclspy {
namespace {

constexpr size_t kScreenLines = 40;
constexpr int kNarrowestPage = 60;
constexpr size_t kSitesCompared = 32;

// What gives way, in this order and down to these numbers, until a report fits the screen.
constexpr std::pair<size_t TextLimits::*, size_t> kCuts[] = {
    {&TextLimits::other_jobs, 3},    {&TextLimits::timeline_rows, 3},  {&TextLimits::frames, 3},
    {&TextLimits::sites, 3},         {&TextLimits::communicators, 3},  {&TextLimits::findings, 3},
    {&TextLimits::gaps, 2},          {&TextLimits::sides, 3},          {&TextLimits::waits, 4},
    {&TextLimits::culprits, 1},      {&TextLimits::threads, 1},        {&TextLimits::other_jobs, 1},
    {&TextLimits::timeline_rows, 0}, {&TextLimits::sentence_lines, 2}, {&TextLimits::reasons, 3},
    {&TextLimits::findings, 1},      {&TextLimits::gaps, 1},           {&TextLimits::sides, 2},
    {&TextLimits::frames, 1},        {&TextLimits::waits, 2},          {&TextLimits::spacing, 0},
    {&TextLimits::reasons, 1},       {&TextLimits::threads, 0},        {&TextLimits::sites, 0},
    {&TextLimits::communicators, 1}, {&TextLimits::sentence_lines, 1}, {&TextLimits::other_jobs, 0},
    {&TextLimits::waits, 1},
};

Ink InkOf(Kind kind) {
  if (IsFault(kind)) return Ink::kBad;
  return kind == Kind::kHealthy ? Ink::kGood : Ink::kWarning;
}

std::string KindInCapitals(Kind kind) { return absl::AsciiStrToUpper(Name(kind)); }

// One job's screen. What is costly to gather is gathered once, as fitting prints many times.
class Screen {
 public:
  Screen(const DiagnosedJob& diagnosed, std::vector<const DiagnosedJob*> other_jobs, int width)
      : diagnosed_(diagnosed),
        diagnosis_(diagnosed.diagnosis),
        verdict_(diagnosed.diagnosis.verdict),
        other_jobs_(std::move(other_jobs)),
        job_line_(DescribeJob(diagnosed.job)) {
    if (!IsFault(verdict_.kind)) {
      communicators_ = TallyCommunicators(diagnosed.job);
      sites_ =
          ListSites(diagnosed.job, kSitesCompared, std::max(width, kNarrowestPage) - kSiteMargin);
    }
  }

  Page Print(const ReportOptions& options, const TextLimits& limits) const {
    Page page(std::max(options.width, kNarrowestPage), options.colour, limits.spacing > 0);
    PrintHeadline(page);
    PrintSides(page, diagnosed_, limits);
    PrintReasons(page, limits);
    PrintSlowdown(page, limits);
    PrintWaits(page, diagnosed_, limits);
    PrintCommunicatorCounts(page, diagnosed_.job, communicators_, limits);
    PrintSiteCounts(page, sites_, limits);
    PrintTimeline(page, diagnosed_, limits);
    PrintCulprits(page, diagnosed_, limits);
    page.Gap();
    PrintHosts(page, limits);
    PrintFindings(page, limits);
    PrintGaps(page, limits);
    PrintOtherJobs(page, limits);
    PrintNextStep(page);
    return page;
  }

 private:
  void PrintHeadline(Page& page) const {
    const std::string kind = KindInCapitals(verdict_.kind) + "  ";
    page.Paragraph({kind, InkOf(verdict_.kind)}, {verdict_.summary, Ink::kStrong}, 4);
    page.Paragraph({std::string(kind.size(), ' ')}, {job_line_, Ink::kFaint}, 1,
                   {absl::StrCat("confidence: ", Name(verdict_.confidence))});
  }

  const Finding* OwnFinding() const {
    const std::vector<Finding>& findings = diagnosis_.findings;
    return !findings.empty() && findings.front().code == verdict_.code ? &findings.front()
                                                                       : nullptr;
  }

  bool IsAReason(const Finding& finding) const {
    return std::ranges::count(verdict_.reasons, finding.message) > 0 ||
           (diagnosis_.slowdown && diagnosis_.slowdown->summary == finding.message);
  }

  void PrintReasons(Page& page, const TextLimits& limits) const {
    page.Gap();
    for (size_t i = 0; i < std::min(verdict_.reasons.size(), limits.reasons); ++i) {
      page.Paragraph({"  "}, {verdict_.reasons[i]}, limits.sentence_lines);
    }
    page.More(verdict_.reasons.size(), limits.reasons, "reason");
    const std::string place = OwnFinding() != nullptr ? DescribeLogPlace(*OwnFinding()) : "";
    const auto names_place = [&](const std::string& text) { return text.find(place) != text.npos; };
    if (!place.empty() && std::ranges::none_of(verdict_.reasons, names_place)) {
      page.Line({{"  See "}, {place, Ink::kPlace}});
    }
  }

  void PrintSlowdown(Page& page, const TextLimits& limits) const {
    if (!diagnosis_.slowdown) return;
    const Slowdown& slowdown = *diagnosis_.slowdown;
    const Code code = CodeOf(slowdown.pattern);
    page.Gap();
    page.Paragraph({absl::StrCat("  warning ", Name(code), ": "), Ink::kWarning},
                   {slowdown.summary, Ink::kStrong}, 4);
    for (const std::string& reason : slowdown.reasons)
      page.Paragraph({"  "}, {reason}, limits.sentence_lines);
    page.Paragraph({"  Next: ", Ink::kStrong}, {NextStep(slowdown)}, 4,
                   {absl::StrCat("ncclspy explain ", Name(code)), Ink::kPlace});
  }

  void PrintHosts(Page& page, const TextLimits& limits) const {
    constexpr size_t kMostListed = 8;
    const auto list = [&](const char* label, size_t total, const auto& describe) {
      std::vector<std::string> items(std::min(total, kMostListed));
      for (size_t i = 0; i < items.size(); ++i) items[i] = describe(i);
      if (total > kMostListed) items.push_back(FormatCount(total - kMostListed) + " more");
      page.Paragraph({label, Ink::kFaint}, {absl::StrJoin(items, "; ")}, limits.sentence_lines);
    };
    const Job& job = diagnosed_.job;
    const std::vector<std::string>& hosts = diagnosis_.suspect_hosts;
    // With one host there is nothing to choose between.
    if (!hosts.empty() && CountHosts(job) != 1) {
      list("  suspect hosts: ", hosts.size(), [&](size_t i) { return hosts[i]; });
    }
    if (job.ranks_are_assigned) {
      list("  no launcher numbered the ranks: ", job.ranks.size(), [&](size_t i) {
        const int rank = job.ranks[i].rank;
        const Process* process = job.ProcessOfRank(rank);
        if (process == nullptr) return absl::StrCat(rank, " was not seen");
        return absl::StrCat(rank, " is ", process->host, " pid ", process->pid);
      });
    }
  }

  void PrintFindings(Page& page, const TextLimits& limits) const {
    size_t shown = 0;
    for (const Finding& finding : diagnosis_.findings) {
      if (shown == limits.findings) break;
      if (&finding == OwnFinding() || finding.severity == Severity::kInfo || IsAReason(finding))
        continue;
      ++shown;
      std::string place = DescribeLogPlace(finding);
      place.erase(0, place.rfind('/') + 1);
      page.Paragraph({absl::StrCat("  ", Name(finding.severity), " "),
                      finding.severity == Severity::kError ? Ink::kBad : Ink::kWarning},
                     {absl::StrCat(Name(finding.code), place.empty() ? "" : " at ", place, ": ",
                                   finding.message)},
                     limits.sentence_lines);
    }
    const size_t total = diagnosis_.findings.size() -
                         std::ranges::count_if(diagnosis_.findings, [&](const Finding& finding) {
                           return &finding == OwnFinding() || IsAReason(finding);
                         });
    if (shown > 0) page.More(total, shown, "finding");
  }

  void PrintGaps(Page& page, const TextLimits& limits) const {
    for (size_t i = 0; i < std::min(diagnosis_.gaps.size(), limits.gaps); ++i) {
      page.Paragraph({"  gap ", Ink::kWarning}, {diagnosis_.gaps[i]}, limits.sentence_lines);
    }
    page.More(diagnosis_.gaps.size(), limits.gaps, "gap");
  }

  void PrintOtherJobs(Page& page, const TextLimits& limits) const {
    if (other_jobs_.empty()) return;
    page.Gap();
    page.Line({{absl::StrCat("  ", Counted(other_jobs_.size(), "other job"),
                             " (--job ID reports one, --all each)"),
                Ink::kFaint}});
    // Where not all fit, those that failed matter most.
    std::vector<const DiagnosedJob*> shown = other_jobs_;
    std::ranges::stable_partition(shown,
                                  [](auto* j) { return IsFault(j->diagnosis.verdict.kind); });
    shown.resize(std::min(shown.size(), limits.other_jobs));
    std::vector<Pieces> rows;
    for (const DiagnosedJob* other : shown) {
      const Verdict& verdict = other->diagnosis.verdict;
      rows.push_back(
          {{"  " + KindInCapitals(verdict.kind), InkOf(verdict.kind)},
           {DescribeJob(other->job)},
           {verdict.culprits.empty() ? "" : "culprit: " + FormatRanks(verdict.culprits, 2)}});
    }
    page.Table(rows);
  }

  void PrintNextStep(Page& page) const {
    const std::string step = NextStep(verdict_);
    if (step.empty() && verdict_.code == Code::kNone) return;
    page.Gap();
    page.Paragraph(
        {"  Next: ", Ink::kStrong}, {step}, 4,
        {verdict_.code == Code::kNone ? "" : absl::StrCat("ncclspy explain ", Name(verdict_.code)),
         Ink::kPlace});
  }

  const DiagnosedJob& diagnosed_;
  const Diagnosis& diagnosis_;
  const Verdict& verdict_;
  std::vector<const DiagnosedJob*> other_jobs_;
  std::string job_line_;
  std::vector<CommunicatorTally> communicators_;
  std::vector<SiteTally> sites_;
};

std::string FitToScreen(const Screen& screen, const ReportOptions& options) {
  TextLimits limits;
  Page page = screen.Print(options, limits);
  for (const auto& [limit, floor] : kCuts) {
    while (page.lines() > kScreenLines && limits.*limit > floor) {
      --(limits.*limit);
      page = screen.Print(options, limits);
    }
  }
  return page.text();
}

}  // namespace

std::string TextReport(std::span<const DiagnosedJob> jobs, const ReportOptions& options) {
  const auto listed = options.all ? std::vector<const DiagnosedJob*>() : OtherJobs(jobs, options);
  std::string text;
  for (const DiagnosedJob* job : JobsInFull(jobs, options)) {
    absl::StrAppend(&text, text.empty() ? "" : "\n\n",
                    FitToScreen(Screen(*job, listed, options.width), options));
  }
  return text;
}

}  // namespace ncclspy
