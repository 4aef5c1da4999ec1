#include "collector/operate/watch/screen.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collector/base/clock.h"
#include "collector/model/names.h"
#include "collector/report/safe_text.h"

namespace ncclspy {
namespace {

void ToTerminal(const std::string& bytes) { WriteAll(STDOUT_FILENO, bytes).IgnoreError(); }

Key KeyFor(std::string_view typed) {
  if (typed.empty() || typed.find('q') != typed.npos) return Key::kQuit;
  if (typed.starts_with("k") || typed.starts_with("\033[A")) return Key::kUp;
  if (typed.starts_with("j") || typed.starts_with("\033[B")) return Key::kDown;
  if (typed.starts_with("b") || typed.starts_with("\033[5~")) return Key::kPageUp;
  if (typed.starts_with(" ") || typed.starts_with("\033[6~")) return Key::kPageDown;
  return Key::kNone;
}

}  // namespace

Screen::Screen(bool colour) : colour_(colour) {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH}) {
    sigaddset(&handled, signal);
  }
  sigprocmask(SIG_BLOCK, &handled, &saved_mask_);
  signals_ = UniqueFd(signalfd(-1, &handled, SFD_CLOEXEC));
  Enter();
}

Screen::~Screen() {
  Leave();
  sigprocmask(SIG_SETMASK, &saved_mask_, nullptr);
}

void Screen::Enter() {
  if (termios mode{}; tcgetattr(STDIN_FILENO, &mode) == 0) {
    saved_mode_ = mode;
    mode.c_lflag &= ~(ICANON | ECHO);
    tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  }
  ToTerminal("\033[?1049h\033[?25l");  // The alternate screen, without a cursor.
}

void Screen::Leave() const {
  ToTerminal("\033[?25h\033[?1049l");
  if (saved_mode_) tcsetattr(STDIN_FILENO, TCSANOW, &*saved_mode_);
}

Screen::Size Screen::CurrentSize() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) return {80, 24};
  return {std::max<size_t>(size.ws_col, 2), std::max<size_t>(size.ws_row, 1)};
}

void Screen::Draw(const std::vector<ScreenLine>& lines) const {
  static constexpr const char* kStyles[] = {"", "\033[1m", "\033[2m", "\033[1;32m", "\033[1;31m"};
  const Size size = CurrentSize();
  std::string frame = "\033[H";
  for (size_t row = 0; row < std::min(lines.size(), size.rows); ++row) {
    const bool styled = colour_ && lines[row].emphasis != Emphasis::kNone;
    // The last column stays free: erasing from there would take its character too.
    absl::StrAppend(&frame, row > 0 ? "\r\n" : "",
                    styled ? NameFrom(kStyles, lines[row].emphasis) : "",
                    Clipped(lines[row].text, size.columns - 1), styled ? "\033[0m" : "", "\033[K");
  }
  ToTerminal(frame + "\033[J");
}

Key Screen::AwaitKey(Nanos timeout) {
  pollfd sources[] = {{.fd = signals_.get(), .events = POLLIN},
                      {.fd = saved_mode_ ? STDIN_FILENO : -1, .events = POLLIN}};
  const timespec wait = ToTimespec(std::max<Nanos>(timeout, 0));
  if (ppoll(sources, std::size(sources), &wait, nullptr) <= 0) return Key::kNone;
  if (sources[0].revents == 0) {
    char typed[64];
    return KeyFor({typed, static_cast<size_t>(
                              std::max<ssize_t>(read(STDIN_FILENO, typed, sizeof typed), 0))});
  }
  signalfd_siginfo signal{};
  if (read(signals_.get(), &signal, sizeof signal) < 0 || signal.ssi_signo == SIGWINCH)
    return Key::kNone;
  if (signal.ssi_signo != SIGTSTP) return Key::kQuit;
  Leave();
  raise(SIGSTOP);
  Enter();
  return Key::kNone;
}

}  // namespace ncclspy
