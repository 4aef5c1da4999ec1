// The real dlsym and dlopen find their caller by its return address: for RTLD_NEXT, RTLD_DEFAULT
// and its search path. So these must jump to them rather than call them, which no compiler promises.
#if defined(__x86_64__) && defined(__CET__)
#include <cet.h>
#endif

.macro TRAMPOLINE name, route
  .globl \name
  .type \name, %function
  .p2align 4
\name:
  .cfi_startproc
#if defined(__x86_64__)
  endbr64
  movq (%rsp), %rdx
  subq $24, %rsp
  .cfi_adjust_cfa_offset 24
  movq %rdi, (%rsp)
  movq %rsi, 8(%rsp)
  call \route
  movq (%rsp), %rdi
  movq 8(%rsp), %rsi
  addq $24, %rsp
  .cfi_adjust_cfa_offset -24
  testq %rax, %rax
  jz 1f
  jmp *%rax
1:
  movq %rdx, %rax
  ret
#elif defined(__aarch64__)
  hint #34  // bti c
  stp x29, x30, [sp, #-32]!
  .cfi_def_cfa_offset 32
  .cfi_offset x29, -32
  .cfi_offset x30, -24
  mov x29, sp
  stp x0, x1, [sp, #16]
  mov x2, x30
  bl \route
  mov x16, x0
  mov x17, x1
  ldp x0, x1, [sp, #16]
  ldp x29, x30, [sp], #32
  .cfi_def_cfa_offset 0
  .cfi_restore x29
  .cfi_restore x30
  cbz x16, 1f
  br x16
1:
  mov x0, x17
  ret
#endif
  .cfi_endproc
  .size \name, . - \name
.endm

  .text
  TRAMPOLINE dlsym, ncclspy_route_dlsym
  TRAMPOLINE dlopen, ncclspy_route_dlopen

  .section .note.GNU-stack, "", %progbits
