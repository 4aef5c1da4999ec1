#include "collector/operate/command_line.h"

int main(int argc, char** argv) { return ncclspy::NcclspyMain({argv + 1, argv + argc}); }
