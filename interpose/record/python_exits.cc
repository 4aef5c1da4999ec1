#include "interpose/record/python_exits.h"

#include <dlfcn.h>

#include "interpose/base/loader.h"
#include "interpose/record/recorder.h"
#include "interpose/stacks/interpreter.h"
#include "interpose/stacks/python_exception.h"

namespace ncclspy::preload {
namespace {

// METH_FASTCALL, with or without METH_KEYWORDS, which adds the last parameter.
using Builtin = void* (*)(void* module, void* const* arguments, ptrdiff_t count, void* keywords);
constexpr int kFastCall = 0x80;
constexpr int kKeywords = 0x02;

struct BuiltinDefinition {  // PyMethodDef
  const char* name;
  Builtin function;
  int flags;
};

using Initialiser = int (*)(void* object, void* arguments, void* keywords);

// All of these return borrowed references.
struct {
  void* (*modules)();
  void* (*item)(void* dictionary, const char* key);
  void* (*names_of_module)(void* module);
  const char* builtin_type;
  const char* module_type;
} python_api;

bool exits_are_watched = false;
Builtin original_excepthook = nullptr;
Builtin original_os_exit = nullptr;
Initialiser original_system_exit = nullptr;

void NoteException(const void* exception, segment::Exception::Occasion occasion) {
  if (Recorder* recorder = Recorder::Current())
    recorder->exceptions.NoteEnding(exception, occasion);
}

void* Excepthook(void* module, void* const* arguments, ptrdiff_t count, void* keywords) {
  if (count == 3) NoteException(arguments[1], segment::Exception::kUncaught);
  return original_excepthook(module, arguments, count, keywords);
}

void* OsExit(void* module, void* const* arguments, ptrdiff_t count, void* keywords) {
  NoteException(HandledException(), segment::Exception::kExit);
  return original_os_exit(module, arguments, count, keywords);
}

int InitialiseSystemExit(void* object, void* arguments, void* keywords) {
  NoteException(HandledException(), segment::Exception::kExit);
  return Load(original_system_exit)(object, arguments, keywords);
}

// Leaves alone whatever the program has put in the builtin's place.
void WrapBuiltin(const char* module_name, const char* attribute, const char* name, Builtin wrapper,
                 Builtin* original) {
  void* module = python_api.item(python_api.modules(), module_name);
  if (module == nullptr || TypeOf(module) != python_api.module_type) return;
  const void* builtin = python_api.item(python_api.names_of_module(module), attribute);
  if (builtin == nullptr || TypeOf(builtin) != python_api.builtin_type) return;
  auto* definition = Field<BuiltinDefinition*>(builtin, kBuiltinDefinitionOffset);
  if ((definition->flags & ~kKeywords) != kFastCall || std::strcmp(definition->name, name) != 0)
    return;
  *original = definition->function;
  definition->function = wrapper;
}

// Python calls this once, on its main thread and with the GIL.
int WrapBuiltins(void* /*unused*/) {
  WrapBuiltin("sys", "__excepthook__", "excepthook", Excepthook, &original_excepthook);
  WrapBuiltin("posix", "_exit", "_exit", OsExit, &original_os_exit);
  return 0;
}

}  // namespace

void WatchPythonExits() {
  if (Load(interpreter.stack_support) != segment::PythonSupport::kSupported ||
      interpreter.is_initialized() == 0 ||
      __atomic_exchange_n(&exits_are_watched, true, __ATOMIC_ACQ_REL))
    return;
  char** system_exit = nullptr;
  int (*call_later)(int (*function)(void*), void* argument) = nullptr;
  if (!FindSymbol(RTLD_DEFAULT, "PyExc_SystemExit", &system_exit) ||
      !FindSymbol(RTLD_DEFAULT, "Py_AddPendingCall", &call_later) ||
      !FindSymbol(RTLD_DEFAULT, "PyImport_GetModuleDict", &python_api.modules) ||
      !FindSymbol(RTLD_DEFAULT, "PyDict_GetItemString", &python_api.item) ||
      !FindSymbol(RTLD_DEFAULT, "PyModule_GetDict", &python_api.names_of_module) ||
      !FindSymbol(RTLD_DEFAULT, "PyCFunction_Type", &python_api.builtin_type) ||
      !FindSymbol(RTLD_DEFAULT, "PyModule_Type", &python_api.module_type))
    return;
  auto& initialiser = *reinterpret_cast<Initialiser*>(*system_exit + kTypeInitOffset);
  Store(original_system_exit, Load(initialiser));
  Store(initialiser, InitialiseSystemExit);
  call_later(WrapBuiltins, nullptr);
}

}  // namespace ncclspy::preload
