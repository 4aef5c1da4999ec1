#include "collector/sources/segment/symbolizer.h"

#include <dlfcn.h>
#include <gmock/gmock.h>

namespace ncclspy::testing {
namespace {

class Symbols : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    void* library = dlopen(SYMBOL_SAMPLE, RTLD_NOW);
    ASSERT_NE(library, nullptr);
    using Call = int (*)(int (*)(int), int*);
    reinterpret_cast<Call>(dlsym(library, "CallThroughInlined"))(Note, &outer_line_);
  }

  static int Note(int line) {
    Dl_info library;
    dladdr(__builtin_return_address(0), &library);
    offset_ =
        static_cast<char*>(__builtin_return_address(0)) - static_cast<char*>(library.dli_fbase);
    return inner_line_ = line;
  }

  static std::vector<Frame> FramesIn(const NativeModule& module) {
    Symbolizer symbolizer;
    symbolizer.Resolve(module, {offset_}, "");
    std::vector<Frame> frames;
    symbolizer.AppendFrames(module, offset_, frames);
    return frames;
  }

  static inline uint64_t offset_;
  static inline int inner_line_, outer_line_;
};

TEST_F(Symbols, InlinedFramesComeFirstWithTheirLines) {
  const std::vector<Frame> frames = FramesIn({SYMBOL_SAMPLE, "\x01\x23\x45\x67\x89\xab\xcd\xef"});
  ASSERT_EQ(frames.size(), 2);
  EXPECT_THAT(frames[0].function, ::testing::HasSubstr("Inlined"));
  EXPECT_EQ(FormatLocation(frames[0]), "symbol_sample.cc:" + std::to_string(inner_line_));
  EXPECT_EQ(frames[1].function, "sample::Outer(int (*)(int), int*)");
  EXPECT_EQ(FormatLocation(frames[1]), "symbol_sample.cc:" + std::to_string(outer_line_));
}

TEST_F(Symbols, AFileOfAnotherBuildIsNotUsed) {
  for (const std::string path : {SYMBOL_SAMPLE, __FILE__, "/missing/library.so"}) {
    EXPECT_THAT(FramesIn({path, "another"}),
                ::testing::ElementsAre(Frame{.module = path, .offset = offset_}));
  }
}

}  // namespace
}  // namespace ncclspy::testing
