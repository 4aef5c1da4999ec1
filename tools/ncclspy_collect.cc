#include "collector/operate/command_line.h"

int main(int argc, char** argv) { return ncclspy::CollectMain({argv + 1, argv + argc}); }
