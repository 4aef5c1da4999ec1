// One offline file: the page in page/, and the data that its scripts show. The job's text reaches
// the page only as JSON strings, and the scripts set it only as text.
#include <algorithm>
#include <utility>

#include "absl/strings/str_replace.h"
#include "collector/model/catalogue.h"
#include "collector/model/wording.h"
#include "collector/report/formats.h"
#include "collector/report/html/heat_map.h"
#include "collector/report/html/lanes.h"
#include "collector/report/html/page_template.h"
#include "collector/report/html/wait_graph.h"
#include "collector/report/phrases.h"
#include "collector/report/rank_facts.h"
#include "collector/report/selection.h"

namespace ncclspy {
namespace {

constexpr size_t kMostTableRows = 200;
constexpr size_t kMostSentences = 20;
constexpr size_t kMostCulpritsInPage = 4;
constexpr size_t kLongestPath = 140;

// Writes {"rows": [...], "leftOut": N}.
template <typename Item>
void WriteTable(JsonWriter& json, std::string_view key, const std::vector<Item>& items, size_t most,
                const auto& write_fields) {
  json.Object(key, [&] {
    const auto shown = FirstOf(items, most);
    json.Objects("rows", shown, write_fields);
    json.Field("leftOut", items.size() - shown.size());
  });
}

void WriteTexts(JsonWriter& json, std::string_view key, const std::vector<std::string>& texts,
                size_t most) {
  WriteTable(json, key, texts, most, [&](const std::string& text) { json.Field("text", text); });
}

void WritePageHead(JsonWriter& json, const DiagnosedJob& diagnosed) {
  const Verdict& verdict = diagnosed.diagnosis.verdict;
  json.Field("kind", Name(verdict.kind));
  json.Field("summary", verdict.summary);
  json.Field("confidence", Name(verdict.confidence));
  json.Field("about", DescribeJob(diagnosed.job));
}

void WritePageSides(JsonWriter& json, const DiagnosedJob& diagnosed, StackTable& stacks) {
  const Verdict& verdict = diagnosed.diagnosis.verdict;
  const Divergence& divergence = *verdict.first_divergence;
  const PartingPaths paths =
      DescribeSidePaths(verdict, FirstOf(divergence.sides, kMostSentences), kLongestPath);
  json.Field("position", DescribePosition(diagnosed.job, divergence));
  json.Field("allSides", NameAllSides(divergence.sides.size()));
  json.Field("sharedPath", paths.shared);
  WriteTable(json, "sides", divergence.sides, kMostSentences, [&](const Side& side) {
    const Wait* wait = WaitInsteadOfCall(verdict, side);
    const std::optional<CallView>& call = wait != nullptr ? wait->call
                                          : side.call     ? side.call
                                                          : side.last_call;
    json.Field("ranks", FormatRanks(side.ranks));
    json.Field("call", DescribeSideCall(diagnosed, side));
    json.Field("called", side.call || wait != nullptr);
    json.Field("site", paths.own[&side - divergence.sides.data()]);
    json.Field("note", side.note);
    json.Field("diverged", side.diverged);
    json.Field("stack", stacks.PositionOf(call ? call->stack.get() : nullptr));
  });
}

void WritePageCulprit(JsonWriter& json, const DiagnosedJob& diagnosed, int rank,
                      StackTable& stacks) {
  const Whereabouts where = LocateRank(diagnosed, rank);
  json.Field("rank", rank);
  json.Field("process", DescribeProcess(diagnosed.job, rank));
  json.Field("predicate", where.predicate);
  json.Field("stack", stacks.PositionOf(where.stack));
  const Inspection* inspection = InspectionOfRank(diagnosed.job, rank);
  if (inspection == nullptr) return;
  json.Field("activity", DescribeActivity(*inspection));
  json.Field("when", inspection->age == 0 ? "Now" : "Earlier");
  json.Objects("threads", std::span(inspection->stacks).subspan(where.is_current ? 1 : 0),
               [&](const CurrentStack& current) {
                 json.Field("name", DescribeThreads(current));
                 json.Field("stack", stacks.PositionOf(current.stack.get()));
               });
}

void WritePageHops(JsonWriter& json, const Job& job, const Verdict& verdict) {
  const auto write_end = [&](std::string_view key, int rank) {
    json.Object(key, [&] {
      json.Field("name", FormatRanks({rank}));
      json.Field("host", job.ProcessOfRank(rank)->host);
      json.Field("blamed", std::ranges::binary_search(verdict.culprits, rank) ||
                               std::ranges::binary_search(verdict.suspects, rank));
    });
  };
  json.Objects("hops", verdict.hops, [&](const Hop& hop) {
    write_end("from", hop.sender);
    write_end("to", hop.receiver);
    json.Field("state", Name(hop.state));
  });
}

void WritePageSlowdown(JsonWriter& json, const Slowdown& slowdown, StackTable& stacks) {
  json.Field("summary", slowdown.summary);
  json.Field("reasons", slowdown.reasons);
  json.Field("code", Name(CodeOf(slowdown.pattern)));
  json.Field("next", NextStep(slowdown));
  if (!slowdown.stretch) return;
  json.Field("from", stacks.PositionOf(slowdown.stretch->from.get()));
  json.Field("to", stacks.PositionOf(slowdown.stretch->to.get()));
}

void WritePageCounts(JsonWriter& json, const Job& job, StackTable& stacks) {
  WriteTable(json, "communicators", TallyCommunicators(job), kMostTableRows,
             [&](const auto& tally) {
               json.Field("name", DescribeCommunicators(job, tally));
               json.Field("ranks", FormatRanges(tally.ranks));
               json.Field("collectives", FormatSpan(tally.collectives));
               json.Field("sends", FormatSpan(tally.sends));
               json.Field("receives", FormatSpan(tally.receives));
             });
  WriteTable(json, "sites", ListSites(job, kMostTableRows, kLongestPath), kMostTableRows,
             [&](const SiteTally& tally) {
               json.Field("site", tally.description);
               json.Field("calls", FormatSpan(tally.CallsPerRank()));
               json.Field("ranks", FormatRanges(tally.Ranks()));
               json.Field("stack", stacks.PositionOf(tally.stack));
             });
}

void WritePageJob(JsonWriter& json, const DiagnosedJob& diagnosed) {
  const Job& job = diagnosed.job;
  const Diagnosis& diagnosis = diagnosed.diagnosis;
  const Verdict& verdict = diagnosis.verdict;
  StackTable stacks;
  WritePageHead(json, diagnosed);
  WriteTexts(json, "reasons", verdict.reasons, kMostSentences);
  json.Field("code", Name(verdict.code));
  json.Field("next", NextStep(verdict));
  WriteTexts(json, "suspectHosts", diagnosis.suspect_hosts, kMostSentences);
  if (verdict.first_divergence) WritePageSides(json, diagnosed, stacks);
  WriteTable(json, "culprits", verdict.culprits, kMostCulpritsInPage,
             [&](int rank) { WritePageCulprit(json, diagnosed, rank, stacks); });
  if (diagnosis.slowdown)
    json.Object("slowdown", [&] { WritePageSlowdown(json, *diagnosis.slowdown, stacks); });
  WriteHeatMap(json, diagnosed);
  WriteLanes(json, diagnosed, stacks);
  WriteWaitGraph(json, diagnosed);
  WritePageHops(json, job, verdict);
  WritePageCounts(json, job, stacks);
  WriteTable(json, "findings", diagnosis.findings, kMostTableRows, [&](const Finding& finding) {
    json.Field("severity", Name(finding.severity));
    json.Field("code", Name(finding.code));
    json.Field("message", finding.message);
    json.Field("place", DescribeLogPlace(finding));
    json.Field("fix", EntryOf(finding.code).fix);
  });
  WriteTexts(json, "gaps", diagnosis.gaps, kMostTableRows);
  stacks.Write(json);
}

std::string PageData(std::span<const DiagnosedJob> jobs, const ReportOptions& options) {
  JsonWriter json(/*indented_levels=*/0);
  json.Object("", [&] {
    json.Field("version", NCCLSPY_VERSION);
    if (options.collected_unix != 0)
      json.Field("collected", FormatUnixTime(options.collected_unix));
    json.Objects("jobs", JobsInFull(jobs, options), [&](auto* job) { WritePageJob(json, *job); });
    if (options.all) return;
    WriteTable(json, "otherJobs", OtherJobs(jobs, options), kMostTableRows,
               [&](const DiagnosedJob* job) { WritePageHead(json, *job); });
  });
  // Only strings hold "<", and without it nothing can end the script element.
  return absl::StrReplaceAll(std::move(json).Finish(), {{"<", "\\u003c"}});
}

}  // namespace

std::string HtmlReport(std::span<const DiagnosedJob> jobs, const ReportOptions& options) {
  const std::string text = TextReport(jobs, {.main_job = options.main_job, .all = options.all});
  return absl::StrReplaceAll(
      kPageTemplate,
      {{"{{data}}", PageData(jobs, options)},
       {"{{text}}", absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}})}});
}

}  // namespace ncclspy
