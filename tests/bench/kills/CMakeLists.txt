if(NOT TARGET ncclspy_sim)
  return()
endif()

add_executable(doomed_rank doomed_rank.cc)
target_link_libraries(doomed_rank PRIVATE ncclspy_sim_nccl ncclspy_sim_cudart)
set_target_properties(doomed_rank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
