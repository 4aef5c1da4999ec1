// Turns a trace on standard input into a snapshot on standard output. Its lines are
//   ranks COUNT
//   group NAME RANK...
//   call RANK LINE OP GROUP PEER START END
//   step RANK TIME
#include <iostream>
#include <iterator>
#include <sstream>

#include "collector/sources/snapshot/snapshot.h"
#include "tests/slowdown/timed_job.h"

int main() {
  using namespace ncclspy;
  std::string word;
  int ranks = 0;
  std::cin >> word >> ranks;
  testing::TimedJob job(ranks);
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    int rank = 0;
    if (!(words >> word)) continue;
    if (word == "group") {
      words >> word;
      job.Group(word, {std::istream_iterator<int>(words), {}});
    } else if (word == "step") {
      double time = 0;
      words >> rank >> time;
      job.StepOptimizer(rank, time);
    } else {
      testing::TimedJob::Launch launch;
      words >> rank >> launch.line >> word >> launch.group >> launch.peer >> launch.started >>
          launch.ended;
      while (launch.op < kLastOp && word != Name(launch.op))
        launch.op = static_cast<Op>(static_cast<int>(launch.op) + 1);
      launch.issued = launch.started;
      job.Add(rank, launch);
    }
  }
  std::cout << EncodeSnapshot(job.Record(/*with_gpu_times=*/true));
}
