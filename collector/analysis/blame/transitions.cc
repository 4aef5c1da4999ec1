#include "collector/analysis/blame/transitions.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "collector/analysis/blame/habits.h"
#include "collector/model/hash.h"
#include "collector/model/queries.h"

namespace ncclspy {
namespace {

constexpr size_t kMostWitnesses = 128;
constexpr size_t kMostCallsInAll = 1 << 18;
constexpr int kLeastPrecedents = 2;
constexpr size_t kRunAhead = 16;
// How many calls before a transition make up the place where it was taken. Loops need more than
// one.
constexpr size_t kContextLengths[] = {1, 2, 3, 5, 8, 16};

// What tells calls apart: the site; also the count; or also the process, communicator and peer.
enum class Detail { kSite, kCount, kOwn };

// Which calls are compared, and in how much detail.
struct View {
  Detail detail = Detail::kSite;
  std::set<int> memberships;  // Empty for all.
};

struct Path {
  RecentCalls records;
  std::vector<uint64_t> calls;  // Their hashes.
};

Path PathOf(const Job& job, int p, const View& view, size_t most) {
  const Process& process = job.processes[p];
  Path path{.records = RecentCallsOf(process, most, [&](int membership) {
              return view.memberships.empty() || view.memberships.contains(membership);
            })};
  for (const Call* call : path.records) {
    uint64_t hash = Mix(SiteOf(process, call), static_cast<uint64_t>(call->op));
    if (view.detail == Detail::kCount && IsCollective(call->op)) hash = Mix(hash, call->count);
    if (view.detail == Detail::kOwn) hash = Mix(Mix(Mix(hash, p), call->membership), call->peer);
    path.calls.push_back(hash);
  }
  return path;
}

// How often each run of calls has been followed by each call.
class Transitions {
 public:
  Transitions(const Job& job, const std::set<int>& witnesses, const View& view)
      : job_(job), detail_(view.detail) {
    for (const int p : witnesses) {
      const Path& path = paths_[p] = PathOf(job, p, view, kMostCallsInAll / witnesses.size());
      for (size_t i = 0; i < path.calls.size(); ++i) {
        ++made_[path.calls[i]];
        ForEachContext(path, i, [&](uint64_t context) {
          ++followed_[context];
          ++transitions_[Mix(context, path.calls[i])];
        });
      }
    }
  }

  // Looks from `reach` before the suspect's call to a little after it, for a transition that was
  // taken only this once. Returns how often the job went another way from there, or 0.
  int Surprise(const Suspect& suspect, size_t reach) const {
    const Path& path = paths_.at(suspect.process);
    const size_t stop = std::ranges::find(path.records, suspect.call) - path.records.begin();
    const size_t first = stop - std::min({stop, reach - 1, kRunAhead});
    absl::flat_hash_map<uint64_t, int> own;  // Of calls and of contexts.
    for (size_t i = 0; i < path.calls.size(); ++i) {
      ++own[path.calls[i]];
      ForEachContext(path, i, [&](uint64_t context) { ++own[context]; });
    }
    int surprise = 0;
    for (size_t i = first; i < path.calls.size() && i < stop + reach && stop < path.calls.size();
         ++i) {
      const bool is_telling = made_.at(path.calls[i]) <= kLeastPrecedents &&
                              IsTelling(suspect, *path.records[i], i <= stop + kNearby);
      ForEachContext(path, i, [&](uint64_t context) {
        // An occasional call, such as an evaluation, interrupts the loop by design.
        const bool is_regular = made_.at(path.calls[i]) > kLeastPrecedents &&
                                3 * (own.at(path.calls[i]) - 1) >= 2 * (own.at(context) - 1);
        if ((is_telling || is_regular) && transitions_.at(Mix(context, path.calls[i])) == 1)
          surprise = std::max(surprise, followed_.at(context) - 1);
      });
    }
    return surprise;
  }

 private:
  // Whether a rare call is evidence. Rank 0's first barrier in an error handler, just before the
  // hang, is. Its one checkpoint barrier 50 calls earlier is not.
  bool IsTelling(const Suspect& suspect, const Call& call, bool is_near) const {
    const uint64_t ever = CallsFromLineOf(job_.processes[suspect.process], call);
    const bool names_new_peer =
        detail_ == Detail::kOwn && IsSendOrRecv(call.op) && ever > kLeastPrecedents;
    return names_new_peer || (detail_ != Detail::kCount && is_near && ever <= 1);
  }

  template <typename Visit>
  static void ForEachContext(const Path& path, size_t i, Visit visit) {
    uint64_t context = 0;
    size_t length = 0;
    for (const size_t wanted : kContextLengths) {
      if (i + wanted >= path.calls.size()) return;
      while (length < wanted) context = Mix(context, path.calls[i + ++length]);
      visit(context);
    }
  }

  const Job& job_;
  Detail detail_;
  std::map<int, Path> paths_;
  absl::flat_hash_map<uint64_t, int> made_;
  absl::flat_hash_map<uint64_t, int> followed_;
  absl::flat_hash_map<uint64_t, int> transitions_;
};

}  // namespace

std::vector<int> TookNewTransition(const Job& job, const std::vector<Suspect>& suspects,
                                   size_t reach) {
  if (suspects.size() < 2) return {};
  std::set<int> accused;
  for (const Suspect& suspect : suspects) accused.insert(suspect.process);
  std::set<int> witnesses = accused;
  const size_t stride = job.processes.size() / kMostWitnesses + 1;
  for (size_t p = 0; p < job.processes.size(); p += stride) witnesses.insert(static_cast<int>(p));
  std::set<int> involved;
  for (const Suspect& suspect : suspects) involved.insert(suspect.call->membership);
  std::vector<Transitions> views;
  for (const std::set<int>& memberships : {std::set<int>(), involved}) {
    views.emplace_back(job, witnesses, View{Detail::kSite, memberships});
    views.emplace_back(job, witnesses, View{Detail::kCount, memberships});
  }
  // With only the suspect's own calls to learn from, many transitions look new. So these views come
  // last.
  if (reach > kNearby) {
    views.emplace_back(job, accused, View{Detail::kOwn});
    views.emplace_back(job, accused, View{Detail::kOwn, involved});
  }

  for (size_t within = 1; within <= reach; within *= 2) {
    for (const Transitions& transitions : views) {
      std::multimap<int, int, std::greater<>> ranks_by_surprise;
      for (const Suspect& suspect : suspects)
        ranks_by_surprise.emplace(transitions.Surprise(suspect, within), suspect.rank);
      const auto& [most, rank] = *ranks_by_surprise.begin();
      if (most >= kLeastPrecedents && most > 3 * std::next(ranks_by_surprise.begin())->first)
        return {rank};
    }
  }
  return {};
}

}  // namespace ncclspy
