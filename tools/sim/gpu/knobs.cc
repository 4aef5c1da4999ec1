#include "tools/sim/gpu/knobs.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <list>

namespace ncclspy::sim {
namespace {

// A mistyped knob must not turn a test of a fault into a healthy run.
[[noreturn]] void RejectKnob(const char* name, const char* expected) {
  std::fprintf(stderr, "ncclspy simulator: %s=%s is not valid; expected %s\n", name,
               std::getenv(name), expected);
  _exit(2);
}

int ParseNumber(std::string_view text, const char* name, const char* expected) {
  int value = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 0) {
    RejectKnob(name, expected);
  }
  return value;
}

int NumberKnob(const char* name, int fallback) {
  const std::string_view text = Variable(name);
  return text.empty() ? fallback : ParseNumber(text, name, "a whole number");
}

CollectiveFault FaultKnob(const char* name) {
  constexpr char kExpected[] = "INDEX:RANK[,RANK...], such as 5:0,2";
  if (Variable(name).empty()) return {};
  const auto parts = Split(Variable(name), ':');
  if (parts.size() != 2) RejectKnob(name, kExpected);
  CollectiveFault fault{.index = static_cast<uint64_t>(ParseNumber(parts[0], name, kExpected))};
  if (fault.index == 0) RejectKnob(name, "an index that counts from 1");
  for (const auto rank : Split(parts[1], ',')) {
    fault.ranks.push_back(ParseNumber(rank, name, kExpected));
  }
  return fault;
}

OperationIndex ParseIndex(std::string_view text, const char* name, const char* expected) {
  const bool of_transfers = text.starts_with('t');
  const int number = ParseNumber(text.substr(of_transfers ? 1 : 0), name, expected);
  if (number == 0) RejectKnob(name, "an index that counts from 1");
  return {of_transfers, static_cast<uint64_t>(number)};
}

KernelFault KernelFaultKnob(const char* name, bool has_step) {
  const char* expected = has_step ? "[t]INDEX:STEP:RANK[,RANK...], such as 5:3:2"
                                  : "[t]INDEX:RANK[,RANK...], such as 5:2";
  if (Variable(name).empty()) return {};
  const auto parts = Split(Variable(name), ':');
  if (parts.size() != (has_step ? 3 : 2)) RejectKnob(name, expected);
  KernelFault fault{.index = ParseIndex(parts[0], name, expected),
                    .step = has_step ? ParseNumber(parts[1], name, expected) : 0};
  for (const auto rank : Split(parts.back(), ',')) {
    fault.ranks.push_back(ParseNumber(rank, name, expected));
  }
  return fault;
}

std::vector<LinkFault> LinkKnob() {
  constexpr char kName[] = "NCCLSPY_SIM_LINK";
  constexpr char kExpected[] =
      "MODE:[t]INDEX:STEP:FROM:TO[,...], such as lose:5:0:2:3, where MODE is lose, block, refuse, "
      "refuse-receive or slow=MS, and an end is RANK, hRANK or any";
  const auto number = [&](std::string_view text) { return ParseNumber(text, kName, kExpected); };
  const auto effect = [&](std::string_view mode, int step) -> LinkEffect {
    if (mode == "lose") return {LinkMode::kLose, step};
    if (mode == "block") return {LinkMode::kBlock, step};
    if (mode == "refuse") return {LinkMode::kRefuse, step};
    if (mode == "refuse-receive") return {LinkMode::kRefuseReceive, step};
    if (!mode.starts_with("slow=")) RejectKnob(kName, kExpected);
    return {LinkMode::kSlow, step, number(mode.substr(mode.find('=') + 1))};
  };
  const auto end = [&](std::string_view text) -> LinkEnd {
    if (text == "any") return {};
    const bool whole_host = text.starts_with('h');
    return {number(text.substr(whole_host ? 1 : 0)), whole_host};
  };
  std::vector<LinkFault> faults;
  if (Variable(kName).empty()) return faults;
  for (const auto item : Split(Variable(kName), ',')) {
    const auto parts = Split(item, ':');
    if (parts.size() != 5) RejectKnob(kName, kExpected);
    faults.push_back({effect(parts[0], number(parts[2])), ParseIndex(parts[1], kName, kExpected),
                      end(parts[3]), end(parts[4])});
  }
  return faults;
}

// Like NCCL, this passes over a value of its own variables that it cannot use.
int NcclSize(const char* name, int fallback) {
  const long bytes = std::strtol(std::string(Variable(name)).c_str(), nullptr, 0);
  return bytes >= 64 && bytes <= 1 << 30 ? static_cast<int>(bytes) : fallback;
}

StepKnobs ReadStepKnobs() {
  return {
      .links = LinkKnob(),
      .freeze = KernelFaultKnob("NCCLSPY_SIM_FREEZE", /*has_step=*/true),
      .no_start = KernelFaultKnob("NCCLSPY_SIM_NO_START", /*has_step=*/false),
      .network_buffer = NumberKnob("NCCLSPY_SIM_NET_BUFFER", 8),
      .pxn = NumberKnob("NCCLSPY_SIM_PXN", 0) != 0,
      .without_data = NumberKnob("NCCLSPY_SIM_STEPS_ONLY", 0) != 0,
      .buffer_bytes = NcclSize("NCCL_BUFFSIZE", 4 << 20),
      .transfer_chunk_bytes = NcclSize("NCCL_P2P_NET_CHUNKSIZE", 128 << 10),
  };
}

bool MismatchCompletes() {
  constexpr char kName[] = "NCCLSPY_SIM_MISMATCH";
  const std::string_view text = Variable(kName);
  if (!text.empty() && text != "hang" && text != "complete") RejectKnob(kName, "hang or complete");
  return text == "complete";
}

struct InjectedFailure {
  std::string function;
  int first_failing_call = 1;
  std::atomic<int64_t> calls = 0;
};

std::list<InjectedFailure>* ParseFailures() {
  constexpr char kName[] = "NCCLSPY_SIM_FAIL";
  constexpr char kExpected[] = "FUNCTION[:CALL][,FUNCTION[:CALL]...]";
  auto* failures = new std::list<InjectedFailure>;
  if (Variable(kName).empty()) return failures;
  for (const auto item : Split(Variable(kName), ',')) {
    const auto parts = Split(item, ':');
    if (parts[0].empty() || parts.size() > 2) RejectKnob(kName, kExpected);
    InjectedFailure& failure = failures->emplace_back();
    failure.function = parts[0];
    if (parts.size() == 2) failure.first_failing_call = ParseNumber(parts[1], kName, kExpected);
  }
  return failures;
}

}  // namespace

bool CollectiveFault::Hits(uint64_t collective, int rank) const {
  return collective == index && std::find(ranks.begin(), ranks.end(), rank) != ranks.end();
}

bool KernelFault::Hits(OperationIndex operation, int rank) const {
  return operation == index && std::ranges::count(ranks, rank) != 0;
}

bool StepKnobs::NeedSteps() const {
  return !links.empty() || !freeze.ranks.empty() || !no_start.ranks.empty() || without_data;
}

const Knobs& GetKnobs() {
  // Process-wide state is never destroyed, here and elsewhere: stream threads outlive main.
  static const Knobs* const knobs = [] {
    const std::string_view folder = Variable("NCCLSPY_SIM_DIR");
    return new Knobs{
        .devices = NumberKnob("NCCLSPY_SIM_DEVICES", 16),
        .nccl_version = NumberKnob("NCCLSPY_SIM_NCCL_VERSION", 23203),
        .rendezvous_folder = std::string(folder.empty() ? "/dev/shm" : folder),
        .free_calls = NumberKnob("NCCLSPY_SIM_FREE", 0) != 0,
        .mismatch_completes = MismatchCompletes(),
        .late_handle_ms = NumberKnob("NCCLSPY_SIM_LATE_HANDLE_MS", 0),
        .stall = FaultKnob("NCCLSPY_SIM_STALL"),
        .async_error = FaultKnob("NCCLSPY_SIM_ASYNC_ERROR"),
        .faulty_communicator = NumberKnob("NCCLSPY_SIM_FAULTY_COMM", 0),
        .steps = ReadStepKnobs(),
    };
  }();
  return *knobs;
}

bool ShouldFail(std::string_view function) {
  static auto* const failures = ParseFailures();
  for (InjectedFailure& failure : *failures) {
    if (function.starts_with(failure.function) && ++failure.calls >= failure.first_failing_call) {
      return true;
    }
  }
  return false;
}

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos;) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

}  // namespace ncclspy::sim
