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

}  // namespace ncclspy
