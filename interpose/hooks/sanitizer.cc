// AddressSanitizer's shared runtime ends the program unless it is the first library, in case
// another has taken malloc from it. The preload comes before it, but allocates for nobody.

// The runtime's own definition is a weak and empty one. A program's, and ASAN_OPTIONS, still win.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C"
    [[gnu::visibility("default"), gnu::no_sanitize("address", "thread", "undefined")]] const char*
    __asan_default_options() {
  return "verify_asan_link_order=0";
}
