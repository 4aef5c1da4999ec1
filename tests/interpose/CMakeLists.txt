if(NOT TARGET ncclspy_sim)
  return()
endif()

add_subdirectory(stacks)

# Linked ahead of the simulator, the preload takes the place that LD_PRELOAD would give it.
ncclspy_unit_test(preload_test ncclspy_preload ncclspy_sim_nccl ncclspy_sim_cudart ncclspy_sim_cuda
                  ncclspy_stack_shapes ${CMAKE_DL_LIBS})
set_target_properties(preload_test PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

# Small libraries in NCCL's place, and a module that is linked to one.
add_library(other_nccl SHARED libraries/other_nccl.c)
add_library(other_nccl_user MODULE libraries/other_nccl_user.c)
target_link_libraries(other_nccl_user PRIVATE other_nccl ${CMAKE_DL_LIBS})
add_library(rccl SHARED libraries/other_nccl.c libraries/rccl_calls.c)
add_library(vccl SHARED libraries/other_nccl.c libraries/vccl_calls.c)
add_library(instant_nccl SHARED libraries/instant_nccl.c)
add_library(native_paths MODULE libraries/native_paths.c)
set_target_properties(other_nccl other_nccl_user rccl vccl instant_nccl native_paths PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(preload_test other_nccl_user rccl vccl instant_nccl)
target_compile_definitions(preload_test PRIVATE OTHER_NCCL="$<TARGET_FILE:other_nccl>"
                           OTHER_NCCL_USER="$<TARGET_FILE:other_nccl_user>")

# Stands in for PyTorch: as its wheels are, with a function renamed, and bound to itself.
foreach(variant IN ITEMS small renamed symbolic)
  add_library(${variant}_torch SHARED libraries/small_torch.cc)
  set_target_properties(${variant}_torch PROPERTIES NO_SONAME ON
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_options(${variant}_torch PRIVATE LINKER:-soname,libtorch_cpu.so)
  add_dependencies(preload_test ${variant}_torch)
  string(TOUPPER ${variant}_torch macro)
  target_compile_definitions(preload_test PRIVATE ${macro}="$<TARGET_FILE:${variant}_torch>")
endforeach()
target_compile_definitions(renamed_torch PRIVATE RENAMED)
target_link_options(symbolic_torch PRIVATE LINKER:-Bsymbolic)

# Left out of the lint tree, where they would only have every file checked three times.
if(NCCLSPY_TEST_UNITY)
  foreach(sanitizers IN ITEMS address,undefined thread)
    string(REGEX MATCH "^[a-z]+" name ${sanitizers})
    ncclspy_add_preload(preload_${name} EXCLUDE_FROM_ALL)
    target_compile_options(preload_${name} PRIVATE -O1 -g1 -fsanitize=${sanitizers}
                           -fno-sanitize-recover=all)
    target_link_options(preload_${name} PRIVATE -fsanitize=${sanitizers})
    set_target_properties(preload_${name} PROPERTIES
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/${name})
  endforeach()
endif()
