// The loaded libnccl: its symbol table, and the calls that its own functions make.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

namespace ncclspy::rig {

class Library {
 public:
  struct Symbol {
    std::string_view name;
    uint8_t* address;
    size_t size;
  };
  // From the address that is called now to the function to call instead.
  using Redirections = std::map<const uint8_t*, void*>;

  Library();

  const std::vector<Symbol>& symbols() const { return symbols_; }
  // The first symbol whose name starts so.
  const Symbol& Find(std::string_view prefix) const;
  // The stub through which the library calls a function of libc.
  const uint8_t* FindImport(std::string_view name) const;
  // The functions compiled from NCCL's source. The CUDA runtime's are not among them.
  const std::vector<Symbol>& own_functions() const { return own_functions_; }

  // Rewrites the direct calls and jumps in `callers`, and returns how many. No other thread may be
  // in the library.
  size_t Redirect(const std::vector<Symbol>& callers, const Redirections& redirections) const;

 private:
  uint8_t* MapNearby(size_t size) const;

  uint8_t* base_ = nullptr;
  std::vector<Symbol> symbols_;
  std::vector<Symbol> own_functions_;
  std::map<std::string_view, const uint8_t*> imports_;
};

}  // namespace ncclspy::rig
