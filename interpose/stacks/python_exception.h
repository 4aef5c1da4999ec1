// Reads a Python exception without the GIL, and without running any of its code.
#pragma once

#include "interpose/segment_format.h"
#include "interpose/stacks/python.h"

namespace ncclspy::preload {

// The exception that the calling thread is handling, as sys.exception() gives it, or null. For a
// SystemExit that was raised in a handler, it is that handler's.
const void* HandledException();

// Fills in the type and, if asked to, the message. False if the object is no exception.
bool DescribeException(const void* exception, bool with_message, segment::Exception* record);

void ReadTraceback(const void* exception, PythonStack* stack);

}  // namespace ncclspy::preload
