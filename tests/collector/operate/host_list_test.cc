#include "collector/operate/gather/host_list.h"

#include <gmock/gmock.h>

#include "collector/base/subprocess.h"
#include "collector/operate/gather/transports.h"

namespace ncclspy {
namespace {

using ::testing::ElementsAre;

TEST(HostList, ExpandsListsAndRanges) {
  EXPECT_THAT(*ExpandHosts("a,b c,a"), ElementsAre("a", "b", "c"));
  EXPECT_THAT(*ExpandHosts("gpu[08-10,3],me@login.example"),
              ElementsAre("gpu08", "gpu09", "gpu10", "gpu3", "me@login.example"));
  EXPECT_THAT(*ExpandHosts("r[1-2]n[9-10]-ib"),
              ElementsAre("r1n9-ib", "r1n10-ib", "r2n9-ib", "r2n10-ib"));
}

TEST(HostList, ReadsHostfiles) {
  EXPECT_THAT(*ParseHostfile("# cluster\r\na slots=8\n\n  b:4 # spare\nc[1-2]\nfe80::1\na\n"),
              ElementsAre("a", "b", "c1", "c2", "fe80::1"));
}

TEST(HostList, RefusesWhatIsNotAName) {
  for (const char* list :
       {"", ",", "-oProxyCommand", "me@-x", "a;b", "$(id)", "`id`", "a|b", "a'b", "n[1-", "n[2-1]",
        "n[]", "n[a]", "n[1]]", "n[+1]", "n[1-2];x", "n[0-999999999]", "a[1-999]b[1-999]"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(ExpandHosts(list).status())) << list;
  }
}

TEST(ShellQuoted, SurvivesAShell) {
  for (const std::string word : {"", "a b", "it's", "$(echo x)`echo y`", "\\\"\n*", "'';'"}) {
    EXPECT_EQ(RunProgram({"sh", "-c", "printf %s " + ShellQuoted(word)})->output, word);
  }
}

}  // namespace
}  // namespace ncclspy
