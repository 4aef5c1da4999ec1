#include "collector/sources/log/attribute/ras_reports.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collector/model/wording.h"
#include "collector/sources/log/lines/expression.h"
#include "collector/sources/log/lines/scanning.h"

namespace ncclspy {
namespace {

constexpr size_t kMostRasBytes = 1 << 26;
constexpr size_t kMostRasRemarks = 8;

// "RAS shows rank 11 (process 20417 on node 192.0.2.12) at AllReduce #9119 while ..."
std::string DescribeRemark(const RasRemark& remark, const std::vector<int>& global_ranks) {
  std::string who = !global_ranks.empty()      ? FormatRanks(global_ranks)
                    : remark.ranks.empty()     ? "some ranks"
                    : remark.ranks.size() == 1 ? "a rank"
                                               : Counted(remark.ranks.size(), "rank");
  if (!remark.ranks.empty() && remark.ranks[0].pid != 0) {
    absl::StrAppend(&who, " (process ", remark.ranks[0].pid, " on node ", remark.ranks[0].node,
                    remark.ranks.size() > 1 ? ", and others)" : ")");
  }
  return absl::StrCat("RAS shows ", who, " ", remark.what,
                      remark.communicator.empty() ? "" : ", in communicator ", remark.communicator);
}

// Ranks in a communicator of the whole job are global, and give other mentions of a process theirs.
class RasRankTable {
 public:
  explicit RasRankTable(const RasSample& sample) : gpus_(sample.gpus) {
    for (const RasRemark& remark : sample.remarks) {
      for (const RasRank& member : remark.ranks) {
        if (IsGlobal(remark, member) && member.pid != 0)
          by_process_[{member.node, member.pid}].Offer(member.rank);
      }
    }
  }

  // -1 if it is not known.
  int GlobalRank(const RasRemark& remark, const RasRank& member) const {
    if (IsGlobal(remark, member)) return member.rank;
    const auto known = by_process_.find({member.node, member.pid});
    return known == by_process_.end() ? -1 : known->second.get();
  }

 private:
  bool IsGlobal(const RasRemark& remark, const RasRank& member) const {
    return remark.communicator_size == gpus_ && member.rank >= 0 && member.rank < gpus_;
  }

  int gpus_;
  std::map<std::pair<std::string, int>, SoleValue> by_process_;
};

using RemarkKey = std::tuple<RasRemark::Kind, std::string, std::string>;
RemarkKey KeyOfRemark(const RasRemark& r) { return {r.kind, r.communicator, r.what}; }

// Whether a remark shows that its ranks hold the job up. A running job's counts differ too, so
// those must stand still. A rank that is behind in one communicator may be waiting in another.
bool Accuses(const RasRemark& remark, const RasSample& sample, const std::set<RemarkKey>& earlier) {
  if (remark.kind == RasRemark::kDead || remark.kind == RasRemark::kUnresponsive) return true;
  return remark.kind == RasRemark::kBehind && earlier.contains(KeyOfRemark(remark)) &&
         std::ranges::all_of(sample.remarks, [&](const RasRemark& other) {
           return other.kind == RasRemark::kBehind && other.communicator == remark.communicator;
         });
}

}  // namespace

void RasReports::Read(const LogMessage& message) {
  static const LogExpression kStart(
      R"(^\s*(?:CUDA runtime version \d+, driver version|(?P<table>Communicators\.\.\.))"
      R"(|(?P<brace>\{)?\s*(?P<json>"nccl_version"\s*:)))");
  // How the lines of each form begin. Anything else is the job's own output.
  static const LogExpression kTextLine(
      R"(^\s*(?:$|[\d#=(\[]|[A-Z]+\s*$|Job summary|Nodes|per |Process|Group|Errors|Warnings|Rank)"
      R"(|Communicator|Missing|Encountered|The |Node |No communicator|Initialization|Asynchronous))");
  static const LogExpression kJsonLine(R"(^\s*(?:$|["{}\]]))");
  std::string_view line = message.text;
  const LogExpression::Match start = kStart.Find(line);
  if (start && (start["table"].empty() || !in_sample() || Holds(text_, "Communicators..."))) {
    EndSample();
    start_ = message.place;
    TakeSpaces(line);
    if (!start["json"].empty() && start["brace"].empty()) text_ = "{";
  } else if (!in_sample()) {
    return;
  } else if (!(text_[0] == '{' ? kJsonLine : kTextLine).OccursIn(line)) {
    constexpr uint64_t kMostForeignLines = 20;
    if (message.place.line > last_line_ + kMostForeignLines) EndSample();
    return;
  }
  if (!limits_.Admit(text_.size(), kMostRasBytes, "bytes in one sample of ncclras"))
    return EndSample();
  last_line_ = message.place.line;
  text_.append(line) += '\n';
  if (text_[0] == '{' && (line == "}" || (start && line.ends_with('}')))) EndSample();
}

void RasReports::EndSample() {
  if (!in_sample()) return;
  const std::string text = std::exchange(text_, {});
  std::optional<RasSample> sample = text[0] == '{' ? ParseRasJson(text) : ParseRasText(text);
  if (!sample) return;
  previous_ = std::exchange(latest_, std::move(sample));
  latest_start_ = start_;
  std::ranges::stable_sort(latest_->remarks, {}, [](const RasRemark& remark) {
    return std::pair(remark.kind, -remark.communicator_size);
  });
}

std::vector<Mention> RasReports::Mentions(SpeakerTable& speakers) const {
  if (!latest_) return {};
  std::set<RemarkKey> earlier;
  if (previous_) {
    for (const RasRemark& remark : previous_->remarks) earlier.insert(KeyOfRemark(remark));
  }
  const RasRankTable table(*latest_);
  std::vector<Mention> mentions;
  bool has_accused = false;
  for (const RasRemark& remark : latest_->remarks) {
    if (!limits_.Admit(mentions.size(), kMostRasRemarks, "remarks of ncclras")) break;
    std::vector<int> ranks;
    for (const RasRank& member : remark.ranks) {
      const int rank = table.GlobalRank(remark, member);
      if (rank < 0) continue;
      ranks.push_back(rank);
      // A stream of its own keeps the log's other lines from being taken for this rank's.
      speakers.Number({.file = latest_start_.file,
                       .stream = ~uint64_t{0},
                       .rank = rank,
                       .host = speakers.HostNumber(member.node),
                       .pid = member.pid});
    }
    ranks = Ascending(std::move(ranks));
    const bool accuses = !has_accused && Accuses(remark, *latest_, earlier) &&
                         (remark.kind == RasRemark::kDead || !ranks.empty());
    has_accused |= accuses;
    const Code code = !accuses                          ? Code::kRasReport
                      : remark.kind == RasRemark::kDead ? Code::kRankCrashed
                                                        : Code::kRankMissing;
    Mention& mention =
        mentions.emplace_back(MentionOf(code, DescribeRemark(remark, ranks), latest_start_));
    mention.shape = mentions.size();
    if (accuses) mention.ranks = std::move(ranks);
  }
  if (mentions.empty()) {
    mentions.push_back(MentionOf(Code::kRasReport, "RAS shows no difference", latest_start_));
    mentions.back().role = Role::kProgress;
    mentions.back().severity = Severity::kInfo;
  }
  return mentions;
}

}  // namespace ncclspy
