#include "interpose/segment/pruning.h"

#include <algorithm>
#include <span>

#include "interpose/base/clock.h"
#include "interpose/base/memory.h"
#include "interpose/segment/listing.h"

namespace ncclspy::preload {
namespace {

constexpr size_t kMostFilesExamined = 4096;
// The ranks of one job need not overlap in time: one may die before another's first call.
constexpr int64_t kStartSpread = 10 * kSecond;

// A process as a member of its job.
struct Member {
  const ListedSegment* segment;
  Member* job;   // The first of the job's members.
  Member* next;  // The next of them.
  bool settled;  // On the first: the job was spared or deleted.
};

enum class Tie { kCommunicators, kLauncher };
enum class Relation { kNone, kOtherRank, kSameRank };

Relation Relate(const ListedSegment& a, const ListedSegment& b, Tie tie) {
  const auto ranks_of = [tie](const ListedSegment& one) {
    return tie == Tie::kLauncher ? std::span(&one.launcher, 1)
                                 : std::span<const RankIn>(one.communicators);
  };
  Relation relation = Relation::kNone;
  for (const RankIn& ours : ranks_of(a)) {
    if (ours.key == 0) continue;
    for (const RankIn& theirs : ranks_of(b)) {
      if (ours.key != theirs.key) continue;
      if (ours.rank == theirs.rank) return Relation::kSameRank;
      relation = Relation::kOtherRank;
    }
  }
  return relation;
}

bool HoldOneRankTwice(const Member* job, const Member* other_job, Tie tie) {
  for (const Member* a = job; a != nullptr; a = a->next) {
    for (const Member* b = other_job; b != nullptr; b = b->next) {
      if (Relate(*a->segment, *b->segment, tie) == Relation::kSameRank) return true;
    }
  }
  return false;
}

void Merge(Member* job, Member* into) {
  Member* last = job;
  for (Member* one = job; one != nullptr; one = one->next) (last = one)->job = into;
  last->next = into->next;
  into->next = job;
}

// Equal keys are not enough: all jobs of a Slurm allocation have its variables, and under
// NCCL_COMM_ID one communicator key. But a job holds each rank once. So beside a live rank 0, at
// most one ended rank 1 is of its job, and no ended rank 0 is. Members are in order of their start.
void JoinIntoJobs(std::span<Member> members, Tie tie) {
  for (size_t i = 0; i < members.size(); ++i) {
    const Member& later = members[i];
    for (size_t j = i; j-- > 0;) {
      const Member& earlier = members[j];
      if (earlier.job != later.job &&
          later.segment->started - kStartSpread <= earlier.segment->last_alive &&
          Relate(*earlier.segment, *later.segment, tie) == Relation::kOtherRank &&
          !HoldOneRankTwice(earlier.job, later.job, tie)) {
        Merge(later.job, earlier.job);
      }
    }
  }
}

void SpareLiveJobsAndLatestFailure(std::span<Member> members) {
  const Member* latest = nullptr;
  for (const Member& one : members) {
    if (one.segment->alive) {
      one.job->settled = true;
    } else if (one.segment->failed &&
               (latest == nullptr || one.segment->last_alive > latest->segment->last_alive)) {
      latest = &one;
    }
  }
  if (latest != nullptr) latest->job->settled = true;
}

// Whole jobs go, because part of a job would read as a job with unseen ranks.
void DeleteOldestJobs(std::span<Member> members, uint64_t excess, int folder) {
  for (uint64_t freed = 0; freed < excess;) {
    const Member* oldest = nullptr;
    for (const Member& one : members) {
      if (!one.job->settled &&
          (oldest == nullptr || one.segment->last_alive < oldest->segment->last_alive)) {
        oldest = &one;
      }
    }
    if (oldest == nullptr) return;
    oldest->job->settled = true;
    for (const Member* one = oldest->job; one != nullptr; one = one->next) {
      unlinkat(folder, one->segment->name, 0);
      freed += one->segment->bytes;
    }
  }
}

void PruneListed(std::span<ListedSegment> listed, Member* storage, uint64_t bound, int folder) {
  size_t count = 0;
  uint64_t ended_bytes = 0;
  for (const ListedSegment& one : listed) {
    if (one.abandoned) {
      unlinkat(folder, one.name, 0);
      continue;
    }
    storage[count++] = {&one};
    if (!one.alive) ended_bytes += one.bytes;
  }
  if (ended_bytes <= bound) return;

  const std::span members(storage, count);
  std::ranges::sort(members, {}, [](const Member& one) { return one.segment->started; });
  for (Member& one : members) one.job = &one;
  JoinIntoJobs(members, Tie::kCommunicators);
  JoinIntoJobs(members, Tie::kLauncher);
  SpareLiveJobsAndLatestFailure(members);
  DeleteOldestJobs(members, ended_bytes - bound, folder);
}

}  // namespace

void Prune(const Folder& folder, const segment::Process& self, uint64_t own_bytes) {
  auto* listed = MapArray<ListedSegment>(kMostFilesExamined + 1);
  auto* members = MapArray<Member>(kMostFilesExamined + 1);
  if (listed != nullptr && members != nullptr) {
    listed[0] = ListingOf(self);
    const size_t count = 1 + ListSegments(folder, self, listed + 1, kMostFilesExamined);
    const uint64_t bound = std::min(folder.TotalBytes() / 8, kMostEndedBytes);
    PruneListed({listed, count}, members, bound - std::min(bound, own_bytes), folder.descriptor());
  }
  UnmapArray(members, kMostFilesExamined + 1);
  UnmapArray(listed, kMostFilesExamined + 1);
}

}  // namespace ncclspy::preload
