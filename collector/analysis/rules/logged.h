#pragma once

#include <string>
#include <vector>

#include "collector/analysis/rules/rules.h"

// What the rules that read events share.
namespace ncclspy {

// The first event with this code that is more than noise, or null.
const Event* FirstEventOf(const Job& job, Code code);

// A verdict whose summary is the first sentence of what the code means.
Verdict VerdictOfCode(Kind kind, Code code);

// A log gives `likely` at most.
Candidate& AddLogged(const Job& job, Rule rule, Verdict verdict, Proposals& proposals);

}  // namespace ncclspy
