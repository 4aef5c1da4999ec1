#pragma once

#include "collector/model/diagnosis.h"
#include "collector/report/json_writer.h"

// Each writes fields into the object that is open.
namespace ncclspy {

// "site", "user_frame", "stack" and, beside Python frames, "native_stack". Accepts null.
void WriteStackFields(JsonWriter& json, const Stack* stack);

// A call's arguments and fate, and its "site" without the stack.
void WriteBriefCallFields(JsonWriter& json, const CallView& view, const std::string& site);

// The same with the whole stack.
void WriteCallFields(JsonWriter& json, const CallView& view);

void WriteExceptionFields(JsonWriter& json, const PythonException& exception);

}  // namespace ncclspy
