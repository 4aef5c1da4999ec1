#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "collector/model/call.h"
#include "collector/sources/flight_recorder/dump.h"

namespace ncclspy::flight_recorder {

// What a profiling name such as "nccl:send 1->2" says.
struct Operation {
  enum class Counted : uint8_t {
    kNo,
    kByInput,
    kByOutput,
    kByLarger,
    kOne,
    kByInputs,   // A batch of one operation, with a tensor for each.
    kByOutputs,  // Likewise.
  };

  Op op = Op::kCoalesced;  // Also for a name that is not known: it still takes a number.
  Counted counted = Counted::kNo;
  int own_rank = -1;  // Of a send or a receive, within the group.
  int peer = -1;
  bool closes_batch = false;
  bool is_share = false;  // One rank's share of an uneven all-gather or reduce-scatter.
  Recorder recorder = Recorder::kProcessGroup;
};

Operation ParseOperation(std::string_view profiling_name);

DataType ParseTensorType(std::string_view name);

// Sets the op and those arguments that must be equal on every rank. Returns the tensors where one
// count cannot describe them, and else an empty list.
TensorList FillArguments(const Operation& operation, const std::vector<Tensor>& inputs,
                         const std::vector<Tensor>& outputs, Call& call);

// Likewise for the tensors of a batch, whose count is their total.
TensorList FillBatchArguments(std::vector<Tensor> tensors, Call& call);

}  // namespace ncclspy::flight_recorder
