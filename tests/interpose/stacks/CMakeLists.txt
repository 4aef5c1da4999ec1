# Optimised and without frame pointers, as the libraries that call NCCL are.
add_library(ncclspy_stack_shapes STATIC shapes.cc
            ${PROJECT_SOURCE_DIR}/interpose/stacks/native_cache.cc
            ${PROJECT_SOURCE_DIR}/interpose/stacks/unwinder.cc)
target_compile_options(ncclspy_stack_shapes PRIVATE -O2 -fomit-frame-pointer)
