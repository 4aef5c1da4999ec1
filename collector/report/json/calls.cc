#include "collector/report/json/calls.h"

#include "collector/model/call_path.h"
#include "collector/model/names.h"
#include "collector/report/phrases.h"

namespace ncclspy {
namespace {

void WriteFrameFields(JsonWriter& json, const Frame& frame) {
  json.Field("function", frame.function);
  json.Field("file", frame.file);
  json.Field("line", frame.line);
  if (frame.module.empty()) return;
  json.Field("module", frame.module);
  json.Field("offset", frame.offset);
}

void WriteFrames(JsonWriter& json, std::string_view key, const std::vector<Frame>& frames) {
  json.Rows(key, frames, [&](const Frame& frame) { WriteFrameFields(json, frame); });
}

void WriteTensors(JsonWriter& json, std::string_view key, const std::vector<Tensor>& tensors) {
  if (tensors.empty()) return;
  json.Rows(key, tensors, [&](const Tensor& tensor) {
    json.Field("count", tensor.count);
    json.Field("dtype", Name(tensor.dtype));
  });
}

void WriteArguments(JsonWriter& json, const CallView& view) {
  const Call& call = view.call;
  json.Field("op", Name(call.op));
  if (call.count != kUnknownCount) {
    json.Field("count", call.count);
  } else {
    json.Null("count");
  }
  json.Field("dtype", Name(call.dtype));
  if (HasReduction(call.op) && call.reduction != Reduction::kUnknown) {
    json.Field("reduction", Name(call.reduction));
  }
  if (HasRoot(call.op) && call.peer >= 0) json.Field("root", call.peer);
  if (view.peer_rank >= 0) json.Field("peer", view.peer_rank);
  if (call.index > 0) json.Field("index", call.index);
  if (call.outcome != Outcome::kReturned) json.Field("outcome", Name(call.outcome));
  if (call.progress != Progress::kUnknown) json.Field("progress", Name(call.progress));
  if (call.from_graph) json.Field("from_graph", true);
}

}  // namespace

void WriteStackFields(JsonWriter& json, const Stack* stack) {
  const Frame* user = stack != nullptr ? UserFrame(*stack) : nullptr;
  if (user == nullptr) {
    WriteFrames(json, "stack", {});
    return;
  }
  json.Field("site", DescribeSite(*stack));
  json.Object("user_frame", [&] { WriteFrameFields(json, *user); });
  WriteFrames(json, "stack", MainFrames(*stack));
  if (stack->python.empty()) return;
  if (stack->python_is_earlier) json.Field("stack_is_earlier", true);
  if (!stack->native.empty()) WriteFrames(json, "native_stack", stack->native);
}

void WriteExceptionFields(JsonWriter& json, const PythonException& exception) {
  json.Field("type", exception.type);
  json.Field("message", exception.message);
  json.Field("occasion", NameFrom({"call", "exit", "uncaught"}, exception.occasion));
  WriteStackFields(json, exception.traceback.get());
}

void WriteBriefCallFields(JsonWriter& json, const CallView& view, const std::string& site) {
  WriteArguments(json, view);
  json.FieldUnlessEmpty("site", site);
}

void WriteCallFields(JsonWriter& json, const CallView& view) {
  WriteArguments(json, view);
  if (view.list) {
    WriteTensors(json, "tensors", view.list->tensors);
    WriteTensors(json, "received", view.list->received);
  }
  WriteStackFields(json, view.stack.get());
}

}  // namespace ncclspy
