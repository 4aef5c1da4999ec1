# The simulated GPU. Programs link ncclspy_sim_nccl, ncclspy_sim_cudart and ncclspy_sim_cuda;
# the target ncclspy_sim builds everything.
find_package(Threads REQUIRED)

ncclspy_header_version(version ${CUDA_INCLUDE_DIR}/cuda_runtime_api.h CUDART_VERSION)
math(EXPR cuda_major "${version} / 1000")

set(sim_folder lib/ncclspy/sim)
add_custom_target(ncclspy_sim)

# Builds the library `file` from the sources that match the remaining arguments.
function(ncclspy_sim_library name file)
  set(target ncclspy_sim_${name})
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${target} SHARED ${sources})
  # The file is named by its soname alone, since a wheel cannot hold symbolic links.
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} PREFIX "" SUFFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${sim_folder}
                        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:C>:-Wno-unused-parameter>)
  # An RPATH, unlike a RUNPATH, beats an LD_LIBRARY_PATH that holds the real libraries.
  target_link_options(${target} PUBLIC LINKER:--disable-new-dtags)
  target_link_libraries(${target} PUBLIC ncclspy::nvidia_headers)
  add_dependencies(ncclspy_sim ${target})
  install(TARGETS ${target} LIBRARY DESTINATION ${sim_folder})
endfunction()

# Exports only the symbols that match `patterns`, under `version` if it is not empty.
function(ncclspy_sim_exports name version patterns)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${name}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "${version} { global: ${patterns}; local: *; };\n")
  target_link_options(ncclspy_sim_${name} PRIVATE LINKER:--version-script=${script})
endfunction()

ncclspy_sim_library(gpu libncclspy_sim_gpu.so gpu/*.cc)
target_link_libraries(ncclspy_sim_gpu PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

ncclspy_sim_library(cuda libcuda.so.1 cuda/driver.cc)
ncclspy_sim_exports(cuda "" "cu*")

ncclspy_sim_library(cudart libcudart.so.${cuda_major} cuda/runtime_*.cc cuda/runtime_*.c)
ncclspy_sim_exports(cudart libcudart.so.${cuda_major} "cuda*; __cuda*")

ncclspy_sim_library(nccl libnccl.so.2 nccl/*.cc nccl/*.c)
ncclspy_sim_exports(nccl "" "nccl*; pnccl*")

foreach(name IN ITEMS cuda cudart nccl)
  target_link_libraries(ncclspy_sim_${name} PRIVATE ncclspy_sim_gpu Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
# Only NCCL calls itself through the PLT.
target_link_options(ncclspy_sim_cuda PRIVATE LINKER:-Bsymbolic-functions)
target_link_options(ncclspy_sim_cudart PRIVATE LINKER:-Bsymbolic-functions)
# Both load the driver with dlopen.
add_dependencies(ncclspy_sim_cudart ncclspy_sim_cuda)
add_dependencies(ncclspy_sim_nccl ncclspy_sim_cuda)
if(NOT DEFINED NCCLSPY_TEST_UNITY OR NCCLSPY_TEST_UNITY)
  set_target_properties(ncclspy_sim_gpu ncclspy_sim_cudart ncclspy_sim_nccl PROPERTIES
                        UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

foreach(name IN ITEMS cublas cublasLt)
  ncclspy_sim_library(${name} lib${name}.so.${cuda_major} cuda/cublas.c)
  ncclspy_sim_exports(${name} lib${name}.so.${cuda_major} "cublas*")
  target_compile_definitions(ncclspy_sim_${name} PRIVATE CUDA_MAJOR=${cuda_major})
endforeach()

ncclspy_sim_library(redirect redirect.so redirect.c)
target_link_libraries(ncclspy_sim_redirect PRIVATE ${CMAKE_DL_LIBS})

# For PYTHONPATH: lets PyTorch compute.
foreach(file IN ITEMS sitecustomize.py ncclspy_sim_kernels.py)
  configure_file(python/${file} ${PROJECT_BINARY_DIR}/${sim_folder}/python/${file} COPYONLY)
  install(FILES python/${file} DESTINATION ${sim_folder}/python)
endforeach()

# Unoptimised and with debug information, so that the demo's verdict has the job's lines.
add_executable(ncclspy_demo_job demo/train.cc)
target_link_libraries(ncclspy_demo_job PRIVATE ncclspy_sim_nccl ncclspy_sim_cudart)
target_compile_options(ncclspy_demo_job PRIVATE -O0 -g -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
set_target_properties(ncclspy_demo_job PROPERTIES OUTPUT_NAME demo-job
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${sim_folder}
                      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
add_dependencies(ncclspy_sim ncclspy_demo_job)
# As a plain file, which `cmake --install --strip` leaves whole.
install(PROGRAMS $<TARGET_FILE:ncclspy_demo_job> DESTINATION ${sim_folder})
