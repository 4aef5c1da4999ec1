// Runs each test in a process of its own, with its own segment folder: the preload reads its
// settings once and cannot be reset. The Endurance tests run only when a filter names them.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iostream>

#include "tests/interpose/recording.h"

namespace {

constexpr unsigned kDeadlineSeconds = 900;

// scripts/test repeats its file of failures at the end, since a long log often loses its middle.
void ReportFailure(const std::string& text) {
  std::cout << text << '\n' << std::flush;
  if (const char* path = getenv("NCCLSPY_TEST_FAILURES"))
    std::ofstream(path, std::ios::app) << text << '\n';
}

// GoogleTest's own printer would sum up each process, and bury the failures.
class FailurePrinter : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.failed()) ReportFailure(testing::PrintToString(result));
  }
};

// Keeps GoogleTest's filter syntax to what is needed: a prefix, or '-' and prefixes to leave out.
bool IsSelected(const std::string& name, const std::string& filter) {
  if (filter[0] != '-' && filter != "*")
    return name.starts_with(filter.substr(0, filter.find('*')));
  std::istringstream excluded("Endurance:" + filter.substr(1));
  for (std::string prefix; std::getline(excluded, prefix, ':');) {
    if (!prefix.empty() && name.starts_with(prefix.substr(0, prefix.find('*')))) return false;
  }
  return true;
}

bool PassesAlone(const std::string& name) {
  std::string folder = std::filesystem::temp_directory_path() / "preload-test-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return false;
  const int status = ncclspy::test::StatusOfChild([&] {
    alarm(kDeadlineSeconds);
    setenv("NCCLSPY_DIR", (folder + "/segments").c_str(), 1);
    setenv("NCCLSPY_SIM_DIR", folder.c_str(), 1);
    testing::GTEST_FLAG(filter) = name;
    std::exit(RUN_ALL_TESTS());
  });
  std::filesystem::remove_all(folder);
  if (status != 0) ReportFailure("FAILED " + name + " with wait status " + std::to_string(status));
  return status == 0;
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new FailurePrinter);
  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  int ran = 0;
  int failed = 0;
  for (int i = 0; i < all.total_test_suite_count(); ++i) {
    const testing::TestSuite& suite = *all.GetTestSuite(i);
    for (int j = 0; j < suite.total_test_count(); ++j) {
      const std::string name = std::string(suite.name()) + "." + suite.GetTestInfo(j)->name();
      if (!IsSelected(name, testing::GTEST_FLAG(filter))) continue;
      ++ran;
      failed += !PassesAlone(name);
    }
  }
  std::printf("%d of %d tests passed\n", ran - failed, ran);
  return ran == 0 || failed != 0;
}
