#include "interpose/hooks/torch_library.h"

#include <initializer_list>

#include "interpose/base/atomic.h"
#include "interpose/base/loader.h"
#include "interpose/base/memory.h"
#include "interpose/hooks/table.h"

namespace ncclspy::preload {
namespace {

const Library* known_torch = nullptr;
const Library* unknown_torch = nullptr;
// A tensor's handle is the address of an at::Tensor. These return 0 on success.
int (*count_of_tensor)(const void* tensor, int64_t* count) = nullptr;
int (*type_of_tensor)(const void* tensor, int32_t* type) = nullptr;

bool HasAllFunctions(const Library& library) {
  using enum Hook;
  const auto has = [&](Hook hook) {
    const void* function = FindSymbol(library.handle, NameOf(hook));
    return function != nullptr && !IsOwnAddress(function);
  };
  for (const Hook hook : {kGlooCreate, kGlooDestroy, kGlooEnqueue, kGlooFinish, kGlooSend,
                          kGlooRecv, kGlooRecvAny, kGlooSendWait, kGlooRecvWait}) {
    if (!has(hook)) return false;
  }
  return (has(kGlooFail) || has(kGlooFailByValue)) &&
         ((has(kTcpConnect) && has(kTcpSet) && has(kTcpWait)) ||
          (has(kTcpConnectOldString) && has(kTcpSetOldString) && has(kTcpWaitOldString)));
}

// From c10::ScalarType, whose numbers are fixed by saved models, to ncclDataType_t.
uint8_t NcclTypeOf(int32_t scalar_type) {
  constexpr uint8_t kNo = segment::kNotApplicable;
  constexpr uint8_t kTypes[] = {1, 0, kNo, 2, 4, 6, 7, 8, kNo, kNo, kNo, 1, kNo, kNo, kNo, 9};
  return static_cast<uint32_t>(scalar_type) < sizeof(kTypes) ? kTypes[scalar_type] : kNo;
}

}  // namespace

bool IsKnownTorch(const Library& library) {
  if (Load(known_torch) == nullptr && Load(unknown_torch) != &library) {
    if (!HasAllFunctions(library)) {
      Store(unknown_torch, &library);
      return false;
    }
    Store(count_of_tensor, reinterpret_cast<decltype(count_of_tensor)>(
                               FindSymbol(library.handle, "aoti_torch_get_numel")));
    Store(type_of_tensor, reinterpret_cast<decltype(type_of_tensor)>(
                              FindSymbol(library.handle, "aoti_torch_get_dtype")));
    Claim(known_torch, &library);
  }
  return Load(known_torch) == &library;
}

// The destructor comes first among the virtual functions, and the collectives within 100 of it.
bool AreMethodsHooked(const void* group) {
  constexpr size_t kSlotsSearched = 128;
  const void* const* table = *static_cast<const void* const* const*>(group);
  for (size_t i = 0; i < kSlotsSearched && IsReadable(table + i); ++i) {
    if (IsOwnAddress(table[i])) return true;
  }
  return false;
}

void DescribeTensors(const void* tensors, segment::Call* call) {
  const auto* const* bounds = static_cast<const void* const* const*>(tensors);  // Begin and end.
  const auto get_count = Load(count_of_tensor);
  const auto get_type = Load(type_of_tensor);
  int64_t count = 0;
  int32_t type = 0;
  // An undefined tensor has no type, and asking for it would log an error. It has no elements.
  if (get_count == nullptr || get_type == nullptr || bounds[1] - bounds[0] != 1 ||
      get_count(bounds[0], &count) != 0 || (count != 0 && get_type(bounds[0], &type) != 0))
    return;
  call->count = count;
  if (count != 0) call->dtype = NcclTypeOf(type);
}

}  // namespace ncclspy::preload
