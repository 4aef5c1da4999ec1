#pragma once

#include <cstdint>
#include <optional>

#include "collector/analysis/match/pairings.h"
#include "collector/model/queries.h"

// Whether a rank kept to what it had been doing. This decides between equal sides.
namespace ncclspy {

// On the call's communicator, in the whole run.
uint64_t CallsFromLineOf(const Process& process, const Call& call);

// How often the member called from the site of its call at `index` before that; empty when the
// site, or that count, is not known.
std::optional<uint64_t> EarlierCallsFromSite(const Job& job, const Participant& participant,
                                             uint64_t index);

// For a call that comes round every so many calls from `usual_site`, such as an evaluation: by how
// many of those the one at `index` came too soon. Empty for any other call.
std::optional<int64_t> Earliness(const Job& job, const Participant& participant, uint64_t index,
                                 uint64_t usual_site);

// Whether the call at `index` has arguments that its line has always had; empty when they keep
// changing, or the line is new. Without stacks, all calls of one operation count as one line.
std::optional<bool> HasUsualArguments(const Job& job, const Participant& participant,
                                      uint64_t index);

// Whether the call at `index` continued the sequence's pattern; empty when there was none yet.
std::optional<bool> KeptPattern(const Job& job, const Participant& participant, uint64_t index);

// Whether it came from the same line as the call before it, where the pattern called for another.
bool RepeatedOutOfTurn(const Job& job, const Participant& participant, uint64_t index);

// Whether the `length` calls from `index` repeat, once, those just before them, outside a backward
// pass. One more of a run of equal layers does not count.
bool BeganStepAgain(const Job& job, const Participant& participant, uint64_t index, int length);

}  // namespace ncclspy
