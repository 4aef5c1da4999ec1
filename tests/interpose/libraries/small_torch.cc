// A release that has renamed a function on which the preload relies.
#ifdef RENAMED
#define finishWorkGloo finishWork  // NOLINT(readability-identifier-naming)
#endif

#include "tests/interpose/libraries/small_torch.h"

#include <stdexcept>

// NOLINTBEGIN(readability-identifier-naming, performance-unnecessary-value-param)
extern "C" {
WhileBlocked small_torch_blocks = [] {};

int aoti_torch_get_numel(const at::Tensor* tensor, int64_t* count) {
  *count = *tensor->count;
  return 0;
}
int aoti_torch_get_dtype(const at::Tensor* /*tensor*/, int32_t* type) {
  constexpr int32_t kFloat = 6;
  *type = kFloat;
  return 0;
}
}

namespace c10d {
namespace {

using Group = ProcessGroupGloo;

Group::WorkPointer Enqueue(Group& group, int64_t result) {
  auto* work = new Group::AsyncWork;
  work->result = result;
  group.enqueue({work});
  return {work};
}

}  // namespace

TCPStore::TCPStore(std::string /*host*/, const TCPStoreOptions& /*options*/) { wait("/init"); }
void TCPStore::set(const std::string& /*key*/, const std::vector<uint8_t>& /*value*/) {}
void TCPStore::wait(const std::string& key) { doWait({&key, 1}, {}); }
void TCPStore::doWait(c10::ArrayRef<std::string> /*keys*/, std::chrono::milliseconds /*timeout*/) {
  small_torch_blocks();
}

bool Group::AsyncWork::wait(std::chrono::milliseconds /*timeout*/) {
  try {
    small_torch_blocks();
  } catch (...) {
    finishWorkGlooError(std::current_exception());
    throw;
  }
  finishWorkGloo();
  return true;
}
void Group::AsyncWork::finishWorkGloo() {}
void Group::AsyncWork::finishWorkGlooError(const std::exception_ptr& /*error*/) {}

bool Group::SendWork::wait(std::chrono::milliseconds timeout) {
  small_torch_blocks();
  return timeout.count() == 7;
}
bool Group::RecvWork::wait(std::chrono::milliseconds timeout) {
  small_torch_blocks();
  return timeout.count() == 7;
}

Group::ProcessGroupGloo(const c10::intrusive_ptr<Store>& store, int rank, int /*size*/,
                        c10::intrusive_ptr<Options> options) {
  store.target->set(options.target->prefix + std::to_string(rank), {});
  store.target->wait(options.target->prefix + "0");
}
Group::~ProcessGroupGloo() { small_torch_blocks(); }

Group::WorkPointer Group::allreduce(Tensors& tensors, const AllreduceOptions& /*options*/) {
  if (tensors.empty()) throw std::invalid_argument("no tensor");
  return Enqueue(*this, *tensors[0].count);
}
Group::WorkPointer Group::broadcast(Tensors& /*tensors*/, const BroadcastOptions& options) {
  return Enqueue(*this, options.rootRank);
}
Group::WorkPointer Group::alltoall_base(at::Tensor& out, at::Tensor& in,
                                        std::vector<int64_t>& out_counts,
                                        std::vector<int64_t>& in_counts,
                                        const AllToAllOptions& options) {
  int64_t digits = 0;
  for (const int64_t digit : {*out.count, *in.count, out_counts[0], in_counts[0], options.mark})
    digits = 10 * digits + digit;
  return Enqueue(*this, digits);
}
Group::WorkPointer Group::collective_of_a_later_release() { return Enqueue(*this, 0); }

Group::WorkPointer Group::send(Tensors& /*tensors*/, int /*peer*/, int tag) {
  if (tag < 0) throw std::invalid_argument("negative tag");
  return {new SendWork};
}
Group::WorkPointer Group::recv(Tensors& /*tensors*/, int /*peer*/, int /*tag*/) {
  return {new RecvWork};
}
Group::WorkPointer Group::recvAnysource(Tensors& /*tensors*/, int /*tag*/) {
  return {new RecvWork};
}
void Group::enqueue(c10::intrusive_ptr<AsyncWork> /*work*/) {}

}  // namespace c10d

namespace torch::autograd {

std::vector<size_t> Engine::execute(const std::vector<Edge>& roots,
                                    const std::vector<at::Tensor>& inputs, bool keep_graph,
                                    bool create_graph, bool accumulate,
                                    const std::vector<Edge>& outputs, bool disallow_implicit) {
  small_torch_blocks();
  return {roots.size(), inputs.size(),  keep_graph,       create_graph,
          accumulate,   outputs.size(), disallow_implicit};
}

void Engine::thread_init(int /*device*/, const std::shared_ptr<ReadyQueue>& /*queue*/,
                         bool /*counts*/) {}

c10::intrusive_ptr<const std::string> profiler::record_function_enter_new(
    const std::string& name, const std::optional<std::string>& /*arguments*/) {
  return {&name};
}

}  // namespace torch::autograd
// NOLINTEND(readability-identifier-naming, performance-unnecessary-value-param)
