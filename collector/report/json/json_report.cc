// docs/report.schema.json describes what this writes.
#include <utility>

#include "collector/model/catalogue.h"
#include "collector/model/names.h"
#include "collector/report/formats.h"
#include "collector/report/json/calls.h"
#include "collector/report/json/job.h"
#include "collector/report/json/slowdown.h"
#include "collector/report/phrases.h"

namespace ncclspy {
namespace {

constexpr int kSchemaVersion = 1;

void WriteSides(JsonWriter& json, const Divergence& divergence, bool with_calls) {
  json.Array(with_calls ? "calls" : "absent", [&] {
    for (const Side& side : divergence.sides) {
      if (side.call.has_value() != with_calls) continue;
      json.Object("", [&] {
        json.Field("ranks", side.ranks);
        json.Field("diverged", side.diverged);
        json.FieldUnlessEmpty("note", side.note);
        json.FieldUnlessEmpty("module", side.module);
        if (side.call) {
          WriteCallFields(json, *side.call);
        } else if (side.last_call) {
          json.Object("last_call", [&] { WriteCallFields(json, *side.last_call); });
        }
      });
    }
  });
}

void WriteDivergence(JsonWriter& json, const Job& job, const Divergence& divergence) {
  json.Field("communicator", job.communicators[divergence.communicator].id);
  json.Field("communicator_name", job.communicators[divergence.communicator].name);
  json.Field("index", divergence.index);
  json.Field("last_index", divergence.last_index);
  json.Field("sender", divergence.sender);
  json.Field("receiver", divergence.receiver);
  WriteSides(json, divergence, true);
  WriteSides(json, divergence, false);
}

void WriteWait(JsonWriter& json, const Job& job, const Wait& wait) {
  json.Field("waiting", wait.waiting);
  json.Field("awaited", wait.awaited);
  json.Field("communicator", job.communicators[wait.communicator].id);
  json.Field("proven", wait.proven);
  json.Field("in_cycle", wait.in_cycle);
  if (wait.call) json.Object("call", [&] { WriteCallFields(json, *wait.call); });
}

void WriteVerdictHead(JsonWriter& json, const Verdict& verdict) {
  json.Field("kind", Name(verdict.kind));
  json.Field("culprits", verdict.culprits);
  json.Field("confidence", Name(verdict.confidence));
  json.Field("summary", verdict.summary);
  json.FieldUnlessEmpty("code", Name(verdict.code));
}

void WriteVerdict(JsonWriter& json, const Job& job, const Verdict& verdict) {
  WriteVerdictHead(json, verdict);
  json.FieldUnlessEmpty("rule", verdict.rule);
  json.FieldUnlessEmpty("tie_breaker", verdict.tie_breaker);
  json.Field("reasons", verdict.reasons);
  json.FieldUnlessEmpty("next_step", verdict.next_step);
  json.FieldUnlessEmpty("advice", verdict.advice);
  if (verdict.step) {
    json.Object("step", [&] {
      json.Field("number", verdict.step->number);
      json.Field("is_over", verdict.step->is_over);
      json.Field("counted_by", NameFrom({"optimizer_steps", "backward_passes", "rounds_of_calls"},
                                        verdict.step->counted_by));
    });
  }
  json.Objects("stuck_links", verdict.stuck_links, [&](const StuckLink& link) {
    json.Field("sender", link.sender);
    json.Field("receiver", link.receiver);
    json.Field("sender_host", job.ProcessOfRank(link.sender)->host);
    json.Field("receiver_host", job.ProcessOfRank(link.receiver)->host);
  });
  if (!verdict.suspects.empty()) json.Field("suspects", verdict.suspects);
  if (!verdict.hops.empty()) {
    json.Objects("hops", verdict.hops, [&](const Hop& hop) {
      json.Field("sender", hop.sender);
      json.Field("receiver", hop.receiver);
      json.Field("state", Name(hop.state));
    });
  }
  json.Field("waited_seconds", ToSeconds(verdict.waited));
  if (verdict.raised) {
    json.Object("exception", [&] {
      json.Field("ranks", verdict.raised->ranks);
      WriteExceptionFields(json, verdict.raised->exception);
    });
  }
  if (verdict.first_divergence) {
    json.Object("first_divergence", [&] { WriteDivergence(json, job, *verdict.first_divergence); });
  } else {
    json.Null("first_divergence");
  }
  json.Objects("waits", verdict.waits, [&](const Wait& wait) { WriteWait(json, job, wait); });
}

void WriteFinding(JsonWriter& json, const Finding& finding) {
  json.Field("code", Name(finding.code));
  json.Field("severity", Name(finding.severity));
  json.Field("message", finding.message);
  json.Field("fix", EntryOf(finding.code).fix);
  json.Field("ranks", finding.ranks);
  json.FieldUnlessEmpty("file", finding.file);
  if (finding.line > 0) json.Field("line", finding.line);
}

void WriteTimelineRow(JsonWriter& json, const Timeline::Row& row) {
  json.Field("index", row.index);
  if (row.time) json.Field("seconds", ToSeconds(*row.time));
  json.Field("marked", row.marked);
  json.Array("cells", [&] {
    for (const std::optional<CallView>& cell : row.cells) {
      if (cell) {
        json.Object("", [&] { WriteBriefCallFields(json, *cell, DescribeSiteOf(cell->stack)); });
      } else {
        json.Null("");
      }
    }
  });
}

void WriteTimeline(JsonWriter& json, const Job& job, const Timeline& timeline) {
  json.Field("communicator", job.communicators[timeline.communicator].id);
  json.Array("columns", [&] {
    for (const std::vector<int>& ranks : timeline.columns) json.Field("", ranks);
  });
  json.Rows("rows", timeline.rows, [&](const Timeline::Row& row) { WriteTimelineRow(json, row); });
}

void WriteWholeJob(JsonWriter& json, const DiagnosedJob& diagnosed) {
  const Job& job = diagnosed.job;
  const Diagnosis& diagnosis = diagnosed.diagnosis;
  json.Field("schema", kSchemaVersion);
  WriteJobIdentity(json, job);
  json.Object("verdict", [&] { WriteVerdict(json, job, diagnosis.verdict); });
  if (diagnosis.slowdown)
    json.Object("slowdown", [&] { WriteSlowdownFields(json, *diagnosis.slowdown); });
  json.Field("suspect_hosts", diagnosis.suspect_hosts);
  json.Objects("findings", diagnosis.findings,
               [&](const Finding& finding) { WriteFinding(json, finding); });
  json.Field("gaps", diagnosis.gaps);
  if (diagnosis.timeline) {
    json.Object("timeline", [&] { WriteTimeline(json, job, *diagnosis.timeline); });
  } else {
    json.Null("timeline");
  }
  WriteJobEvidence(json, job);
}

}  // namespace

std::string JsonReport(std::span<const DiagnosedJob> jobs, const ReportOptions& options) {
  JsonWriter json(/*indented_levels=*/10);
  json.Object("", [&] {
    WriteWholeJob(json, jobs[options.main_job]);
    json.Objects("other_jobs", OtherJobs(jobs, options), [&](const DiagnosedJob* other) {
      if (options.all) {
        WriteWholeJob(json, *other);
        return;
      }
      WriteJobIdentity(json, other->job);
      json.Object("verdict", [&] { WriteVerdictHead(json, other->diagnosis.verdict); });
    });
    if (options.collected_unix != 0) json.Field("collected", ToSeconds(options.collected_unix));
    json.Field("ncclspy_version", NCCLSPY_VERSION);
  });
  return std::move(json).Finish();
}

}  // namespace ncclspy
