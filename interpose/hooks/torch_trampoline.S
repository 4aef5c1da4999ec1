// The exports for PyTorch's functions. They pass on every integer argument and result as it is, so
// they need none of PyTorch's types, and a call that is not observed is a plain jump.
//
// The frame names a personality routine, which the unwinder calls as an exception passes through.
// That needs no C++ runtime.
#if defined(__x86_64__) && defined(__CET__)
#include <cet.h>
#endif
#include "interpose/hooks/torch_table.h"

// Room for a TorchCall, which begins with eight argument registers and the address for a result.
#define CALL_SIZE 320
#define PC_RELATIVE 0x1b

  .text
  .set number, 0
  .macro export symbol
  .globl \symbol
  .type \symbol, %function
  .p2align 4
\symbol:
  .cfi_startproc
#if defined(__x86_64__)
  endbr64
  movl $number, %r11d
  jmp torch_trampoline
#else
  hint #34  // bti c
  mov w9, #number
  b torch_trampoline
#endif
  .cfi_endproc
  .size \symbol, . - \symbol
  .set number, number + 1
  .endm
#define NCCLSPY_EXPORT(name, observer, symbol) export symbol;
  NCCLSPY_TORCH_HOOKS(NCCLSPY_EXPORT)

  .type torch_trampoline, %function
  .p2align 4
torch_trampoline:
  .cfi_startproc
  .cfi_personality PC_RELATIVE, ncclspy_unwind_torch_call
#if defined(__x86_64__)
  pushq %rbp
  .cfi_def_cfa_offset 16
  .cfi_offset %rbp, -16
  movq %rsp, %rbp
  .cfi_def_cfa_register %rbp
  subq $(CALL_SIZE + 32), %rsp
  movq %rdi, 32(%rsp)
  movq %rsi, 40(%rsp)
  movq %rdx, 48(%rsp)
  movq %rcx, 56(%rsp)
  movq %r8, 64(%rsp)
  movq %r9, 72(%rsp)
  movq %rdi, 96(%rsp)
  leaq 32(%rsp), %rdi
  movl %r11d, %esi
  movq %rbp, %rdx
  call ncclspy_enter_torch_call
  movq %rax, %r11
  testq %rdx, %rdx
  movq 32(%rsp), %rdi
  movq 40(%rsp), %rsi
  movq 48(%rsp), %rdx
  movq 56(%rsp), %rcx
  movq 64(%rsp), %r8
  movq 72(%rsp), %r9
  jnz 1f
  .cfi_remember_state
  leave
  .cfi_def_cfa %rsp, 8
  .cfi_restore %rbp
  jmp *%r11
1:
  .cfi_restore_state
  movq 16(%rbp), %rax  // The seventh to ninth arguments, and no hooked function has more.
  movq %rax, (%rsp)
  movq 24(%rbp), %rax
  movq %rax, 8(%rsp)
  movq 32(%rbp), %rax
  movq %rax, 16(%rsp)
  call *%r11
  movq %rax, (%rsp)
  movq %rdx, 8(%rsp)
  leaq 32(%rsp), %rdi
  call ncclspy_leave_torch_call
  movq (%rsp), %rax
  movq 8(%rsp), %rdx
  leave
  .cfi_def_cfa %rsp, 8
  .cfi_restore %rbp
  ret
#elif defined(__aarch64__)
  stp x29, x30, [sp, #-16]!
  .cfi_def_cfa_offset 16
  .cfi_offset x29, -16
  .cfi_offset x30, -8
  mov x29, sp
  .cfi_def_cfa_register x29
  sub sp, sp, #(CALL_SIZE + 16)
  stp x0, x1, [sp, #16]
  stp x2, x3, [sp, #32]
  stp x4, x5, [sp, #48]
  stp x6, x7, [sp, #64]
  str x8, [sp, #80]
  add x0, sp, #16
  mov w1, w9
  mov x2, x29
  bl ncclspy_enter_torch_call
  mov x16, x0
  mov x17, x1
  ldp x0, x1, [sp, #16]
  ldp x2, x3, [sp, #32]
  ldp x4, x5, [sp, #48]
  ldp x6, x7, [sp, #64]
  ldr x8, [sp, #80]
  cbnz x17, 1f
  .cfi_remember_state
  mov sp, x29
  ldp x29, x30, [sp], #16
  .cfi_def_cfa sp, 0
  .cfi_restore x29
  .cfi_restore x30
  br x16
1:
  .cfi_restore_state
  blr x16
  stp x0, x1, [sp]
  add x0, sp, #16
  bl ncclspy_leave_torch_call
  ldp x0, x1, [sp]
  mov sp, x29
  ldp x29, x30, [sp], #16
  .cfi_def_cfa sp, 0
  .cfi_restore x29
  .cfi_restore x30
  ret
#endif
  .cfi_endproc
  .size torch_trampoline, . - torch_trampoline

  .section .note.GNU-stack, "", %progbits
