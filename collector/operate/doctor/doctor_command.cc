#include "collector/operate/doctor/doctor_command.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "collector/base/files.h"
#include "collector/base/subprocess.h"
#include "collector/model/catalogue.h"
#include "collector/model/names.h"
#include "collector/model/wording.h"
#include "collector/operate/doctor/host_checks.h"
#include "collector/operate/doctor/load_order_checks.h"
#include "collector/operate/doctor/program_checks.h"
#include "collector/operate/exit_status.h"
#include "collector/report/safe_text.h"
#include "collector/sources/live/procfs.h"

namespace ncclspy {
namespace {

std::string FormatCheck(const Check& check) {
  static constexpr const char* kHealthNames[] = {"ok", "note", "warning", "error"};
  std::string text = absl::StrFormat("%-8s %s\n", NameFrom(kHealthNames, check.health),
                                     TerminalSafe(check.message));
  if (check.code != Code::kNone) {
    absl::StrAppend(&text, "         ", Name(check.code), ": ",
                    std::string(EntryOf(check.code).fix), "\n");
  }
  return text;
}

absl::StatusOr<Checks> CheckDefaultPython() {
  for (const char* python : {"python", "python3"}) {
    if (!FindProgram(python).empty()) return CheckProgram(python);
  }
  return Checks{
      {Health::kNote, "No Python is on PATH. Name the job's program to have it checked."}};
}

}  // namespace

absl::StatusOr<int> Doctor(const std::string& program) {
  absl::StatusOr<Checks> checks = program.empty() ? CheckDefaultPython() : CheckProgram(program);
  if (!checks.ok()) return checks.status();
  for (Check& check : CheckOtherPreloads(OwnVariable("LD_PRELOAD")))
    checks->push_back(std::move(check));
  for (Check& check : CheckHost()) checks->push_back(std::move(check));

  std::string text;
  for (const Check& check : *checks) text += FormatCheck(check);
  const auto count = [&](Health health) {
    return std::ranges::count(*checks, health, &Check::health);
  };
  absl::StrAppend(&text, "\n", Counted(count(Health::kError), "error"), ", ",
                  Counted(count(Health::kWarning), "warning"), ".\n");
  if (absl::Status written = WriteOutput("-", text); !written.ok()) return written;
  return count(Health::kError) > 0 ? kExitFault : kExitNoFault;
}

}  // namespace ncclspy
