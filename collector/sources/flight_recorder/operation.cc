#include "collector/sources/flight_recorder/operation.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

namespace ncclspy::flight_recorder {
namespace {

using enum Operation::Counted;

struct KnownOperation {
  std::string_view name;
  Op op;
  Operation::Counted counted;
};

constexpr KnownOperation kKnownOperations[] = {
    {"all_reduce", Op::kAllReduce, kByInput},
    {"allreduce_coalesced", Op::kAllReduce, kByInputs},
    {"all_reduce_coalesced", Op::kAllReduce, kByInputs},
    {"all_reduce_barrier", Op::kAllReduce, kOne},
    {"barrier", Op::kAllReduce, kOne},
    {"broadcast", Op::kBroadcast, kByLarger},
    {"_broadcast_oop", Op::kAllGather, kByOutput},
    {"reduce", Op::kReduce, kByInput},
    {"_reduce_oop", Op::kReduceScatter, kByInput},
    {"all_gather", Op::kAllGather, kByInput},
    {"all_gather_single", Op::kAllGather, kByInput},
    {"_all_gather_base", Op::kAllGather, kByInput},
    {"allgather_coalesced", Op::kAllGather, kByInputs},
    {"allgather_into_tensor_coalesced", Op::kAllGather, kByInputs},
    {"all_gather_into_tensor_coalesced", Op::kAllGather, kByInputs},
    {"all_gather_single_coalesced", Op::kAllGather, kByInputs},
    {"all_gather_v", Op::kAllGather, kNo},
    {"reduce_scatter", Op::kReduceScatter, kByOutput},
    {"reduce_scatter_single", Op::kReduceScatter, kByOutput},
    {"_reduce_scatter_base", Op::kReduceScatter, kByOutput},
    {"reduce_scatter_tensor_coalesced", Op::kReduceScatter, kByOutputs},
    {"reduce_scatter_single_coalesced", Op::kReduceScatter, kByOutputs},
    {"reduce_scatter_v", Op::kReduceScatter, kNo},
    {"all_to_all", Op::kAllToAll, kNo},
    {"all_to_all_single", Op::kAllToAll, kNo},
    {"all_to_all_v_single", Op::kAllToAll, kNo},
    {"gather", Op::kGather, kByInput},
    {"scatter", Op::kScatter, kByLarger},  // Releases differ in which side they call the input.
    {"send", Op::kSend, kByLarger},
    {"recv", Op::kRecv, kByLarger},
};

Recorder RecorderOf(std::string_view backend) {
  if (backend == "gloo") return Recorder::kGloo;
  const bool hooked = backend == "nccl2" || backend == "nccl-lazy" || backend == "c10d";
  return hooked ? Recorder::kHook : Recorder::kProcessGroup;
}

int LeadingNumber(std::string_view text) {
  int number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

bool HaveOneCount(const std::vector<Tensor>& tensors) {
  return std::ranges::all_of(tensors, [&](const Tensor& t) { return t.count == tensors[0].count; });
}

// An empty tensor may be a placeholder of any type.
DataType CommonType(const std::vector<Tensor>& tensors) {
  std::optional<DataType> common;
  for (const Tensor& tensor : tensors) {
    if (tensor.count == 0) continue;
    if (common && *common != tensor.dtype) return DataType::kUnknown;
    common = tensor.dtype;
  }
  return common.value_or(DataType::kUnknown);
}

}  // namespace

DataType ParseTensorType(std::string_view name) {
  using enum DataType;
  static constexpr std::pair<std::string_view, DataType> kTypes[] = {{"Float", kFloat32},
                                                                     {"BFloat16", kBfloat16},
                                                                     {"Half", kFloat16},
                                                                     {"Long", kInt64},
                                                                     {"Int", kInt32},
                                                                     {"Byte", kUint8},
                                                                     {"Bool", kUint8},
                                                                     {"Char", kInt8},
                                                                     {"Double", kFloat64},
                                                                     {"UInt32", kUint32},
                                                                     {"UInt64", kUint64},
                                                                     {"Float8_e4m3fn", kFloat8E4M3},
                                                                     {"Float8_e5m2", kFloat8E5M2}};
  const auto* found = std::ranges::find(kTypes, name, [](auto& type) { return type.first; });
  return found == std::end(kTypes) ? kUnknown : found->second;
}

Operation ParseOperation(std::string_view profiling_name) {
  const std::string_view text = profiling_name.substr(profiling_name.rfind(':') + 1);
  const std::string_view name = text.substr(0, text.find(' '));
  Operation operation = {.recorder =
                             RecorderOf(profiling_name.substr(0, profiling_name.find(':')))};
  const auto* known = std::ranges::find(kKnownOperations, name, &KnownOperation::name);
  if (known == std::end(kKnownOperations)) {
    operation.closes_batch =
        name == "coalesced" || name == "ALLGATHER_coalesced" || name == "REDUCE_SCATTER_coalesced";
    return operation;
  }
  operation.op = known->op;
  operation.counted = known->counted;
  operation.is_share = name.ends_with("_oop");
  const size_t arrow = text.find(operation.op == Op::kSend ? "->" : "<-");
  if (IsSendOrRecv(operation.op) && arrow != text.npos && arrow > name.size()) {
    operation.own_rank = LeadingNumber(text.substr(name.size() + 1));
    operation.peer = LeadingNumber(text.substr(arrow + 2));
  }
  return operation;
}

TensorList FillArguments(const Operation& operation, const std::vector<Tensor>& inputs,
                         const std::vector<Tensor>& outputs, Call& call) {
  call.op = operation.op;
  call.peer = operation.peer;
  if (operation.counted == kOne) call.count = 1;
  if (operation.counted == kOne || call.op == Op::kCoalesced) return {};

  // A rank that is not the root may have no tensor on one side, or an empty placeholder.
  const bool output_is_larger =
      inputs.empty() || (!outputs.empty() && outputs[0].count > inputs[0].count);
  const bool by_output = operation.counted == kByOutput || operation.counted == kByOutputs ||
                         (operation.counted == kByLarger && output_is_larger);
  const std::vector<Tensor>& counted = by_output ? outputs : inputs;
  if (counted.empty()) return {};
  // ProcessGroupGloo records a batch of all-reduces under the plain name.
  if (operation.counted == kByInputs || operation.counted == kByOutputs ||
      (call.op == Op::kAllReduce && counted.size() > 1)) {
    return FillBatchArguments(counted, call);
  }
  call.dtype = CommonType(counted);
  if (call.op == Op::kAllToAll) {
    return outputs.empty() ? TensorList{} : TensorList{.tensors = inputs, .received = outputs};
  }
  const std::vector<Tensor>& shares = call.op == Op::kAllGather ? outputs : inputs;
  if ((call.op == Op::kAllGather || call.op == Op::kReduceScatter) && !HaveOneCount(shares)) {
    return {.tensors = shares};
  }
  if (operation.counted != kNo && HaveOneCount(inputs) && HaveOneCount(outputs)) {
    call.count = counted[0].count;
  }
  return {};
}

TensorList FillBatchArguments(std::vector<Tensor> tensors, Call& call) {
  std::erase_if(tensors, [](const Tensor& t) { return t.count == 0; });  // NCCL passes over them.
  call.dtype = CommonType(tensors);
  const bool has_total = tensors.size() < 2 || call.dtype != DataType::kUnknown;
  call.count = has_total ? TotalCount(tensors) : kUnknownCount;
  return tensors.size() < 2 ? TensorList{} : TensorList{.tensors = std::move(tensors)};
}

}  // namespace ncclspy::flight_recorder
