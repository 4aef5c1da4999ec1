if(NOT TARGET ncclspy_sim)
  return()
endif()
find_package(Threads REQUIRED)

set(folder ${PROJECT_BINARY_DIR}/tests/transport)
add_custom_target(transport_programs)

add_executable(steps_job steps_job.cc)
target_link_libraries(steps_job PRIVATE ncclspy_sim_nccl ncclspy_sim_cudart)

# With NCCL inside the program, where no preload can interpose its calls.
get_target_property(nccl_sources ncclspy_sim_nccl SOURCES)
add_library(sim_nccl_static STATIC ${nccl_sources})
target_compile_options(sim_nccl_static PRIVATE $<$<COMPILE_LANGUAGE:C>:-Wno-unused-parameter>)
target_link_libraries(sim_nccl_static PUBLIC ncclspy_sim_gpu Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(sim_nccl_static PROPERTIES UNITY_BUILD ${NCCLSPY_TEST_UNITY}
                      UNITY_BUILD_BATCH_SIZE 0)
add_executable(steps_job_static steps_job.cc)
target_link_libraries(steps_job_static PRIVATE sim_nccl_static ncclspy_sim_cudart)
target_link_options(steps_job_static PRIVATE LINKER:--exclude-libs,ALL)

set_target_properties(steps_job steps_job_static PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder})
add_dependencies(transport_programs steps_job steps_job_static)

# The last also poses as a network plugin.
foreach(variant IN ITEMS 3 4 5 8 5net)
  string(SUBSTRING ${variant} 0 1 version)
  set(target other_profiler_v${variant})
  add_library(${target} MODULE other_profiler.cc)
  target_compile_definitions(${target} PRIVATE INTERFACE_VERSION=${version})
  # Its counts and its thread outlive the last communicator.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete)
  target_link_libraries(${target} PRIVATE Threads::Threads)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME nccl-profiler-other${variant}
                        LIBRARY_OUTPUT_DIRECTORY ${folder})
  add_dependencies(transport_programs ${target})
endforeach()
target_compile_definitions(other_profiler_v5net PRIVATE WITH_NETWORK)
