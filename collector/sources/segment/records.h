#pragma once

#include <string>

#include "collector/model/membership.h"
#include "interpose/segment_format.h"

// A segment's single records in the model's terms, without what links them to others.
namespace ncclspy {

inline constexpr std::string_view kDefaultGlooName = "gloo world";

Op ModelOp(segment::Op op);
Call ModelCall(const segment::Call& recorded);
Membership ModelMembership(const segment::Communicator& recorded);

// Numbers that do not fit count as not known: two streams or threads must never look like one.
inline uint8_t SmallNumber(uint16_t number) { return number <= 0xff ? number : 0; }

}  // namespace ncclspy
