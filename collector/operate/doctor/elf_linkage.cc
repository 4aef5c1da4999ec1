#include "collector/operate/doctor/elf_linkage.h"

#include <fcntl.h>
#include <gelf.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <string_view>

#include "collector/base/files.h"

namespace ncclspy {
namespace {

// A message of NCCL's own, which betrays a copy of it also in a stripped file.
constexpr std::string_view kNcclMessage = "Bootstrap : no socket interface found";

NcclLinkage LinkageInSymbols(Elf* elf, Elf_Scn* section, const GElf_Shdr& header) {
  Elf_Data* data = elf_getdata(section, nullptr);
  GElf_Sym symbol;
  for (int i = 0; gelf_getsym(data, i, &symbol) != nullptr; ++i) {
    const char* name = elf_strptr(elf, header.sh_link, symbol.st_name);
    if (name == nullptr) continue;
    // Stubs that load NCCL define the plain names too. XLA's also has the profiling ones, as
    // trampolines without a size.
    if (symbol.st_shndx != SHN_UNDEF && symbol.st_size != 0 &&
        std::strcmp(name, "pncclAllReduce") == 0) {
      return NcclLinkage::kStatic;
    }
    const std::string_view text = name;
    if (symbol.st_shndx == SHN_UNDEF &&
        (text.starts_with("ncclCommInit") || text == "ncclAllReduce" || text == "ncclSend")) {
      return NcclLinkage::kShared;
    }
  }
  return NcclLinkage::kNone;
}

bool DefinesSymbol(Elf* elf, Elf_Scn* section, const GElf_Shdr& header, const char* wanted) {
  Elf_Data* data = elf_getdata(section, nullptr);
  GElf_Sym symbol;
  for (int i = 0; gelf_getsym(data, i, &symbol) != nullptr; ++i) {
    const char* name = elf_strptr(elf, header.sh_link, symbol.st_name);
    if (name != nullptr && symbol.st_shndx != SHN_UNDEF && std::strcmp(name, wanted) == 0)
      return true;
  }
  return false;
}

NcclLinkage LinkageInText(Elf_Scn* section) {
  const Elf_Data* data = elf_rawdata(section, nullptr);
  const auto holds = [&](std::string_view text) {
    return data != nullptr && data->d_buf != nullptr &&
           memmem(data->d_buf, data->d_size, text.data(), text.size()) != nullptr;
  };
  if (holds(kNcclMessage)) return NcclLinkage::kStatic;
  return holds("libnccl.so") || holds("librccl.so") || holds("ncclCommInitRank")
             ? NcclLinkage::kLoadedAtRunTime
             : NcclLinkage::kNone;
}

}  // namespace

absl::StatusOr<ElfFacts> ReadElfFacts(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.valid()) return SystemError("cannot read " + path);
  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, decltype(&elf_end)> elf(
      elf_begin(file.get(), ELF_C_READ_MMAP, nullptr), elf_end);
  if (elf_kind(elf.get()) != ELF_K_ELF)
    return absl::InvalidArgumentError(path + " is not a program");

  const std::string name = Path(path).filename();
  ElfFacts facts{.is_nccl_itself = name.starts_with("libnccl") || name.starts_with("librccl")};
  GElf_Phdr segment;
  for (int i = 0; gelf_getphdr(elf.get(), i, &segment) != nullptr; ++i) {
    facts.has_dynamic_loader |= segment.p_type == PT_INTERP;
  }
  size_t names = 0;
  elf_getshdrstrndx(elf.get(), &names);
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf.get(), section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr) continue;
    const char* title = elf_strptr(elf.get(), names, header.sh_name);
    if (header.sh_type == SHT_DYNSYM) {
      facts.exports_dlsym = DefinesSymbol(elf.get(), section, header, "dlsym");
      facts.exports_asan_options =
          DefinesSymbol(elf.get(), section, header, "__asan_default_options");
    }
    if (header.sh_type == SHT_DYNSYM || header.sh_type == SHT_SYMTAB) {
      facts.linkage = std::max(facts.linkage, LinkageInSymbols(elf.get(), section, header));
    } else if (title != nullptr && std::strcmp(title, ".rodata") == 0) {
      facts.linkage = std::max(facts.linkage, LinkageInText(section));
    }
  }
  return facts;
}

}  // namespace ncclspy
