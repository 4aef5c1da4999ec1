# Optimised and without frame pointers, as the libraries that call NCCL are. It is a library of its
# own because the unwinder needs a private libgcc.
set(preload ${PROJECT_SOURCE_DIR}/interpose)
add_library(ncclspy_stack_shapes SHARED shapes.cc ${preload}/base/loader.cc
            ${preload}/base/memory.cc
            ${preload}/stacks/frame_rule.cc ${preload}/stacks/native_cache.cc
            ${preload}/stacks/unwinder.cc)
target_compile_options(ncclspy_stack_shapes PRIVATE -O2 -fomit-frame-pointer -fno-exceptions)
target_link_options(ncclspy_stack_shapes PRIVATE -static-libgcc)
set_target_properties(ncclspy_stack_shapes PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
