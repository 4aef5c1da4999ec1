#include "collector/sources/log/attribute/events.h"

#include "collector/model/wording.h"

namespace ncclspy {
namespace {

Event EventOfMention(const LoggedAttempt& attempt, const Mention& mention) {
  const LogExtent& file = attempt.files.at(mention.last.file);
  return {
      .code = mention.entry->code,
      .role = mention.role,
      .severity = mention.severity,
      .text = mention.text,
      .ranks = mention.ranks,
      .host = mention.host,
      .pid = mention.pid,
      .file = attempt.files.at(mention.first.file).name,
      .line = mention.first.line,
      .repeats = mention.count,
      .traceback = mention.traceback,
      .log_time = mention.first.time,
      .lacks_ranks = mention.is_shared,
      .circumstances = Circumstances{
          .is_timed = mention.first.timed,
          .last_line = mention.last.line,
          .steps_at_first = mention.first.progress,
          .steps_at_last = mention.last.progress,
          .steps_at_end = file.end.progress,
          .connected_later = file.last_connected && file.last_connected->line > mention.last.line,
          .shape = mention.shape,
          .raised = mention.raised,
          .led_to_another = mention.handled,
          .times_raised = mention.times_raised,
          .has_ranked_speaker = attempt.speakers.RankOf(mention.speaker) >= 0,
          .is_guessed = mention.is_guessed}};
}

Event EventOfExit(const LoggedAttempt& attempt, const LoggedExit& exit) {
  const std::string who = !exit.ranks.empty()    ? FormatRanks(exit.ranks)
                          : exit.local_rank >= 0 ? "local rank " + std::to_string(exit.local_rank)
                          : !exit.tasks.empty()  ? "task " + FormatRanges(exit.tasks)
                                                 : "a process";
  Mention mention =
      MentionOf(Code::kLauncherReport, who + " " + DescribeExitStatus(exit.status), exit.place);
  mention.ranks = exit.ranks;
  mention.host = attempt.speakers.HostName(exit.host);
  mention.pid = exit.pid;
  Event event = EventOfMention(attempt, mention);
  event.exit_status = exit.status;
  event.circumstances->named_first = exit.named_first;
  event.circumstances->was_stopped = exit.stopped;
  event.circumstances->names_tasks = !exit.tasks.empty();
  return event;
}

}  // namespace

std::vector<Event> EventsOf(const LoggedAttempt& attempt, const std::vector<Mention>& mentions,
                            const std::vector<LoggedExit>& exits) {
  std::vector<Event> events;
  events.reserve(mentions.size() + exits.size());
  for (const Mention& mention : mentions) events.push_back(EventOfMention(attempt, mention));
  for (const LoggedExit& exit : exits) events.push_back(EventOfExit(attempt, exit));
  return events;
}

}  // namespace ncclspy
