#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "collector/model/evidence.h"
#include "collector/operate/run/guarded_calls.h"

namespace ncclspy {

// Where a log ended at some moment, with what shows whether it has been written anew since.
struct LogEnd {
  uint64_t size = 0;
  Nanos modified = 0;
  std::string last_bytes;
};

// The files that a job logs to. They are read only when there is a failure to explain.
class JobLogs {
 public:
  // Without paths: our standard error, if that is a file. What they hold already is passed over.
  explicit JobLogs(const std::vector<std::string>& paths);

  // Passes over what they hold now, which an earlier attempt wrote.
  void SkipToEnd();

  // Their events. The segments tell more about each rank than a log does.
  Evidence Read();

  // A sentence that quotes the error that came first. Empty if they hold none.
  std::string QuoteFirstError();

 private:
  GuardedCalls guard_;
  std::map<std::string, LogEnd> skipped_;  // By path.
};

}  // namespace ncclspy
