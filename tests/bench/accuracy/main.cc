// Measures how often the analysis names the rank into which a fault was injected.
#include <algorithm>
#include <cstdio>
#include <map>
#include <string>

#include "absl/strings/numbers.h"
#include "collector/analysis/blame/tie_breakers.h"
#include "tests/bench/accuracy/explain.h"
#include "tests/bench/accuracy/judge.h"
#include "tests/bench/accuracy/tally.h"

namespace ncclspy::accuracy {
namespace {

constexpr char kUsage[] = R"(usage: scripts/bench accuracy [OPTION...]
  --jobs N       faulty jobs, and as many healthy ones (2000)
  --seed N       the first job's seed; odd seeds are faulty and even ones healthy (1)
  --max-ranks N  leave out larger jobs, to find a small example of a miss (64)
  --ring N       recent calls kept per communicator; a default segment keeps 2048 (32 to 256)
  --innocent N   the target for innocent ranks named as likely, per 1,000 faulty jobs (3)
  --tie-breakers what each tie-breaker wins and loses, against the analysis without it
  --explain      describe the first job instead: injection, verdict, each rank's last steps
  --steps N      how many steps of each rank --explain shows (4)
The status is 1 when a target is missed.
)";

struct Options {
  uint32_t jobs = 2000, seed = 1, max_ranks = 64, steps = 4, ring = 0, innocent = 3;
  bool explain = false, tie_breakers = false;
};

bool Parse(int argc, char** argv, Options& options) {
  for (int i = 1; i < argc; ++i) {
    const std::string flag = argv[i];
    uint32_t* number = flag == "--jobs"        ? &options.jobs
                       : flag == "--seed"      ? &options.seed
                       : flag == "--max-ranks" ? &options.max_ranks
                       : flag == "--ring"      ? &options.ring
                       : flag == "--innocent"  ? &options.innocent
                       : flag == "--steps"     ? &options.steps
                                               : nullptr;
    if (flag == "--explain" || flag == "--tie-breakers") {
      (flag == "--explain" ? options.explain : options.tie_breakers) = true;
      continue;
    }
    ++i;
    if (number == nullptr || i == argc || !absl::SimpleAtoi(argv[i], number)) return false;
  }
  return options.jobs > 0 && options.max_ranks >= 2;
}

Trial TrialOf(uint64_t seed, const Options& options) {
  Trial trial = MakeTrial(seed);
  if (options.ring != 0)
    trial.program.ring_size = static_cast<int>(std::min(options.ring, 1U << 20));
  return trial;
}

int MeasureTieBreakers(const Options& options) {
  struct Worth {
    int decided = 0, exact = 0, innocent = 0;
  };
  std::map<std::string_view, Worth> worths;
  for (uint64_t i = 0; i < options.jobs; ++i) {
    const Trial trial = TrialOf((options.seed | 1) + 2 * i, options);
    const Score with = JudgeWithout(trial, "");
    if (with.tie_breaker.empty()) continue;
    const Score without = JudgeWithout(trial, with.tie_breaker);
    Worth& worth = worths[with.tie_breaker];
    ++worth.decided;
    worth.exact += with.exact - without.exact;
    worth.innocent += with.innocent_as_likely - without.innocent_as_likely;
  }
  std::puts(
      "| Tie-breaker | Verdicts that it decided | More exact ones | More innocent ranks "
      "|\n|---|--:|--:|--:|");
  for (const std::string_view name : TieBreakerNames()) {
    const Worth& worth = worths[name];
    std::printf("| `%s` | %d | %d | %d |\n", std::string(name).c_str(), worth.decided, worth.exact,
                worth.innocent);
  }
  return 0;
}

int Measure(const Options& options) {
  Tally tally;
  for (uint64_t i = 0; i < uint64_t{2} * options.jobs; ++i) {
    const Trial trial = TrialOf(options.seed + i, options);
    if (trial.program.scripts.size() <= options.max_ranks) tally.Add(trial, Judge(trial));
  }
  const std::string missed = tally.Shortfalls(static_cast<int>(options.innocent));
  std::printf("%s\n%s", tally.Report(8).c_str(),
              missed.empty() ? "Nothing missed.\n" : missed.c_str());
  return missed.empty() ? 0 : 1;
}

}  // namespace
}  // namespace ncclspy::accuracy

int main(int argc, char** argv) {
  using namespace ncclspy::accuracy;
  Options options;
  if (!Parse(argc, argv, options)) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  if (options.tie_breakers) return MeasureTieBreakers(options);
  if (!options.explain) return Measure(options);
  std::fputs(ExplainTrial(TrialOf(options.seed, options), options.steps).c_str(), stdout);
  return 0;
}
