#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace ncclspy {

class FakeRootTest : public ::testing::Test {
 protected:
  FakeRootTest() { mkdtemp(root_.data()); }
  ~FakeRootTest() override { std::filesystem::remove_all(root_); }

  void Put(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text;
  }

  std::string root_ = ::testing::TempDir() + "ncclspy-XXXXXX";
};

}  // namespace ncclspy
