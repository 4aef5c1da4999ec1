#include "collector/sources/log/attribute/attempt.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collector/model/wording.h"
#include "collector/sources/log/attribute/events.h"
#include "collector/sources/log/lines/scanning.h"

namespace ncclspy {
namespace {

// Settles who is who, and returns the size of the job, or 0.
int ResolveLoggedRanks(LoggedAttempt& attempt) {
  SpeakerTable& speakers = attempt.speakers;
  std::vector<RankHint> hints = attempt.exits.Hints();
  speakers.Resolve(hints);
  int highest = -1;
  for (const RankHint& hint : hints) highest = std::max(highest, hint.rank);
  for (int i = 0; i < speakers.size(); ++i) highest = std::max(highest, speakers.RankOf(i));
  int size = std::max({attempt.stated_world_size, attempt.communicators.LargestSize(),
                       attempt.ras.gpus(), attempt.groups.WorldSize(speakers)});
  if (size <= highest) size = attempt.mentioned_world_size;
  if (size <= highest) return 0;
  const std::vector<RankHint> from_nccl = attempt.communicators.Hints(size);
  if (from_nccl.empty()) return size;
  hints.insert(hints.end(), from_nccl.begin(), from_nccl.end());
  speakers.Resolve(hints);
  return size;
}

void AddLoggedRanks(const LoggedAttempt& attempt, const std::vector<LoggedExit>& exits,
                    LogRoster& roster) {
  const SpeakerTable& speakers = attempt.speakers;
  for (int i = 0; i < speakers.size(); ++i) {
    const int rank = speakers.RankOf(i);
    if (rank < 0) continue;
    Process& process = roster.processes[rank];
    roster.file_of_rank.try_emplace(rank, speakers[i].file);
    if (speakers[i].host != 0) process.host = speakers.HostName(speakers[i].host);
    if (speakers[i].pid != 0) process.pid = speakers[i].pid;
    if (speakers[i].local_rank >= 0) process.launch.local_rank = speakers[i].local_rank;
    process.watchdog_reported |= attempt.watchdog_speakers.contains(i);
  }
  std::map<int, LocalRanks> local_ranks = attempt.exits.RanksOfLaunchers(exits);
  local_ranks.insert(attempt.local_ranks.begin(), attempt.local_ranks.end());
  int next = 0;
  for (const auto& [first, local] : local_ranks) {
    const int end =
        std::min(first + local.count, roster.world_size > 0 ? roster.world_size : kMostLoggedRanks);
    for (next = std::max(next, first); next < end; ++next) {
      roster.processes.try_emplace(next);
      roster.file_of_rank.try_emplace(next, local.file);
    }
  }
  for (const LoggedExit& exit : exits) {
    for (const int rank : exit.ranks) {
      Process& process = roster.processes[rank];
      // torchrun's workers write where it does.
      if (exit.local_rank >= 0) roster.file_of_rank.try_emplace(rank, exit.place.file);
      if (exit.host != 0) process.host = speakers.HostName(exit.host);
      if (exit.pid != 0) process.pid = exit.pid;
      if (exit.status > 0) process.exit_status = exit.status;
      process.liveness = exit.status > 0 ? Liveness::kExited : Liveness::kDead;
    }
  }
}

void AddUnfinishedInit(const LoggedAttempt& attempt, const LogRoster& roster,
                       std::vector<Mention>& mentions) {
  const auto unfinished = attempt.communicators.FirstUnfinished();
  if (!unfinished || roster.output == Output::kPartial) return;
  Mention mention = MentionOf(Code::kInitIncomplete,
                              absl::StrCat(unfinished->speakers.size(), " of ", unfinished->size,
                                           " ranks logged Init START, and none Init COMPLETE"),
                              unfinished->place);
  std::set<int> began;
  for (const int speaker : unfinished->speakers) began.insert(attempt.speakers.RankOf(speaker));
  mention.ranks.assign(began.lower_bound(0), began.end());
  mentions.push_back(mention);
  // Others are known to be absent only from a communicator of the whole job, and in its whole log.
  if (unfinished->size != roster.world_size || began.contains(-1) ||
      static_cast<int>(roster.file_of_rank.size()) != roster.world_size) {
    return;
  }
  Mention absence = MentionOf(Code::kRankMissing, mention.text, unfinished->place);
  for (int rank = 0; rank < roster.world_size; ++rank) {
    if (!began.contains(rank)) absence.ranks.push_back(rank);
  }
  absence.role = Role::kInit;
  if (!absence.ranks.empty()) mentions.push_back(std::move(absence));
}

std::vector<Mention> AttributedMentions(LoggedAttempt& attempt, const LogRoster& roster) {
  const SpeakerTable& speakers = attempt.speakers;
  const bool subgroups = attempt.groups.ShowSubgroups(speakers);
  std::vector<Mention> mentions = attempt.mentions.Take();
  for (Mention& mention : mentions) {
    const int rank = speakers.RankOf(mention.speaker);
    mention.host = speakers.HostName(speakers[mention.speaker].host);
    mention.pid = speakers[mention.speaker].pid;
    if (mention.absent.empty()) {
      if (rank >= 0) mention.ranks = {rank};
    } else if (mention.self >= 0 && rank >= 0 ? mention.self == rank : !subgroups) {
      mention.ranks = mention.absent;
    }
  }
  // If one report of absence counts within a subgroup, the others may too.
  const auto is_absence = [](const Mention& mention) { return !mention.absent.empty(); };
  if (std::any_of(mentions.begin(), mentions.end(),
                  [&](const Mention& m) { return is_absence(m) && m.ranks.empty(); })) {
    std::erase_if(mentions, is_absence);
  }
  AddUnfinishedInit(attempt, roster, mentions);
  const bool was_killed = std::ranges::any_of(
      mentions, [](const Mention& mention) { return mention.entry->code == Code::kJobKilled; });
  if (const auto signal = attempt.exits.UnexplainedSignal(); signal && !was_killed)
    mentions.push_back(MentionOf(Code::kLauncherReport, "The launcher stopped its ranks", *signal));
  if (auto absence = attempt.stalls.Absence(roster.world_size))
    mentions.push_back(*std::move(absence));
  return mentions;
}

void AddProgress(const LoggedAttempt& attempt, std::vector<Mention>& mentions) {
  int64_t launched = 0;
  for (const auto& [first, local] : attempt.local_ranks) launched += local.count;
  if (attempt.clean_exits > 0 && attempt.clean_exits >= launched) {
    mentions.push_back(
        MentionOf(Code::kJobFinished, "Every process exits successfully", attempt.last_clean_exit));
  }
  if (const std::optional<LogPlace> end = attempt.communicators.AllDestroyedAt()) {
    mentions.push_back(MentionOf(Code::kJobFinished, "Destroy COMPLETE", *end));
    mentions.back().is_guessed = true;
  }
  for (const auto& [file, extent] : attempt.files) {
    if (extent.end.progress >
        (extent.first_connected ? extent.first_connected->progress : extent.steps_before)) {
      mentions.push_back(MentionOf(Code::kJobProgress, "The program reported steps", extent.end));
      return;
    }
  }
}

}  // namespace

void CarryOverMentions(const LoggedAttempt& from, const LogPlace& after, LoggedAttempt& to) {
  for (Mention mention : from.mentions.all()) {
    if (mention.last.file != after.file || mention.last.line <= after.line) continue;
    Speaker speaker = from.speakers[mention.speaker];
    speaker.host = to.speakers.HostNumber(from.speakers.HostName(speaker.host));
    mention.speaker = to.speakers.Number(speaker);
    if (mention.first.file != after.file || mention.first.line <= after.line)
      mention.first = mention.last;
    to.mentions.Adopt(std::move(mention));
  }
}

Evidence EvidenceOf(LoggedAttempt& attempt, bool lacks_input) {
  const std::vector<Mention> from_ras = attempt.ras.Mentions(attempt.speakers);
  LogRoster roster{.world_size = ResolveLoggedRanks(attempt)};
  roster.gaps.assign(attempt.limits.gaps().begin(), attempt.limits.gaps().end());
  if (lacks_input || attempt.deduplicated || !roster.gaps.empty()) {
    roster.output = Output::kPartial;
  } else if (std::ranges::any_of(attempt.files,
                                 [](auto& f) { return f.second.cut_amid_timeouts; })) {
    roster.output = Output::kMayBeCut;
  }
  const std::vector<LoggedExit> exits = attempt.exits.Resolved(attempt.speakers);
  AddLoggedRanks(attempt, exits, roster);
  attempt.groups.Fill(attempt.speakers, roster);
  std::vector<Mention> mentions = AttributedMentions(attempt, roster);
  mentions.insert(mentions.end(), from_ras.begin(), from_ras.end());
  AddProgress(attempt, mentions);
  Evidence evidence{.events = EventsOf(attempt, mentions, exits)};

  if (roster.world_size == 0 && !attempt.watchdog_speakers.empty()) {
    roster.gaps.emplace_back(
        "The log does not state the size of the job, so it may lack whole nodes.");
  }
  if (attempt.deduplicated) {
    roster.gaps.emplace_back(
        "Ray folded similar lines of several ranks into one, so ranks that look silent may have "
        "reported. Set RAY_DEDUP_LOGS=0.");
  } else {
    attempt.communicators.Fill(attempt.speakers, roster);
  }

  const std::string& first_name = attempt.files.begin()->second.name;
  for (auto& [rank, process] : roster.processes) {
    const auto file = roster.file_of_rank.find(rank);
    SetSource(process, Source::kLog);
    if (file != roster.file_of_rank.end()) process.output = roster.output;
    process.path =
        file == roster.file_of_rank.end() ? first_name : attempt.files.at(file->second).name;
    process.launch.torch = {std::max(rank, -1), rank < roster.world_size ? roster.world_size : 0};
    if (!process.ended()) process.liveness = Liveness::kUnseen;
    process.memberships_incomplete = true;
    evidence.processes.push_back(std::move(process));
  }
  evidence.gaps = std::move(roster.gaps);
  return evidence;
}

}  // namespace ncclspy
