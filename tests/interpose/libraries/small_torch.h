// The few classes of PyTorch's that the preload hooks, declared so that they get the same symbols.
// small_torch.cc gives them just enough behaviour to test the hooks on any processor.
#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming, performance-unnecessary-value-param): PyTorch's names.
namespace c10 {
namespace detail {
template <typename T>
struct intrusive_target_default_null_type;
}  // namespace detail

template <typename T, typename = detail::intrusive_target_default_null_type<T>>
struct intrusive_ptr {
  ~intrusive_ptr() { target = nullptr; }  // Not trivial, so it travels by its address.
  T* target = nullptr;
};

template <typename T>
struct ArrayRef {
  const T* data;
  size_t size;
};
}  // namespace c10

namespace at {
struct Tensor {
  const int64_t* count;
};
}  // namespace at

namespace c10d {

struct AllreduceOptions {};
struct AllToAllOptions {
  int64_t mark;
};
struct BroadcastOptions {
  int64_t rootRank;
};
struct TCPStoreOptions {
  uint16_t port;
};

struct Store {
  virtual void set(const std::string& key, const std::vector<uint8_t>& value) = 0;
  virtual void wait(const std::string& key) = 0;
};

struct TCPStore : Store {
  TCPStore(std::string host, const TCPStoreOptions& options);
  void set(const std::string& key, const std::vector<uint8_t>& value) override;
  void wait(const std::string& key) override;
  void doWait(c10::ArrayRef<std::string> keys, std::chrono::milliseconds timeout);
};

struct Work {
  virtual bool wait(std::chrono::milliseconds timeout) = 0;
  int64_t result = 0;
};

struct ProcessGroupGloo {
  using Tensors = std::vector<at::Tensor>;
  using WorkPointer = c10::intrusive_ptr<Work>;

  struct Options {
    std::string prefix;
  };
  struct AsyncWork : Work {
    bool wait(std::chrono::milliseconds timeout) override;  // Here it runs the work too.
    void finishWorkGloo();
    void finishWorkGlooError(const std::exception_ptr& error);
  };
  struct SendWork : Work {
    bool wait(std::chrono::milliseconds timeout) override;
  };
  struct RecvWork : Work {
    bool wait(std::chrono::milliseconds timeout) override;
  };

  ProcessGroupGloo(const c10::intrusive_ptr<Store>& store, int rank, int size,
                   c10::intrusive_ptr<Options> options);
  virtual ~ProcessGroupGloo();
  virtual WorkPointer allreduce(Tensors& tensors, const AllreduceOptions& options);
  virtual WorkPointer broadcast(Tensors& tensors, const BroadcastOptions& options);
  // Its result is made of every argument.
  virtual WorkPointer alltoall_base(at::Tensor& out, at::Tensor& in,
                                    std::vector<int64_t>& out_counts,
                                    std::vector<int64_t>& in_counts,
                                    const AllToAllOptions& options);
  virtual WorkPointer collective_of_a_later_release();
  virtual WorkPointer send(Tensors& tensors, int peer, int tag);
  virtual WorkPointer recv(Tensors& tensors, int peer, int tag);
  virtual WorkPointer recvAnysource(Tensors& tensors, int tag);
  void enqueue(c10::intrusive_ptr<AsyncWork> work);
};

}  // namespace c10d

namespace torch::autograd {

struct Edge {};
struct ReadyQueue;

struct Engine {
  // Its result is made of every argument.
  std::vector<size_t> execute(const std::vector<Edge>& roots, const std::vector<at::Tensor>& inputs,
                              bool keep_graph, bool create_graph, bool accumulate,
                              const std::vector<Edge>& outputs, bool disallow_implicit);
  void thread_init(int device, const std::shared_ptr<ReadyQueue>& queue, bool counts);
};

namespace profiler {
c10::intrusive_ptr<const std::string> record_function_enter_new(
    const std::string& name, const std::optional<std::string>& arguments);
}  // namespace profiler

}  // namespace torch::autograd
// NOLINTEND(readability-identifier-naming, performance-unnecessary-value-param)

// The library exports one of these as `small_torch_blocks`, and runs it wherever PyTorch would
// block.
using WhileBlocked = std::function<void()>;
