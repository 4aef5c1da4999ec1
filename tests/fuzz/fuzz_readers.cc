// One libFuzzer target per reader, chosen by NCCLSPY_FUZZ_TARGET. Whatever a reader accepts is also
// saved, read back and diagnosed.
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "collector/analysis/diagnose.h"
#include "collector/analysis/join/jobs.h"
#include "collector/base/files.h"
#include "collector/sources/flight_recorder/merge.h"
#include "collector/sources/inputs.h"
#include "collector/sources/log/lines/text_decoder.h"
#include "collector/sources/log/log_reader.h"
#include "collector/sources/normalise.h"
#include "collector/sources/pools.h"
#include "collector/sources/segment/reader.h"
#include "collector/sources/snapshot/snapshot.h"
#include "tests/collector/sources/snapshot_blocks.h"
#include "tests/fuzz/parts.h"

namespace ncclspy::testing {
namespace {

// Copies, so that the sanitizer sees a read past the end of any of them.
using Parts = std::vector<std::string>;

Parts SplitParts(std::string_view input) {
  Parts parts;
  for (size_t end = 0; (end = input.find(kPartSeparator)) != input.npos;) {
    parts.emplace_back(input.substr(0, end));
    input.remove_prefix(end + kPartSeparator.size());
  }
  parts.emplace_back(input);
  return parts;
}

Evidence FuzzSegments(const Parts& parts) {
  Evidence evidence;
  SegmentReader reader;
  for (const std::string& part : parts) {
    // Without symbols, since that would open whichever paths the fuzzer makes up.
    absl::StatusOr<Process> process = reader.ReadCopy(part, SegmentDetail::kCalls);
    if (process.ok()) evidence.processes.push_back(*std::move(process));
  }
  return evidence;
}

Evidence FuzzSnapshot(const Parts& parts) {
  if (LooksLikeSnapshot(parts[0])) return DecodeSnapshots(parts[0], "input");
  std::vector<PlainBlock> blocks;
  for (const std::string& part : parts) {
    if (!part.empty())
      blocks.push_back({static_cast<snapshot::BlockKind>(part[0]), part.substr(1)});
  }
  // An empty first part asks for format 1.
  return DecodeSnapshots(SealSnapshot(blocks, parts[0].empty() ? 1 : snapshot::kFormatVersion),
                         "input");
}

template <bool kPickles>
Evidence FuzzDumps(const Parts& parts) {
  Pools pools;
  std::vector<flight_recorder::Dump> dumps;
  for (size_t rank = 0; rank < parts.size(); ++rank) {
    if (flight_recorder::LooksLikePickle(parts[rank]) != kPickles) continue;
    try {
      dumps.push_back(
          flight_recorder::ParseDump(parts[rank], "trace_" + std::to_string(rank), pools));
    } catch (const BadInput&) {
      continue;
    }
  }
  return flight_recorder::MergeDumps(std::move(dumps));
}

Evidence FuzzLogs(const Parts& parts) {
  LogReader reader;
  for (size_t i = 0; i < parts.size(); ++i) {
    MemoryStream bytes(parts[i]);
    TextDecoder text(bytes);
    reader.Read("rank" + std::to_string(i) + ".log", text);
  }
  return reader.Finish();
}

Evidence FuzzArchive(const Parts& parts) {
  const UniqueFd file(memfd_create("archive", 0));
  if (!WriteAll(file.get(), parts[0]).ok()) std::abort();
  // Limits that small inputs reach.
  return ReadInputs(
      {"/proc/self/fd/" + std::to_string(file.get())},
      {.archive_limits = {.members = 32, .unpacked_bytes = 1 << 20, .held_log_bytes = 4096},
       .segment_detail = SegmentDetail::kCalls});
}

using Target = Evidence (*)(const Parts&);

Target ChosenTarget() {
  const std::map<std::string, Target> targets = {
      {"segment", FuzzSegments},  {"snapshot", FuzzSnapshot}, {"pickle", FuzzDumps<true>},
      {"json", FuzzDumps<false>}, {"log", FuzzLogs},          {"archive", FuzzArchive}};
  const char* name = std::getenv("NCCLSPY_FUZZ_TARGET");
  const auto target = targets.find(name != nullptr ? name : "");
  if (target != targets.end()) return target->second;
  std::fputs("set NCCLSPY_FUZZ_TARGET to segment, snapshot, pickle, json, log or archive\n",
             stderr);
  std::exit(2);
}

void SaveAndDiagnose(Evidence evidence) {
  if (evidence.empty()) return;
  Evidence saved = DecodeSnapshots(EncodeSnapshot(evidence), "saved");
  // Saving unpacks all detail, and adds a gap where some is unsound.
  const auto lost_detail = [](const Process& p) { return p.packed && !p.packed->loss().empty(); };
  if (std::ranges::any_of(evidence.processes, lost_detail)) {
    if (saved.gaps.size() <= evidence.gaps.size()) std::abort();
    saved.gaps.resize(evidence.gaps.size());
  }
  if (saved.processes.size() != evidence.processes.size() || saved.gaps != evidence.gaps)
    std::abort();
  for (const Job& job : JoinJobs(std::move(evidence))) Diagnose(job, {});
}

}  // namespace
}  // namespace ncclspy::testing

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ncclspy::testing;
  static const Target target = ChosenTarget();
  SaveAndDiagnose(target(SplitParts({reinterpret_cast<const char*>(data), size})));
  return 0;
}
