#include "tests/real_nccl/stand_ins/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "tests/real_nccl/stand_ins/settings.h"

namespace ncclspy::rig {
namespace {

constexpr uint8_t kCallOpcode = 0xE8;
constexpr uint8_t kJumpOpcode = 0xE9;
constexpr size_t kCallBytes = 5;
constexpr uint8_t kIndirectJump[] = {0xFF, 0x25};  // Followed by the distance to a pointer.
constexpr size_t kIndirectJumpBytes = 6;
constexpr size_t kStubBytes = 16;
constexpr uintptr_t kPageBytes = 4096;

// Stays mapped, since the symbols' names point into it.
class ElfFile {
 public:
  explicit ElfFile(const char* path) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    void* mapped = mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
    if (mapped == MAP_FAILED) Die(std::string("cannot read ") + path);
    close(file);
    bytes_ = static_cast<const char*>(mapped);
  }

  const Elf64_Shdr& Section(std::string_view name) const {
    const auto* header = reinterpret_cast<const Elf64_Ehdr*>(bytes_);
    const std::span all(reinterpret_cast<const Elf64_Shdr*>(bytes_ + header->e_shoff),
                        header->e_shnum);
    for (const Elf64_Shdr& section : all) {
      if (name == bytes_ + all[header->e_shstrndx].sh_offset + section.sh_name) return section;
    }
    Die("this libnccl has no section " + std::string(name));
  }

  template <typename T>
  std::span<const T> Table(std::string_view name) const {
    const Elf64_Shdr& section = Section(name);
    return {reinterpret_cast<const T*>(bytes_ + section.sh_offset), section.sh_size / sizeof(T)};
  }

 private:
  const char* bytes_;
};

// The target of an instruction whose last four bytes, before `end`, are a distance.
const uint8_t* RelativeTarget(const uint8_t* end) {
  int32_t distance = 0;
  std::memcpy(&distance, end - sizeof distance, sizeof distance);
  return end + distance;
}

void SetRelativeTarget(uint8_t* end, const uint8_t* target) {
  const auto distance = static_cast<int32_t>(target - end);
  if (distance != target - end) Die("a stub is out of a call's reach");
  std::memcpy(end - sizeof distance, &distance, sizeof distance);
}

void Protect(const uint8_t* begin, const uint8_t* end, int protection) {
  const uintptr_t page = reinterpret_cast<uintptr_t>(begin) / kPageBytes * kPageBytes;
  const size_t size = reinterpret_cast<uintptr_t>(end) - page;
  if (mprotect(reinterpret_cast<void*>(page), size, protection) != 0) Die("cannot change code");
}

// The runtime's functions all have plain C names, and none starts like these.
bool IsOwnFunction(std::string_view name) {
  return name.starts_with("_Z") || name.starts_with("nccl") || name.starts_with("pnccl");
}

}  // namespace

Library::Library() {
  void* handle = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD);
  const link_map* loaded = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, &loaded) != 0) Die("no libnccl.so.2");
  base_ = reinterpret_cast<uint8_t*>(loaded->l_addr);
  const ElfFile file(loaded->l_name);

  const char* names = file.Table<char>(".strtab").data();
  for (const Elf64_Sym& entry : file.Table<Elf64_Sym>(".symtab")) {
    if (entry.st_shndx == SHN_UNDEF || entry.st_size == 0) continue;
    const Symbol& symbol =
        symbols_.emplace_back(Symbol{names + entry.st_name, base_ + entry.st_value, entry.st_size});
    if (ELF64_ST_TYPE(entry.st_info) == STT_FUNC && IsOwnFunction(symbol.name)) {
      own_functions_.push_back(symbol);
    }
  }

  // The first stub belongs to the loader, and the others follow the order of their relocations.
  const uint8_t* stub = base_ + file.Section(".plt").sh_addr;
  const char* import_names = file.Table<char>(".dynstr").data();
  const auto import_symbols = file.Table<Elf64_Sym>(".dynsym");
  for (const Elf64_Rela& relocation : file.Table<Elf64_Rela>(".rela.plt")) {
    stub += kStubBytes;
    if (RelativeTarget(stub + kIndirectJumpBytes) != base_ + relocation.r_offset) continue;
    imports_[import_names + import_symbols[ELF64_R_SYM(relocation.r_info)].st_name] = stub;
  }
}

const Library::Symbol& Library::Find(std::string_view prefix) const {
  for (const Symbol& symbol : symbols_) {
    // GCC names the rarely run part of a function NAME.cold.
    const bool is_part = symbol.name.find('.') != std::string_view::npos;
    if (symbol.name.starts_with(prefix) && !is_part) return symbol;
  }
  Die("this libnccl has no symbol " + std::string(prefix));
}

const uint8_t* Library::FindImport(std::string_view name) const {
  const auto found = imports_.find(name);
  if (found == imports_.end()) Die("this libnccl does not import " + std::string(name));
  return found->second;
}

uint8_t* Library::MapNearby(size_t size) const {
  constexpr ptrdiff_t kStride = 1 << 20;
  for (ptrdiff_t below = kStride; below < 1 << 30; below += kStride) {
    void* mapped = mmap(base_ - below, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (mapped == base_ - below) return base_ - below;
    if (mapped != MAP_FAILED) munmap(mapped, size);  // An old kernel takes the address as a hint.
  }
  Die("no free address near libnccl");
}

size_t Library::Redirect(const std::vector<Symbol>& callers,
                         const Redirections& redirections) const {
  // A call reaches only 2 GiB, so it goes to a nearby stub that jumps through a pointer.
  uint8_t* const first_stub = MapNearby(redirections.size() * kStubBytes);
  uint8_t* stub = first_stub;
  std::map<const uint8_t*, const uint8_t*> stubs;
  for (const auto& [target, replacement] : redirections) {
    std::ranges::copy(kIndirectJump, stub);
    std::memcpy(stub + kIndirectJumpBytes, &replacement, sizeof replacement);
    stubs[target] = stub;
    stub += kStubBytes;
  }
  Protect(first_stub, stub, PROT_READ | PROT_EXEC);

  // Instructions are not decoded. Other bytes would have to spell the exact distance to a target.
  size_t rewritten = 0;
  for (const Symbol& caller : callers) {
    for (size_t offset = 0; offset + kCallBytes <= caller.size; ++offset) {
      uint8_t* const call = caller.address + offset;
      if (*call != kCallOpcode && *call != kJumpOpcode) continue;
      const auto found = stubs.find(RelativeTarget(call + kCallBytes));
      if (found == stubs.end()) continue;
      Protect(call, call + kCallBytes, PROT_READ | PROT_WRITE);
      SetRelativeTarget(call + kCallBytes, found->second);
      Protect(call, call + kCallBytes, PROT_READ | PROT_EXEC);
      ++rewritten;
    }
  }
  return rewritten;
}

}  // namespace ncclspy::rig
