#pragma once

#include <termios.h>

#include <csignal>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "collector/base/files.h"
#include "collector/model/time.h"

namespace ncclspy {

enum class Emphasis : uint8_t { kNone, kBold, kDim, kGood, kBad };

struct ScreenLine {
  std::string text;  // Safe for a terminal.
  Emphasis emphasis = Emphasis::kNone;
};

enum class Key : uint8_t { kNone, kQuit, kUp, kDown, kPageUp, kPageDown };

// The terminal's alternate screen. It is given back on destruction, on Ctrl-Z, and on any signal
// that asks us to stop, which arrives as Key::kQuit.
class Screen {
 public:
  explicit Screen(bool colour);
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  struct Size {
    size_t columns;
    size_t rows;
  };
  static Size CurrentSize();

  void Draw(const std::vector<ScreenLine>& lines) const;
  // Also returns early, with Key::kNone, when the screen must be drawn again.
  Key AwaitKey(Nanos timeout);

 private:
  void Enter();
  void Leave() const;

  bool colour_;
  std::optional<termios> saved_mode_;
  sigset_t saved_mask_{};
  UniqueFd signals_;
};

}  // namespace ncclspy
