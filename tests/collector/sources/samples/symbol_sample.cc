// A library with debug information, for the symbolizer to look into.
namespace sample {

[[gnu::always_inline]] inline int Inlined(int (*note)(int line)) { return note(__LINE__) + 1; }

[[gnu::noinline]] int Outer(int (*note)(int line), int* line) {
  return (*line = __LINE__) + Inlined(note);
}

}  // namespace sample

extern "C" int CallThroughInlined(int (*note)(int line), int* line) {
  return sample::Outer(note, line) + 1;
}
