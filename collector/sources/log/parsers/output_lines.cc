#include "collector/sources/log/parsers/output_lines.h"

#include "collector/sources/log/lines/expression.h"

namespace ncclspy {

// A server that hangs still reports a throughput of 0, and answers health checks.
bool ReportsAStep(std::string_view text) {
  static const LogExpression kStep(
      R"((?:(?:\b|_)(?:loss|step|iter|iteration|epoch|batch)|(?:\b|global_)steps)['"]?[ :=\[#]{1,8}\d|\d ?(?:it/s|s/it))"
      R"(|[1-9][\d.,]* ?tokens/s|tokens?/s[\w/]*['")]?[ :=]+[\d.]*[1-9]|POST [^"]*" 200 OK)",
      LogExpression::kAnyCase);
  // Saving, loading and settings have numbers and progress bars too.
  static const LogExpression kOtherWork(
      R"(\bsav(?:e|ed|ing)\b|checkpoint|(?:\b|up|down)load(?:ing|ed)\b|shards|captur|accumulation)"
      R"(|optimization steps)",
      LogExpression::kAnyCase);
  static const LogExpression kLoss(R"(loss['"]?[ :=]+(?:[\w.]+\()?-?\d)", LogExpression::kAnyCase);
  return kStep.OccursIn(text) && (!kOtherWork.OccursIn(text) || kLoss.OccursIn(text));
}

bool SoundsFinal(std::string_view last_line) {
  static const LogExpression kFinal(
      R"(\b(?:done|finished|complete|completed|passed|success|successfully|saved)\b)",
      LogExpression::kAnyCase);
  static const LogExpression kDoubt(R"(fail|error|\bnot\b|init|load|start|warm|compil|setup)",
                                    LogExpression::kAnyCase);
  return kFinal.OccursIn(last_line) && !kDoubt.OccursIn(last_line);
}

}  // namespace ncclspy
