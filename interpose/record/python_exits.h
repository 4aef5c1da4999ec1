#pragma once

namespace ncclspy::preload {

// By the time that a Python process calls exit, its exception has been freed. So this wraps the C
// functions behind SystemExit, os._exit and the default sys.excepthook, which still have it. No
// Python object changes. Only the first call that finds an interpreter does anything.
void WatchPythonExits();

}  // namespace ncclspy::preload
