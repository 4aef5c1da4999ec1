#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "collector/sources/log/lines/expression.h"
#include "collector/sources/log/lines/scanning.h"
#include "collector/sources/log/parsers/ras_output.h"

namespace ncclspy {
namespace {

class RasTextReader {
 public:
  void Read(std::string_view line) {
    TakeSpaces(line);
    if (!ReadTable(line) && !ReadHeading(line)) ReadRanks(line);
  }

  // A sample that was cut short may show trouble, but not that there is none.
  std::optional<RasSample> Finish() {
    if (sample_.remarks.empty() && !errors_in_table_.empty())
      sample_.remarks.push_back({.what = "with the errors " + errors_in_table_});
    if (!is_sample_ || (sample_.remarks.empty() && !is_whole_)) return std::nullopt;
    return std::move(sample_);
  }

 private:
  bool ReadTable(std::string_view line) {
    static const LogExpression kTotals(R"(^(?:\d+\s+){2,4}(?P<gpus>\d+)\s*$)");
    static const LogExpression kGroup(
        R"(^(?P<group>\d+)\s+\d+\s+\d+\s+[\d-]+\s+(?P<size>\d+)\s+\d+\s+(?P<status>[A-Z]+))"
        R"(\s+(?P<errors>[A-Z,]+))");
    is_sample_ |= line.starts_with("Communicators...");
    is_whole_ |= line.starts_with("Warnings");
    if (const auto totals = kTotals.Find(line); totals && !is_sample_)
      sample_.gpus = std::max(RankIn(totals["gpus"]), 0);
    const LogExpression::Match group = kGroup.Find(line);
    if (!group) return false;
    const int size = size_of_group_[RankIn(group["group"])] = RankIn(group["size"]);
    sample_.gpus = std::max(sample_.gpus, size);
    if (group["errors"] != "OK") errors_in_table_ = Quotable(group["errors"]);
    if (group["status"] == "INIT" || group["status"] == "ABORT") {
      sample_.remarks.push_back({.what = "in the status " + std::string(group["status"])});
    }
    return true;
  }

  bool ReadHeading(std::string_view line) {
    static const LogExpression kHeading(
        R"(^(?:#(?P<group>\d+)-\d+ \((?P<hash>\w+)\) )?(?P<kind>INCOMPLETE|DEAD|ERROR|MISMATCH)\s*$)");
    static const LogExpression kCounts(R"(different (?P<op>\w+) operation counts)");
    if (const auto counts = kCounts.Find(line)) {
      operation_ = counts["op"];
      usual_count_.reset();
      return true;
    }
    const LogExpression::Match heading = kHeading.Find(line);
    if (!heading) return false;
    section_ = {.communicator = std::string(heading["hash"]),
                .communicator_size = size_of_group_[RankIn(heading["group"])]};
    in_remark_ = false;
    if (heading["kind"] == "DEAD") Begin(RasRemark::kDead, "considered dead");
    if (heading["kind"] == "INCOMPLETE") Begin(RasRemark::kUnresponsive, "not answering");
    return true;
  }

  // Sets of ranks come largest first, and a small one's members follow it.
  void ReadRanks(std::string_view line) {
    static const LogExpression kSet(
        R"(^(?:(?P<many>\d+) ranks|Rank \d+) (?:ha(?:s|ve) (?:launched up to operation (?P<count>\d+))"
        R"(|(?P<none>not launched)|status (?P<status>\w+))|reported (?P<error>[\w ]*\w)))");
    static const LogExpression kMember(
        R"(^(?:Rank (?P<rank>\d+)\b|Process )(?:.*process )?(?:(?P<pid>\d+) on node (?P<node>\S+))?)");
    static const LogExpression kOldList(R"(^The missing ranks?: (?P<ranks>[\d, ]+))");
    if (const auto set = kSet.Find(line)) {
      in_remark_ = false;
      if (!set["error"].empty()) {
        Begin(RasRemark::kError, "reporting " + std::string(set["error"]));
      } else if (!set["status"].empty()) {
        if (set["status"] != "RUNNING")
          Begin(RasRemark::kOther, "in the status " + std::string(set["status"]));
      } else if (const uint64_t count = NumberIn<uint64_t>(set["count"]).value_or(0);
                 usual_count_) {
        Begin(count < *usual_count_ ? RasRemark::kBehind : RasRemark::kOther,
              DescribeRasCounts(operation_, count, *usual_count_));
      } else {
        usual_count_ = count;
      }
    }
    if (!in_remark_) return;
    std::vector<RasRank>& ranks = sample_.remarks.back().ranks;
    if (const auto member = kMember.Find(line)) {
      ranks.push_back({RankIn(member["rank"]), Quotable(member["node"]),
                       NumberIn<int>(member["pid"]).value_or(0)});
    }
    for (const int rank : RanksIn(kOldList.Find(line)["ranks"])) ranks.push_back({rank});
  }

  void Begin(RasRemark::Kind kind, std::string what) {
    RasRemark& remark = sample_.remarks.emplace_back(section_);
    remark.kind = kind;
    remark.what = std::move(what);
    in_remark_ = true;
  }

  RasSample sample_;
  bool is_sample_ = false;
  bool is_whole_ = false;
  std::string errors_in_table_;
  std::map<int, int> size_of_group_;
  RasRemark section_;  // What the remarks under the current heading share.
  bool in_remark_ = false;
  std::string operation_;
  std::optional<uint64_t> usual_count_;
};

}  // namespace

std::string DescribeRasCounts(std::string_view operation, uint64_t count, uint64_t usual) {
  return absl::StrCat("at ", Quotable(operation), " #", count, " while others are at #", usual);
}

std::optional<RasSample> ParseRasText(std::string_view text) {
  RasTextReader reader;
  while (!text.empty()) {
    reader.Read(TakeWhile(text, [](char c) { return c != '\n'; }));
    TakeText(text, "\n");
  }
  return reader.Finish();
}

}  // namespace ncclspy
