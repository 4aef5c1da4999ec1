// Binds a Command to CLI11, which is slow to compile and so appears only here.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cstdio>
#include <exception>
#include <numeric>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "collector/base/files.h"
#include "collector/operate/commands.h"
#include "collector/report/safe_text.h"

namespace ncclspy {
namespace {

constexpr char kVersionLine[] = "ncclspy " NCCLSPY_VERSION "\n";
// As seconds, this still fits a count of nanoseconds.
constexpr double kLargestFlagValue = 1e9;

size_t EditDistance(const std::string& from, const std::string& to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= to.size(); ++j) {
      const size_t best =
          std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == to[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

// " Did you mean X?", or nothing when no candidate is close.
std::string SuggestSpelling(const std::string& typed, const std::vector<std::string>& candidates) {
  const auto distance = [&](const std::string& candidate) {
    return typed.size() > 3 && candidate.starts_with(typed) ? 1 : EditDistance(typed, candidate);
  };
  const auto best = std::ranges::min_element(candidates, {}, distance);
  if (best == candidates.end() || distance(*best) > 2 || distance(*best) >= typed.size()) return "";
  return absl::StrCat(" Did you mean ", *best, "?");
}

int ExitWithError(const absl::Status& status) {
  std::vector<std::string> lines = absl::StrSplit(status.message(), '\n');
  for (std::string& line : lines) line = TerminalSafe(line);  // It may quote a file or a job.
  absl::FPrintF(stderr, "ncclspy: %s\n", absl::StrJoin(lines, "\n"));
  return kExitNoVerdict;
}

int ExitWithUsageError(const std::string& program, const std::string& message) {
  return ExitWithError(
      absl::InvalidArgumentError(absl::StrCat(message, "\nSee ", program, " --help.")));
}

int ExitAfterPrinting(const std::string& text) {
  const absl::Status status = WriteOutput("-", text);
  return status.ok() ? kExitNoFault : ExitWithError(status);
}

double ParseFlagNumber(const Flag& flag, const std::string& text) {
  double number = 0;
  const bool whole = std::holds_alternative<int*>(flag.target);
  if (!absl::SimpleAtod(text, &number) || !(number >= 0 && number <= kLargestFlagValue) ||
      (whole && number != static_cast<int>(number))) {
    throw CLI::ValidationError(absl::StrCat(flag.names, " takes a ", whole ? "whole " : "",
                                            "number from 0 to 1e9, not '", text, "'."));
  }
  return number;
}

void StoreFlagValue(const Flag& flag, const std::string& text) {
  if (!flag.choices.empty() && std::ranges::count(flag.choices, text) == 0) {
    throw CLI::ValidationError(absl::StrCat(flag.names, " takes one of ",
                                            absl::StrJoin(flag.choices, ", "), ", not '", text,
                                            "'.", SuggestSpelling(text, flag.choices)));
  }
  if (const auto* string = std::get_if<std::string*>(&flag.target)) {
    **string = text;
  } else if (const auto* list = std::get_if<std::vector<std::string>*>(&flag.target)) {
    (*list)->push_back(text);
  } else if (const auto* whole = std::get_if<int*>(&flag.target)) {
    **whole = static_cast<int>(ParseFlagNumber(flag, text));
  } else if (const auto* number = std::get_if<double*>(&flag.target)) {
    **number = ParseFlagNumber(flag, text);
  } else {
    *std::get<std::optional<double>*>(flag.target) = ParseFlagNumber(flag, text);
  }
}

void BindFlag(const Flag& flag, CLI::App& app) {
  if (const auto* is_set = std::get_if<bool*>(&flag.target)) {
    app.add_flag_callback(flag.names, [target = *is_set] { *target = true; }, flag.help);
    return;
  }
  const CLI::callback_t store = [&flag](const CLI::results_t& values) {
    for (const std::string& value : values) StoreFlagValue(flag, value);
    return true;
  };
  app.add_option(flag.names, store, flag.help)
      ->type_name(flag.value)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

std::string DescribeUnknownFlag(const Command& command, const std::string& argument) {
  std::vector<std::string> names = {"--help", "--version"};
  for (const Flag& flag : command.flags) {
    for (const absl::string_view name : absl::StrSplit(flag.names, ',')) names.emplace_back(name);
  }
  const std::string typed = argument.substr(0, argument.find('='));
  return absl::StrCat("there is no flag ", typed, ".", SuggestSpelling(typed, names));
}

// Takes what CLI11 left over. Its own positionals would split an argument such as "[a,b]".
void StoreOperands(const Command& command, const std::vector<std::string>& left_over) {
  const Operands& wanted = command.operands;
  std::vector<std::string> operands;
  bool flags_ended = false;
  for (const std::string& argument : left_over) {
    if (flags_ended || argument.size() < 2 || argument[0] != '-') {
      operands.push_back(argument);
      flags_ended |= wanted.are_a_command;
    } else if (argument == "--") {
      flags_ended = true;
    } else {
      throw CLI::ValidationError(DescribeUnknownFlag(command, argument));
    }
  }
  const size_t most = wanted.target == nullptr ? 0 : wanted.most;
  if (operands.size() > most) {
    throw CLI::ValidationError(absl::StrCat("did not expect the argument '", operands[most], "'."));
  }
  if (operands.size() < wanted.least) {
    throw CLI::ValidationError(absl::StrCat("expected ", wanted.usage, " after the flags."));
  }
  if (wanted.target != nullptr) *wanted.target = std::move(operands);
}

std::string WrapHelp(const std::string& text, size_t indent) {
  constexpr size_t kWidth = 100;
  std::string wrapped;
  size_t column = indent;
  for (const absl::string_view word : absl::StrSplit(text, ' ')) {
    if (column > indent && column + 1 + word.size() > kWidth) {
      wrapped.append("\n").append(indent, ' ');
      column = indent;
    }
    const char* space = column > indent ? " " : "";
    absl::StrAppend(&wrapped, space, word);
    column += word.size() + (*space == ' ' ? 1 : 0);
  }
  return wrapped;
}

std::string HelpRow(const std::string& name, const std::string& text, size_t width) {
  return absl::StrFormat("  %-*s  %s\n", width, name, WrapHelp(text, width + 4));
}

std::string CommandHelp(const std::string& program, const Command& command) {
  constexpr size_t kWidth = 24;
  std::string help = absl::StrCat(
      command.summary, "\n\nUsage: ", program, command.flags.empty() ? "" : " [FLAG...]",
      command.operands.usage.empty() ? "" : " ", command.operands.usage, "\n\n");
  for (const Flag& flag : command.flags) {
    const std::string names = absl::StrJoin(absl::StrSplit(flag.names, ','), ", ");
    const std::string choices =
        flag.choices.empty() ? "" : " One of " + absl::StrJoin(flag.choices, ", ") + ".";
    help += HelpRow(absl::StrCat(names, " ", flag.value), flag.help + choices, kWidth);
  }
  help += HelpRow("-h, --help", "Show this help.", kWidth);
  help += HelpRow("--version", "Show the version.", kWidth);
  if (!command.examples.empty()) absl::StrAppend(&help, "\nExamples:\n", command.examples);
  return help.ends_with('\n') ? help : help + "\n";
}

std::string OverviewHelp(const std::vector<Command>& commands) {
  std::string help =
      "Finds the rank, the call and the line of code behind a hung NCCL job.\n\n"
      "Usage: ncclspy COMMAND [ARGUMENT...]\n\n";
  for (const Command& command : commands) help += HelpRow(command.name, command.summary, 8);
  return help + R"(
Examples:
  ncclspy run -- torchrun --nproc-per-node=8 train.py   record a job and report if it hangs
  ncclspy collect --node                                diagnose the job recorded on this node
  ncclspy collect job.log                               explain a failure from its log
  ncclspy demo                                          see a hang diagnosed, without a GPU

Each command has its own --help. ncclspy --version shows the version.
)";
}

}  // namespace

int RunCommandLine(const std::string& program, const Command& command,
                   std::vector<std::string> arguments) {
  CLI::App app;
  app.allow_extras()->prefix_command(command.operands.are_a_command);
  app.add_flag_callback("--version", [] { throw CLI::CallForVersion(); });
  for (const Flag& flag : command.flags) BindFlag(flag, app);
  try {
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    app.parse(arguments);
    StoreOperands(command, app.remaining());
  } catch (const CLI::CallForHelp&) {
    return ExitAfterPrinting(CommandHelp(program, command));
  } catch (const CLI::CallForVersion&) {
    return ExitAfterPrinting(kVersionLine);
  } catch (const CLI::Error& error) {
    return ExitWithUsageError(program, error.what());
  }
  try {
    const absl::StatusOr<int> status = command.run();
    return status.ok() ? *status : ExitWithError(status.status());
  } catch (const std::bad_alloc&) {
    return ExitWithError(absl::ResourceExhaustedError("out of memory."));
  }
}

int RunSubcommand(const std::vector<Command>& commands, std::vector<std::string> arguments) {
  if (arguments.empty()) {
    absl::FPrintF(stderr, "%s", OverviewHelp(commands));
    return kExitNoVerdict;
  }
  if (arguments[0] == "help" && arguments.size() > 1) arguments = {arguments[1], "--help"};
  const std::string name = arguments[0];
  if (name == "--help" || name == "-h" || name == "help") {
    return ExitAfterPrinting(OverviewHelp(commands));
  }
  if (name == "--version") return ExitAfterPrinting(kVersionLine);

  std::vector<std::string> names = {"--help", "--version"};
  for (const Command& command : commands) {
    if (command.name == name) {
      return RunCommandLine("ncclspy " + name, command, {arguments.begin() + 1, arguments.end()});
    }
    names.push_back(command.name);
  }
  return ExitWithUsageError(
      "ncclspy", absl::StrCat("there is no command ", name, ".", SuggestSpelling(name, names)));
}

}  // namespace ncclspy
