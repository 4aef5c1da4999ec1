if(NCCLSPY_BUILD_COLLECTOR)
  # Makes one rank's calls under the real preload, on an NCCL that does nothing.
  add_library(replay_nccl SHARED replay/nccl.c)
  add_executable(replay_rank replay/rank.cc)
  target_link_libraries(replay_rank PRIVATE replay_nccl)
  target_compile_options(replay_rank PRIVATE -O0)

  # The analysis's property tests use the generator too.
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX /main.cc)
  add_library(generated_jobs STATIC ${sources})
  target_link_libraries(generated_jobs PUBLIC ncclspy_analysis ncclspy_sources)
  target_compile_options(generated_jobs PRIVATE -O1)
  target_compile_definitions(generated_jobs PRIVATE PRELOAD="$<TARGET_FILE:ncclspy_preload>"
                             REPLAY_RANK="$<TARGET_FILE:replay_rank>")
  add_dependencies(generated_jobs ncclspy_preload replay_rank)
  set_target_properties(generated_jobs PROPERTIES UNITY_BUILD ${NCCLSPY_TEST_UNITY} UNITY_BUILD_BATCH_SIZE 5)

  add_executable(accuracy_bench main.cc)
  target_link_libraries(accuracy_bench PRIVATE generated_jobs)
  set_target_properties(accuracy_bench replay_rank replay_nccl PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # The target of 3 is not met yet (docs/benchmarks.md), so this guards against getting worse.
  add_test(NAME accuracy_slice COMMAND accuracy_bench --jobs 1000 --innocent 7)
endif()
