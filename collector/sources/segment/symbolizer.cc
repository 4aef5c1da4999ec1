#include "collector/sources/segment/symbolizer.h"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <gelf.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>

#include "absl/strings/escaping.h"
#include "collector/base/files.h"

// This uses libdw and libelf without libdwfl, which searches a symbol table once per address (too
// slow for libtorch) and may call debuginfod.
namespace ncclspy {
namespace {

// A return address, and what is known about the call before it.
struct Lookup {
  uint64_t offset;
  std::string symbol;
  std::vector<Frame> frames;

  uint64_t pc() const { return offset - 1; }
};

using ElfHandle = std::unique_ptr<Elf, decltype(&elf_end)>;
template <typename Value>
using Malloced = std::unique_ptr<Value, decltype(&std::free)>;

std::string DemangleSymbol(const char* name) {
  constexpr size_t kLongest = 1024;  // Templates can run to pages.
  if (name == nullptr) return "";
  // Neither a version (@@GLIBC_2.34) nor a suffix such as .cold is part of the function's name.
  const std::string bare(name, std::strcspn(name, "@."));
  const Malloced<char> plain(bare.starts_with("_Z")
                                 ? abi::__cxa_demangle(bare.c_str(), nullptr, nullptr, nullptr)
                                 : nullptr,
                             std::free);
  return std::string(plain ? plain.get() : bare).substr(0, kLongest);
}

// The first of the files that has this build id.
ElfHandle OpenElf(const std::vector<std::string>& paths, const std::string& build_id) {
  elf_version(EV_CURRENT);
  for (const std::string& path : paths) {
    struct stat status;
    if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    ElfHandle elf(elf_begin(file.get(), ELF_C_READ_MMAP, nullptr), elf_end);
    if (elf_kind(elf.get()) != ELF_K_ELF || elf_cntl(elf.get(), ELF_C_FDREAD) != 0) continue;
    const void* id = "";
    const ssize_t size = std::max<ssize_t>(dwelf_elf_gnu_build_id(elf.get(), &id), 0);
    if (std::string_view(static_cast<const char*>(id), size) == build_id) return elf;
  }
  return {nullptr, elf_end};
}

// Where GDB looks for separate debug information.
std::vector<std::string> DebugFilePaths(const NativeModule& module, Elf* elf) {
  if (module.build_id.empty()) return {};
  const std::string id = absl::BytesToHexString(module.build_id);
  std::vector<std::string> paths = {"/usr/lib/debug/.build-id/" + id.substr(0, 2) + "/" +
                                    id.substr(2) + ".debug"};
  GElf_Word checksum = 0;
  if (const char* link = elf != nullptr ? dwelf_elf_gnu_debuglink(elf, &checksum) : nullptr) {
    const std::string folder = Path(module.path).parent_path();
    for (const std::string& place : {folder, folder + "/.debug", "/usr/lib/debug" + folder}) {
      paths.push_back(Path(place) / Path(link).relative_path());
    }
  }
  return paths;
}

std::span<Lookup> LookupsWithin(std::span<Lookup> lookups, uint64_t start, uint64_t end) {
  const auto first = std::ranges::lower_bound(lookups, start, {}, &Lookup::pc);
  return {first, std::find_if(first, lookups.end(), [&](auto& l) { return l.pc() >= end; })};
}

void FindSymbols(Elf* elf, std::span<Lookup> lookups) {
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr ||
        (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM)) {
      continue;
    }
    Elf_Data* data = elf_getdata(section, nullptr);
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(data, i, &symbol) != nullptr; ++i) {
      if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) continue;
      for (Lookup& lookup :
           LookupsWithin(lookups, symbol.st_value, symbol.st_value + symbol.st_size)) {
        if (!lookup.symbol.empty()) continue;
        lookup.symbol = DemangleSymbol(elf_strptr(elf, header.sh_link, symbol.st_name));
      }
    }
  }
}

std::string FunctionName(Dwarf_Die* function) {
  Dwarf_Attribute attribute;
  if (dwarf_attr_integrate(function, DW_AT_linkage_name, &attribute) != nullptr) {
    return DemangleSymbol(dwarf_formstring(&attribute));
  }
  const char* name = dwarf_diename(function);
  return name != nullptr ? name : "";
}

// Where an inlined function was called.
Frame CallerOf(Dwarf_Die* inlined, Dwarf_Die* unit) {
  const auto number = [&](unsigned name) {
    Dwarf_Attribute attribute;
    Dwarf_Word value = 0;
    dwarf_formudata(dwarf_attr(inlined, name, &attribute), &value);
    return value;
  };
  Dwarf_Files* files = nullptr;
  if (dwarf_getsrcfiles(unit, &files, nullptr) != 0) return {};
  const char* file = dwarf_filesrc(files, number(DW_AT_call_file), nullptr, nullptr);
  return {.file = file != nullptr ? file : "", .line = static_cast<int>(number(DW_AT_call_line))};
}

// Appends the functions below `parent` that hold `pc`, outermost first. Unlike dwarf_getscopes, it
// finds lambdas and other functions that are declared inside one that does not hold `pc`.
bool FindFunctionsAt(Dwarf_Die* parent, uint64_t pc, int depth, std::vector<Dwarf_Die>& functions) {
  constexpr int kDeepest = 200;
  Dwarf_Die die;
  if (depth > kDeepest || dwarf_child(parent, &die) != 0) return false;
  do {
    const int tag = dwarf_tag(&die);
    const bool is_function = tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine;
    if (is_function && dwarf_haspc(&die, pc) == 1) {
      functions.push_back(die);
      FindFunctionsAt(&die, pc, depth + 1, functions);
      return true;
    }
    if (tag != DW_TAG_inlined_subroutine && FindFunctionsAt(&die, pc, depth + 1, functions)) {
      return true;
    }
  } while (dwarf_siblingof(&die, &die) == 0);
  return false;
}

std::vector<Frame> SourceFrames(Dwarf_Die* unit, uint64_t pc) {
  Dwarf_Line* line = dwarf_getsrc_die(unit, pc);
  const char* file = dwarf_linesrc(line, nullptr, nullptr);
  if (file == nullptr) return {};
  std::vector<Frame> frames = {{.file = file}};
  dwarf_lineno(line, &frames[0].line);

  std::vector<Dwarf_Die> functions;
  FindFunctionsAt(unit, pc, 0, functions);
  for (; !functions.empty(); functions.pop_back()) {
    frames.back().function = FunctionName(&functions.back());
    if (dwarf_tag(&functions.back()) != DW_TAG_inlined_subroutine) break;
    frames.push_back(CallerOf(&functions.back(), unit));
  }
  return frames;
}

// Walks the units rather than .debug_aranges, which Clang does not write.
void FindSourceLines(Elf* elf, std::span<Lookup> lookups) {
  Dwarf* dwarf = dwarf_begin_elf(elf, DWARF_C_READ, nullptr);
  if (dwarf == nullptr) return;
  Dwarf_Die unit;
  for (Dwarf_CU* cu = nullptr;
       dwarf_get_units(dwarf, cu, &cu, nullptr, nullptr, &unit, nullptr) == 0;) {
    Dwarf_Addr base = 0, start = 0, end = 0;
    for (ptrdiff_t next = 0; (next = dwarf_ranges(&unit, next, &base, &start, &end)) > 0;) {
      if (start == 0) continue;  // Code that the linker discarded.
      for (Lookup& lookup : LookupsWithin(lookups, start, end)) {
        if (lookup.frames.empty()) lookup.frames = SourceFrames(&unit, lookup.pc());
      }
    }
  }
  dwarf_end(dwarf);
}

}  // namespace

void Symbolizer::Resolve(const NativeModule& module, std::vector<uint64_t> offsets,
                         const std::string& root) {
  FramesByOffset& known = modules_[{module.path, module.build_id}];
  std::ranges::sort(offsets);
  std::vector<Lookup> lookups;
  for (const uint64_t offset : offsets) {
    if (offset != 0 && known.try_emplace(offset).second) lookups.push_back({offset});
  }
  if (lookups.empty()) return;

  const ElfHandle program = OpenElf({root + module.path, module.path}, module.build_id);
  const ElfHandle debug = OpenElf(DebugFilePaths(module, program.get()), module.build_id);
  for (Elf* elf : {program.get(), debug.get()}) {
    if (elf == nullptr) continue;
    FindSymbols(elf, lookups);
    FindSourceLines(elf, lookups);
  }
  for (Lookup& lookup : lookups) {
    if (lookup.frames.empty()) lookup.frames.emplace_back();
    // The symbol has the namespace and parameters, which debug information may lack.
    if (!lookup.symbol.empty()) lookup.frames.back().function = std::move(lookup.symbol);
    known[lookup.offset] = std::move(lookup.frames);
  }
}

void Symbolizer::AppendFrames(const NativeModule& module, uint64_t offset,
                              std::vector<Frame>& frames) const {
  const size_t first = frames.size();
  if (const auto known = modules_.find({module.path, module.build_id}); known != modules_.end()) {
    if (const auto found = known->second.find(offset); found != known->second.end()) {
      frames.insert(frames.end(), found->second.begin(), found->second.end());
    }
  }
  if (frames.size() == first) frames.emplace_back();
  for (Frame& frame : std::span(frames).subspan(first)) {
    frame.module = module.path;
    frame.offset = offset;
  }
}

}  // namespace ncclspy
