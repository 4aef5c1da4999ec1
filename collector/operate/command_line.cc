// Every command's flags. CLI11 is slow to compile, so it appears only here.
#include "collector/operate/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "collector/base/files.h"
#include "collector/operate/clean_command.h"
#include "collector/operate/collect_command.h"
#include "collector/operate/demo.h"
#include "collector/operate/doctor/doctor_command.h"
#include "collector/operate/exit_status.h"
#include "collector/operate/explain.h"
#include "collector/operate/installation.h"
#include "collector/operate/run/run_command.h"
#include "collector/operate/spelling.h"
#include "collector/operate/watch/watch_command.h"
#include "collector/report/safe_text.h"

namespace ncclspy {
namespace {

constexpr char kVersionLine[] = "ncclspy " NCCLSPY_VERSION "\n";

// CLI::Range lets NaN through. As seconds, 1e9 still fits a count of nanoseconds.
std::string CheckNumber(const std::string& text) {
  double number = 0;
  if (absl::SimpleAtod(text, &number) && number >= 0 && number <= 1e9) return "";
  return absl::StrCat("it takes a number from 0 to 1e9, not '", text, "'.");
}

void AddSeconds(CLI::App& app, const char* name, auto& seconds, const char* help) {
  app.add_option(name, seconds, help)->type_name("SECONDS")->check(CheckNumber);
}

void AddFormat(CLI::App& app, std::string& format) {
  static const std::vector<std::string> kFormats = {"text", "json", "html", "perfetto",
                                                    "prometheus"};
  const std::string list = absl::StrJoin(kFormats, ", ");
  app.add_option("--format", format, absl::StrCat("One of ", list, ". Default text."))
      ->type_name("FORMAT")
      ->check([list](const std::string& text) -> std::string {
        if (std::ranges::count(kFormats, text) != 0) return "";
        return absl::StrCat("it takes one of ", list, ", not '", text, "'.",
                            SuggestSpelling(text, kFormats));
      });
}

// Parses the arguments, and returns those that are not flags. CLI11's own lists of positionals
// would split an argument such as "[a,b]".
std::vector<std::string> ParseOperands(CLI::App& app, std::vector<std::string> arguments) {
  std::ranges::reverse(arguments);  // CLI11 takes them from the back.
  app.allow_extras()->parse(arguments);
  std::vector<std::string> operands;
  bool flags_ended = false;
  for (const std::string& argument : app.remaining()) {
    if (flags_ended || argument.size() < 2 || argument[0] != '-') {
      operands.push_back(argument);
      flags_ended |= app.get_prefix_command();
    } else if (argument == "--") {
      flags_ended = true;
    } else {
      std::vector<std::string> names;
      for (const CLI::Option* option : app.get_options()) names.push_back(option->get_name());
      const std::string typed = argument.substr(0, argument.find('='));
      throw CLI::ValidationError(
          absl::StrCat("there is no flag ", typed, ".", SuggestSpelling(typed, names)));
    }
  }
  return operands;
}

// Likewise for a command with at most one operand, or none. Returns it, or an empty string.
std::string ParseOperand(CLI::App& app, std::vector<std::string> arguments, size_t most = 1) {
  const std::vector<std::string> operands = ParseOperands(app, std::move(arguments));
  if (operands.size() > most) {
    throw CLI::ValidationError(absl::StrCat("did not expect the argument '", operands[most], "'."));
  }
  return operands.empty() ? "" : operands[0];
}

absl::StatusOr<int> CollectCommand(CLI::App& app, std::vector<std::string> arguments) {
  CollectOptions options;
  GatherOptions& gather = options.gather;
  app.add_flag("--node", options.node,
               "Read this node's segments, of live or dead processes.\n"
               "The default when there is no other input.");
  app.add_option("--job", options.choice.id,
                 "Report this job rather than the newest. The start of its id will do.")
      ->type_name("ID");
  app.add_flag("--all", options.choice.all, "Report every job.");
  AddSeconds(app, "--stall-after", options.stall_after,
             "How long a live rank may keep others waiting before that is a fault.\nDefault 10.");
  app.add_option("--save", options.save,
                 "Save all that was read as a snapshot.\n"
                 "With -, it goes to standard output in place of the report.")
      ->type_name("FILE");
  AddFormat(app, options.format);
  app.add_option("-o,--output", options.output, "Write the report to a file, atomically.")
      ->type_name("FILE");
  app.add_flag("--no-inspect", options.no_inspect,
               "Do not look at the current stacks of live suspects.");
  app.add_option("--slurm", gather.slurm_job, "Gather from the nodes of a Slurm job, through srun.")
      ->type_name("JOBID");
  app.add_option("--ssh", gather.ssh_hosts,
                 "Gather through ssh from a list, a range such as gpu[01-16],\nor a hostfile.")
      ->type_name("HOSTS");
  app.add_option("--kube", gather.kube_selector,
                 "Gather from the pods with these labels, through kubectl.")
      ->type_name("SELECTOR");
  app.add_option("--kube-namespace", gather.kube_namespace, "The pods' namespace.")
      ->type_name("NAME");
  app.add_option("--kube-container", gather.kube_container, "The container that holds the ranks.")
      ->type_name("NAME");
  app.add_option("--remote-command", gather.remote_command,
                 "What starts ncclspy-collect on the other nodes.")
      ->type_name("WORDS");
  AddSeconds(app, "--timeout", gather.timeout_seconds,
             "How long to wait for each node. Default 30.");
  options.paths = ParseOperands(app, std::move(arguments));
  return Collect(options);
}

absl::StatusOr<int> RunCommand(CLI::App& app, std::vector<std::string> arguments) {
  RunOptions options;
  AddSeconds(app, "--stall-after", options.stall_after,
             "How long a rank may keep others waiting before that is a fault.\nDefault 10.");
  AddSeconds(app, "--kill-after", options.kill_after,
             "Save, then kill a job that is still stuck this long after its verdict;\nexit 124.");
  app.add_option("--save-dir", options.save_dir,
                 "Where snapshots go. Default ./ncclspy-snapshots.\n"
                 "Nodes that share it give one verdict.")
      ->type_name("DIR");
  AddSeconds(app, "--save-every", options.save_every, "How often to save a snapshot. Default 60.");
  app.add_option("--log",
                 "A log of the job, read to explain a fault; may be repeated.\n"
                 "By default standard error, if that is a file.")
      ->type_name("PATH")
      ->take_all()
      ->each([&](const std::string& path) { options.logs.push_back(path); });
  app.add_option("--on-verdict", options.on_verdict,
                 "A shell command that gets the JSON report on its input,\n"
                 "once per incident and on recovery.")
      ->type_name("COMMAND");
  app.add_option("--verdict-file", options.verdict_file,
                 "Write the verdict in a few lines here too, as for\n/dev/termination-log.")
      ->type_name("FILE");
  app.add_flag("--transport", options.transport,
               "Count the network's steps, to name a stuck link or GPU.\n"
               "Sets NCCLSPY_TRANSPORT=1.");
  app.add_flag("--no-inspect", options.no_inspect,
               "Never look at live processes or at the host's state.");
  options.command = ParseOperands(*app.prefix_command(), std::move(arguments));
  if (options.command.empty())
    throw CLI::ValidationError("expected -- COMMAND... after the flags.");
  return RunUnderWatch(std::move(options));
}

absl::StatusOr<int> WatchCommand(CLI::App& app, std::vector<std::string> arguments) {
  WatchOptions options;
  app.add_option("--job", options.job, "The job to show. By default the newest live one.")
      ->type_name("ID");
  AddSeconds(app, "--stall-after", options.stall_after,
             "How long a rank may keep others waiting before that is a fault.\nDefault 10.");
  AddSeconds(app, "--interval", options.interval, "Time between updates. Default 1.");
  app.add_option("--count", options.count, "Print N updates as plain lines, then exit.")
      ->type_name("N")
      ->check(CheckNumber);
  app.add_flag("--no-inspect", options.no_inspect, "Never look at live processes.");
  ParseOperand(app, std::move(arguments), 0);
  return Watch(options);
}

absl::StatusOr<int> ExplainCommand(CLI::App& app, std::vector<std::string> arguments) {
  bool as_markdown = false;
  app.add_flag("--markdown", as_markdown, "Print every code as a Markdown page.");
  const std::string code = ParseOperand(app, std::move(arguments));
  return Explain(code, as_markdown);
}

absl::StatusOr<int> DoctorCommand(CLI::App& app, std::vector<std::string> arguments) {
  return Doctor(ParseOperand(app, std::move(arguments)));
}

absl::StatusOr<int> CleanCommand(CLI::App& app, std::vector<std::string> arguments) {
  bool dry_run = false;
  app.add_flag("-n,--dry-run", dry_run, "List them, and remove nothing.");
  ParseOperand(app, std::move(arguments), 0);
  return Clean(dry_run);
}

absl::StatusOr<int> DemoCommand(CLI::App& app, std::vector<std::string> arguments) {
  std::string format = "text";
  AddFormat(app, format);
  const std::string scenario = ParseOperand(app, std::move(arguments));
  return RunDemo(scenario, format);
}

absl::StatusOr<int> LibCommand(CLI::App& app, std::vector<std::string> arguments) {
  ParseOperand(app, std::move(arguments), 0);
  return PrintPreloadPath();
}

struct Command {
  std::string name;
  std::string summary;
  std::string usage;  // What follows the name.
  std::string examples;
  absl::StatusOr<int> (*run)(CLI::App& app, std::vector<std::string> arguments);
};

// In the order in which help lists them.
std::vector<Command> AllCommands() {
  return {
      {"collect", "Merge what the ranks recorded, and name the first one to diverge.",
       " [FLAG...] [PATH...]",
       R"(  ncclspy-collect --node                        the newest job on this node
  ncclspy-collect job.log                       a job's log, recorded or not
  ncclspy-collect dumps/                        PyTorch's Flight Recorder dumps
  ncclspy-collect --node --save node1.ncclspy   keep the evidence
  ncclspy-collect node*.ncclspy                 one verdict from all nodes' snapshots
  ncclspy-collect --slurm 81234 --format html -o hang.html

A PATH is a segment, a snapshot, a dump, a log, a folder or an archive of those (zip, tar, gzip,
zstd, xz, bzip2), or - for standard input.
Exit status: 0 for healthy or idle, 1 for any other verdict, 2 when there is no verdict.
)",
       CollectCommand},
      {"run", "Run a job with the preload, watch it, and print the verdict if it hangs or fails.",
       " [FLAG...] -- COMMAND...",
       "  ncclspy run -- torchrun --nproc-per-node=8 train.py\n"
       "  srun ncclspy run --save-dir /shared/spy --kill-after 300 -- python train.py\n"
       "  ncclspy run --on-verdict 'jq -r .verdict.summary | mail -s hang me' -- ./job\n",
       RunCommand},
      {"watch", "Show this node's ranks live, by communicator, with the verdict on top.",
       " [FLAG...]",
       "  ncclspy watch\n"
       "  ncclspy watch --interval 10 >> ranks.log\n",
       WatchCommand},
      {"explain", "Say what a finding's code means and how to fix it, or list the codes.",
       " [FLAG...] [CODE]", "  ncclspy explain CALL_MISMATCH\n", ExplainCommand},
      {"doctor", "Check that the preload will see a program's NCCL, and that this host suits it.",
       " [PYTHON | BINARY]",
       "  ncclspy doctor\n"
       "  ncclspy doctor /opt/venv/bin/python\n"
       "  srun ncclspy doctor ./all_reduce_perf\n",
       DoctorCommand},
      {"clean", "Remove your segments of jobs that have ended.", " [FLAG...]",
       "  ncclspy-collect --node --all --save old.ncclspy; ncclspy clean\n", CleanCommand},
      {"demo", "Hang a small job on simulated GPUs and show the verdict.", " [FLAG...] [SCENARIO]",
       ListDemoScenarios(), DemoCommand},
      {"lib", "Print the path of libncclspy.so, for LD_PRELOAD.", "",
       "  LD_PRELOAD=$(ncclspy lib) torchrun --nproc-per-node=8 train.py\n", LibCommand},
  };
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

std::string OverviewHelp(const std::vector<Command>& commands) {
  std::string help =
      "Finds the rank, the call and the line of code behind a hung NCCL job.\n\n"
      "Usage: ncclspy COMMAND [ARGUMENT...]\n\n";
  for (const Command& command : commands)
    absl::StrAppendFormat(&help, "  %-8s  %s\n", command.name, command.summary);
  return help + R"(
Examples:
  ncclspy run -- torchrun --nproc-per-node=8 train.py   record a job and report if it hangs
  ncclspy collect --node                                diagnose the job recorded on this node
  ncclspy collect job.log                               explain a failure from its log
  ncclspy demo                                          see a hang diagnosed, without a GPU

Each command has its own --help. ncclspy --version shows the version.
)";
}

int RunCommandLine(const std::string& program, const Command& command,
                   std::vector<std::string> arguments) {
  CLI::App app;
  app.option_defaults()->take_last()->group("Flags");
  app.set_help_flag("-h,--help", "Show this help.");
  app.set_version_flag("--version", "", "Show the version.");
  try {
    const absl::StatusOr<int> status = command.run(app, std::move(arguments));
    return status.ok() ? *status : ExitWithError(status.status());
  } catch (const CLI::CallForHelp&) {
    return ExitAfterPrinting(
        absl::StrCat(command.summary, "\n\nUsage: ", program, command.usage, "\n",
                     CLI::Formatter().make_groups(&app, CLI::AppFormatMode::Normal),
                     "\nExamples:\n", command.examples));
  } catch (const CLI::CallForVersion&) {
    return ExitAfterPrinting(kVersionLine);
  } catch (const CLI::Error& error) {
    return ExitWithUsageError(program, error.what());
  } catch (const std::bad_alloc&) {
    return ExitWithError(absl::ResourceExhaustedError("out of memory."));
  } catch (const std::length_error& error) {
    return ExitWithError(absl::ResourceExhaustedError(error.what()));
  }
}

}  // namespace

int CollectMain(std::vector<std::string> arguments) {
  return RunCommandLine("ncclspy-collect", AllCommands().front(), std::move(arguments));
}

int NcclspyMain(std::vector<std::string> arguments) {
  const std::vector<Command> commands = AllCommands();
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
