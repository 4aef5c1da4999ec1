#include "collector/operate/run/board.h"

#include <algorithm>
#include <iterator>
#include <sstream>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace ncclspy {
namespace {

constexpr char kPostingTag[] = "ncclspy-board-2";
// A round that shows no progress for this long has lost its leader.
constexpr Nanos kLongestPhase = 45 * kSecond;
// Every watcher polls at least twice in this time.
constexpr Nanos kTimeToReadPosting = kSecond;

template <typename Number>
std::vector<Number> NumbersIn(const std::string& line) {
  std::istringstream fields(line);
  return {std::istream_iterator<Number>(fields), {}};
}

}  // namespace

bool Posting::Concerns(const std::set<uint64_t>& processes) const {
  return std::ranges::any_of(members, [&](uint64_t key) { return processes.contains(key); });
}

std::string FormatPosting(const Posting& posting) {
  const Standing& standing = posting.standing;
  return absl::StrCat(kPostingTag, " ", posting.round, " ", static_cast<int>(posting.phase), " ",
                      static_cast<int>(standing.announced), " ", static_cast<int>(standing.kill),
                      " ", standing.waited, " ", standing.site, " ",
                      static_cast<int>(standing.kind), "\n", absl::StrJoin(standing.culprits, " "),
                      "\n", absl::StrJoin(posting.members, " "), "\n", absl::CEscape(standing.host),
                      "\n", absl::CEscape(standing.brief), "\n");
}

std::optional<Posting> ParsePosting(const std::string& text) {
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  if (lines.size() != 6) return std::nullopt;
  std::istringstream fields(lines[0]);
  Posting posting;
  Standing& standing = posting.standing;
  std::string tag;
  unsigned phase = 0;
  unsigned kind = 0;
  fields >> tag >> posting.round >> phase >> standing.announced >> standing.kill >>
      standing.waited >> standing.site >> kind;
  if (!fields || tag != kPostingTag || phase > static_cast<unsigned>(Phase::kSaveInDepth) ||
      kind > static_cast<unsigned>(Kind::kUnknown) || standing.waited < 0 ||
      !absl::CUnescape(lines[3], &standing.host) || !absl::CUnescape(lines[4], &standing.brief)) {
    return std::nullopt;
  }
  posting.phase = static_cast<Phase>(phase);
  standing.kind = static_cast<Kind>(kind);
  standing.culprits = NumbersIn<int>(lines[1]);
  posting.members = NumbersIn<uint64_t>(lines[2]);
  return posting;
}

Board::Board(SaveFolder& folder, std::string job_key)
    : folder_(folder), name_("." + std::move(job_key) + ".board") {
  folder_.NoteOld(name_);
}

std::string Board::ClaimName(uint64_t round) const { return absl::StrCat(name_, ".", round); }

std::optional<Posting> Board::Poll() {
  const auto text = folder_.Read(name_);
  auto posting = text.ok() && *text != stale_ ? ParsePosting(*text) : std::nullopt;
  if (!posting || *posting == latest_ || posting->round < latest_.round) return std::nullopt;
  if (!folder_.IsNew(name_)) {  // An earlier run's: only its count of rounds carries on.
    stale_ = *text;
    latest_ = {.round = posting->round};
    return std::nullopt;
  }
  refused_since_.reset();
  latest_ = *posting;
  return posting;
}

bool Board::ShowsKill(const std::set<uint64_t>& processes) {
  const auto posted = ParsePosting(folder_.Read(name_).value_or(""));
  return posted && posted->standing.kill && posted->Concerns(processes) && folder_.IsNew(name_);
}

void Board::HoldBack(Nanos now) { held_back_until_ = now + kTimeToReadPosting; }

bool Board::Claim(Nanos now) {
  if (now < held_back_until_) return false;
  if (refused_since_ && now - *refused_since_ > kLongestPhase) {
    latest_ = {.round = latest_.round + 1};
    refused_since_.reset();
  }
  const uint64_t round = latest_.round + 1;
  if (latest_.phase == Phase::kClosed &&
      !absl::IsAlreadyExists(folder_.CreateFirst(ClaimName(round)))) {
    // Old claims are removed, so this one may be for a round that is already over.
    const auto posted = ParsePosting(folder_.Read(name_).value_or(""));
    if (!posted || posted->round < round) {
      own_round_ = round;
      refused_since_.reset();
      return true;
    }
    folder_.Remove(ClaimName(round));
  }
  refused_since_ = refused_since_.value_or(now);
  return false;
}

void Board::Post(Phase phase, const Standing& standing, const std::vector<uint64_t>& members) {
  latest_ = {own_round_, phase, standing, members};
  const bool posted = folder_.Write(name_, FormatPosting(latest_)).ok();
  if (posted && phase == Phase::kClosed) folder_.Remove(ClaimName(own_round_));
}

void Board::Remove() { folder_.Remove(name_); }

}  // namespace ncclspy
