// Times the preload's profiler callbacks in the order in which NCCL makes them for a ring
// all-reduce, against a plugin that does nothing. Run it with the preload and NCCLSPY_TRANSPORT=1.
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <initializer_list>
#include <vector>

#include "interpose/record/profiler_abi.h"

namespace {

using namespace ncclspy::preload;

constexpr int kChannels = 16;
constexpr int kOperations = 2000;

template <typename Fields>
struct Descriptor {
  EventHead head;
  Fields fields;
};

class Driver {
 public:
  explicit Driver(const ProfilerFunctions& plugin) : plugin_(plugin) {
    using Init = int (*)(void**, int*, const char*, uint64_t, int, int, int, void*);
    static uint64_t hash = 0;
    reinterpret_cast<Init>(plugin.init)(&context_, &mask_, "", ++hash, 4, 4, 1, nullptr);
  }

  // Nanoseconds per callback.
  double Time(int steps) {
    callbacks_ = 0;
    const auto began = std::chrono::steady_clock::now();
    for (int i = 0; i < kOperations; ++i) AllReduce(steps);
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - began;
    return time.count() / static_cast<double>(callbacks_);
  }

 private:
  template <typename Fields>
  void* Start(uint64_t type, void* parent, Fields fields) {
    Descriptor<Fields> descriptor = {{type, parent, 1}, fields};
    void* handle = nullptr;
    plugin_.start(context_, &handle, &descriptor.head);
    ++callbacks_;
    return handle;
  }

  void Finish(void* handle, std::initializer_list<int> states) {
    for (const int state : states) plugin_.record(handle, state, nullptr);
    reinterpret_cast<int (*)(void*)>(plugin_.stop)(handle);
    callbacks_ += states.size() + 1;
  }

  void AllReduce(int steps) {
    void* collective = Start(kCollectiveEvent, nullptr, CollectiveFields{.algorithm = "RING"});
    Finish(collective, {});
    for (uint8_t channel = 0; channel < kChannels; ++channel) {
      void* kernel = Start(kKernelEvent, collective, KernelFields{channel});
      void* send = Start(kProxyOpEvent, collective, ProxyOpFields{0, channel, 2, steps, 0, 1});
      void* receive = Start(kProxyOpEvent, collective, ProxyOpFields{0, channel, 0, steps, 0, 0});
      for (int step = 0; step < steps; ++step) {
        Finish(Start(kProxyStepEvent, send, step),
               {kSendWaitsForGpu, kSendWaitsForPeer, kSendWaitsForNetwork});
        Finish(Start(kProxyStepEvent, receive, step),
               {kReceiveWaitsForData, kReceiveWaitsForFlush, kReceiveWaitsForGpu});
      }
      Finish(send, {kProxyOpActive});
      Finish(receive, {kProxyOpActive});
      Finish(kernel, {22});
    }
  }

  const ProfilerFunctions& plugin_;
  void* context_ = nullptr;
  int mask_ = 0;
  size_t callbacks_ = 0;
};

int InitNothing(void**, int*, const char*, uint64_t, int, int, int, void*) { return 0; }
int StopNothing(void*) { return 0; }

// The preload takes a communicator that no hook saw for a statically linked NCCL's, and then also
// records the collective with its stack. That is included, once in each operation.
double Median(Driver& driver, int steps) {
  std::vector<double> times(15);
  std::ranges::generate(times, [&] { return driver.Time(steps); });
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main() {
  void* library = dlopen("libnccl-profiler.so", RTLD_NOW);
  const auto* table = static_cast<ProfilerFunctions*>(
      library != nullptr ? dlsym(library, "ncclProfiler_v4") : nullptr);
  if (table == nullptr) {
    std::fputs("Run this with the preload and NCCLSPY_TRANSPORT=1.\n", stderr);
    return 2;
  }
  static ProfilerFunctions nothing = {.init = reinterpret_cast<void*>(InitNothing),
                                      .start = [](void*, void**, EventHead*) { return 0; },
                                      .stop = reinterpret_cast<void*>(StopNothing),
                                      .record = [](void*, int, void*) { return 0; }};
  asm volatile("" : : "r"(&nothing) : "memory");  // So that its calls stay.
  Driver preload(*table);
  Driver empty(nothing);
  for (const int steps : {1, 24}) {
    std::printf("%2d steps per link: %.1f ns per callback; a plugin that does nothing takes %.1f\n",
                steps, Median(preload, steps), Median(empty, steps));
  }
}
