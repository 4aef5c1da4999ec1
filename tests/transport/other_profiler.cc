// Stands for somebody else's profiler plugin, of interface INTERFACE_VERSION (3, 4, 5 or 8). It
// counts what it is given, and checks that all of it is its own. The layouts are declared again
// here, as offsets, so that it also judges the simulator's.
//
//   OTHER_PROFILER_MASK      The events that it asks for. Default: all that its version has.
//   OTHER_PROFILER_DECLINE   A mask of the events to which it gives a null handle.
//   OTHER_PROFILER_HIGH_BITS If 1, its handles have their top bit set, as no pointer does.
//   OTHER_PROFILER_FAIL      If 1, init fails.
//   OTHER_PROFILER_DIR       Gets PID-vVERSION.json at each finalize: one object of counts.
//   OTHER_PROFILER_EVERY_MS  Also writes it this often, for jobs that hang.
//
// A count whose name starts with "error" is a breach of the interface.
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>

namespace {

constexpr int kVersion = INTERFACE_VERSION;

enum Type : int {
  kGroup = 1,
  kColl = 2,
  kP2p = 4,
  kProxyOp = 8,
  kProxyStep = 16,
  kProxyCtrl = 32,
  kKernelCh = 64,
  kNetPlugin = 128,
  kGroupApi = 256,
  kCollApi = 512,
  kP2pApi = 1024,
  kKernelLaunch = 2048,
};

struct Kind {
  const char* name;
  int parents;
  int descendants;
};

const Kind* FindKind(uint64_t type) {
  constexpr int kBelowTask = kProxyOp | kProxyStep | kKernelCh | kNetPlugin;
  static const auto* const kinds =
      new std::map<uint64_t, Kind>{{kGroup, {"Group", 0, kColl | kP2p | kBelowTask}},
                                   {kColl, {"Coll", kVersion < 5 ? kGroup : kCollApi, kBelowTask}},
                                   {kP2p, {"P2p", kVersion < 5 ? kGroup : kP2pApi, kBelowTask}},
                                   {kProxyOp, {"ProxyOp", kColl | kP2p, kProxyStep | kNetPlugin}},
                                   {kProxyStep, {"ProxyStep", kProxyOp, kNetPlugin}},
                                   {kProxyCtrl, {"ProxyCtrl", 0, 0}},
                                   {kKernelCh, {"KernelCh", kColl | kP2p, 0}},
                                   {kNetPlugin, {"NetPlugin", kProxyStep, 0}},
                                   {kGroupApi, {"GroupApi", 0, ~kProxyCtrl}},
                                   {kCollApi, {"CollApi", kGroupApi, kColl | kBelowTask}},
                                   {kP2pApi, {"P2pApi", kGroupApi, kP2p | kBelowTask}},
                                   {kKernelLaunch, {"KernelLaunch", kGroupApi, 0}}};
  const auto found = kinds->find(type);
  return found == kinds->end() ? nullptr : &found->second;
}

// Never freed: children name their parents long after these have stopped.
struct Event {
  int type;
  std::string connection;  // Of a proxy op or step, such as "send 2>3 channel 0".
  bool foreign = false;    // From another process, whose pointers mean nothing here.
  bool stopped = false;
  uint64_t states = 0;
};

long Setting(const char* name, long fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::strtol(text, nullptr, 0);
}

struct State {
  const int mask = static_cast<int>(Setting("OTHER_PROFILER_MASK", kVersion < 5 ? 255 : 4095));
  const int declined = static_cast<int>(Setting("OTHER_PROFILER_DECLINE", 0));
  const uintptr_t high_bits = Setting("OTHER_PROFILER_HIGH_BITS", 0) != 0 ? uintptr_t{1} << 63 : 0;
  std::mutex mutex;
  std::set<void*> contexts;
  std::set<void*> events;
  std::map<std::string, uint64_t> counts;

  Event* Find(void* handle) const {
    return events.contains(Flip(handle)) ? static_cast<Event*>(Flip(handle)) : nullptr;
  }

  // Between an event and its handle.
  void* Flip(void* pointer) const {
    return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(pointer) ^ high_bits);
  }

  void Write() const {
    const char* folder = std::getenv("OTHER_PROFILER_DIR");
    if (folder == nullptr) return;
    // A process can load plugins of several versions, which do not share the mutex.
    const std::string path =
        std::string(folder) + "/" + std::to_string(getpid()) + "-v" + std::to_string(kVersion);
    std::ofstream file(path + ".part");
    file << "{\"version\": " << kVersion;
    for (const auto& [name, count] : counts) file << ",\n \"" << name << "\": " << count;
    file << "}\n";
    file.close();
    std::rename((path + ".part").c_str(), (path + ".json").c_str());
  }
};

State& GetState() {
  static State* const state = [] {
    auto* made = new State;
    if (const long period = Setting("OTHER_PROFILER_EVERY_MS", 0); period > 0) {
      std::thread([made, period] {
        for (;; usleep(period * 1000)) {
          const std::lock_guard lock(made->mutex);
          made->Write();
        }
      }).detach();
    }
    return made;
  }();
  return *state;
}

template <typename T>
T Field(const void* descriptor, size_t offset) {
  if (kVersion >= 8 && offset >= 24) offset += 16;  // Two timestamps come before the fields.
  T value;
  std::memcpy(&value, static_cast<const char*>(descriptor) + offset, sizeof value);
  return value;
}

int Init(void** context, int* mask, const std::map<std::string, uint64_t>& facts) {
  if (Setting("OTHER_PROFILER_FAIL", 0) != 0) return 3;
  State& state = GetState();
  const std::lock_guard lock(state.mutex);
  *context = *state.contexts.insert(new char).first;
  __atomic_store_n(mask, state.mask, __ATOMIC_RELAXED);
  if (++state.counts["init"] == 1) state.counts.insert(facts.begin(), facts.end());
  return 0;
}

[[maybe_unused]] int InitV3(void** context, int* mask) { return Init(context, mask, {}); }

[[maybe_unused]] int InitV4(void** context, int* mask, const char*, uint64_t hash, int hosts,
                            int ranks, int rank, void*) {
  return Init(context, mask, {{"hash", hash}, {"hosts", hosts}, {"ranks", ranks}, {"rank", rank}});
}

[[maybe_unused]] int InitV5(void** context, uint64_t hash, int* mask, const char* name, int hosts,
                            int ranks, int rank, void* logger) {
  return InitV4(context, mask, name, hash, hosts, ranks, rank, logger);
}

Event Describe(State& state, int type, const void* descriptor, const Event* parent) {
  Event event{type};
  if (type == kProxyOp) {
    const std::string rank = std::to_string(Field<int>(descriptor, 16));
    const std::string peer = std::to_string(Field<int>(descriptor, 32));
    const bool is_send = Field<int>(descriptor, 44) != 0;
    event.connection = (is_send ? "send " + rank + ">" + peer : "recv " + peer + ">" + rank) +
                       " channel " + std::to_string(Field<uint8_t>(descriptor, 28));
    event.foreign = Field<int>(descriptor, 24) != getpid();
    state.counts[event.connection + " steps"] += Field<int>(descriptor, 36);
    if (event.foreign) ++state.counts["foreign ProxyOp"];
  } else if (type == kProxyStep && parent != nullptr) {
    event.connection = parent->connection;
    event.foreign = parent->foreign;
  } else if (type == kColl && kVersion >= 4) {
    ++state.counts[std::string(Field<const char*>(descriptor, 32)) + " " +
                   Field<const char*>(descriptor, 88) + " " + Field<const char*>(descriptor, 96)];
  }
  const size_t group_offset = type == kColl ? 104 : 64;
  if (kVersion >= 5 && (type == kColl || type == kP2p) && (state.declined & kGroup) == 0) {
    const Event* group = state.Find(Field<void*>(descriptor, group_offset));
    if (group == nullptr || group->type != kGroup) ++state.counts["error: wrong parentGroup"];
  }
  return event;
}

int Start(void* context, void** handle, void* descriptor) {
  State& state = GetState();
  const std::lock_guard lock(state.mutex);
  *handle = nullptr;
  const uint64_t wide_type =
      kVersion < 5 ? Field<uint8_t>(descriptor, 0) : Field<uint64_t>(descriptor, 0);
  const Kind* kind = FindKind(wide_type);
  if (kind == nullptr) {
    ++state.counts["error: unknown type"];
    return 0;
  }
  const int type = static_cast<int>(wide_type);
  const std::string name = kind->name;
  ++state.counts["start " + name];
  if ((state.mask & (type | kind->descendants)) == 0) ++state.counts["error: unwanted " + name];

  void* parent_handle = Field<void*>(descriptor, 8);
  const Event* parent = state.Find(parent_handle);
  const Event event = Describe(state, type, descriptor, parent);
  const bool parent_fits = parent_handle == nullptr
                               ? kind->parents == 0 || (kind->parents & state.declined) != 0
                               : parent != nullptr && (parent->type & kind->parents) != 0;
  if (!event.foreign && !parent_fits) ++state.counts["error: wrong parent of " + name];
  if (!event.foreign && !state.contexts.contains(context)) {
    ++state.counts["error: wrong context of " + name];
  }
  if ((type & state.declined) == 0)
    *handle = state.Flip(*state.events.insert(new Event(event)).first);
  return 0;
}

Event* FindOpen(State& state, void* handle) {
  Event* event = state.Find(handle);
  if (event != nullptr && !event->stopped) return event;
  ++state.counts[event == nullptr ? "error: wrong handle" : "error: handle used after its stop"];
  return nullptr;
}

int Stop(void* handle) {
  State& state = GetState();
  const std::lock_guard lock(state.mutex);
  if (Event* event = FindOpen(state, handle)) {
    event->stopped = true;
    ++state.counts[std::string("stop ") + FindKind(event->type)->name];
    if (event->type == kProxyStep) ++state.counts[event->connection + " stop"];
  }
  return 0;
}

int Record(void* handle, int number, void*) {
  State& state = GetState();
  const std::lock_guard lock(state.mutex);
  if (Event* event = FindOpen(state, handle)) {
    const std::string name = "state " + std::to_string(number);
    const uint64_t bit = uint64_t{1} << (number % 64);
    ++state.counts[name];
    // A connection counts each step's state once.
    if (event->type == kProxyStep && (event->states & bit) == 0) {
      ++state.counts[event->connection + " " + name];
    }
    event->states |= bit;
  }
  return 0;
}

int Finalize(void* context) {
  State& state = GetState();
  const std::lock_guard lock(state.mutex);
  ++state.counts[state.contexts.erase(context) != 0 ? "finalize" : "error: wrong final context"];
  state.Write();
  return 0;
}

#if INTERFACE_VERSION == 3
#define TABLE_NAME ncclProfiler_v3
constexpr auto kInit = InitV3;
#elif INTERFACE_VERSION == 4
#define TABLE_NAME ncclProfiler_v4
constexpr auto kInit = InitV4;
#elif INTERFACE_VERSION == 8
#define TABLE_NAME ncclProfiler_v8
constexpr auto kInit = InitV5;
#else
#define TABLE_NAME ncclProfiler_v5
constexpr auto kInit = InitV5;
#endif

}  // namespace

struct ProfilerTable {
  const char* name = "other";
  decltype(kInit) init = kInit;
  int (*start)(void*, void**, void*) = Start;
  int (*stop)(void*) = Stop;
  int (*record)(void*, int, void*) = Record;
  int (*finalize)(void*) = Finalize;
};

extern "C" {
[[gnu::visibility("default")]] ProfilerTable TABLE_NAME;
#ifdef WITH_NETWORK
// Enough for the simulator, which only looks for the name.
[[gnu::visibility("default")]] void* ncclNetPlugin_v10[32];
#endif
}
