#include "collector/sources/log/attribute/stall_reports.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/model/wording.h"
#include "collector/sources/log/lines/expression.h"
#include "collector/sources/log/lines/scanning.h"

namespace ncclspy {

bool StallReports::InList(const LogPlace& place) const {
  return in_list_ && place.file == place_.file && place.line <= place_.line + 4;
}

void StallReports::ReadListLine(std::string_view line, const LogPlace& place) {
  static const LogExpression kEntry(
      R"((?:^|[\s:])(?P<rank>\d+)!?: \[[^ ]+(?:, +[^ ]+)*(?: \.\.\.)?\]\s*$)");
  if (const int rank = RankIn(kEntry.Find(line)["rank"]); rank >= 0) {
    absent_.insert(rank);
    place_ = place;
  }
}

void StallReports::Read(const LogMessage& message) {
  static const LogExpression kHeading(R"((?:Missing|Stalled) ranks:\s*$)");
  static const LogExpression kOldEntry(R"(\[missing ranks: (?P<ranks>[\d, ]+)\])");
  if (Holds(message.text, "remainder of ranks")) *this = {};
  if (kHeading.OccursIn(message.text)) {
    *this = {};
    in_list_ = true;
    place_ = message.place;
  }
  for (const int rank : RanksIn(kOldEntry.Find(message.text)["ranks"])) {
    absent_.insert(rank);
    place_ = message.place;
  }
  ReadClique(message);
}

// Each waiting thread gives its own rank. Those are global, and all waiters are in this log, if
// the clique is of devices 0 to N-1 and they are all in this process.
void StallReports::ReadClique(const LogMessage& message) {
  static const LogExpression kWaiter(
      R"((?:acquire clique for rank |\[rank=)(?P<rank>\d+)\W[^`]*?devices=(?:\d+:)?)"
      R"(\[(?P<devices>[\d,]+)\](?P<run>[^`]*)`.*Expected (?P<threads>\d+) threads)"
      R"((?:.*only (?P<arrived>\d+) of them)?)");
  const LogExpression::Match waiter = kWaiter.Find(message.text);
  const std::vector<int> devices = RanksIn(waiter["devices"]);
  const int size = static_cast<int>(devices.size());
  if (size == 0 || devices.back() != size - 1 || RankIn(waiter["threads"]) != size) return;
  const std::string clique = std::string(waiter["devices"]).append(waiter["run"]);
  if (clique != clique_) absent_ = {devices.begin(), devices.end()};
  clique_ = clique;
  clique_size_ = size;
  arrived_ = RankIn(waiter["arrived"]);
  absent_.erase(RankIn(waiter["rank"]));
  place_ = message.place;
}

std::optional<Mention> StallReports::Absence(int world_size) const {
  const std::vector<int> ranks(absent_.begin(), absent_.end());
  if (ranks.empty()) return std::nullopt;
  // Ranks that submit different tensors all miss each other's, and a lone caller misses everybody.
  const int size = clique_.empty() ? std::max({world_size, ranks.back() + 1, 2}) : clique_size_;
  if (2 * std::ssize(ranks) > size || (arrived_ >= 0 && arrived_ + std::ssize(ranks) != size))
    return std::nullopt;
  Mention absence = MentionOf(
      Code::kRankMissing,
      clique_.empty() ? "Horovod's stall inspector waits for " + FormatRanks(ranks)
                      : absl::StrCat("All but ", FormatRanks(ranks), " wait in XLA's rendezvous"),
      place_);
  absence.ranks = ranks;
  return absence;
}

}  // namespace ncclspy
