if(NCCLSPY_BUILD_COLLECTOR)
  # Jobs whose times pass through the preload's own timing code and the segment reader's.
  file(GLOB timing_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/interpose/timing/*.cc)
  add_library(timed_jobs STATIC timed_job.cc training_plan.cc ${timing_sources})
  target_link_libraries(timed_jobs PUBLIC ncclspy_analysis ncclspy_sources)
  set_target_properties(timed_jobs PROPERTIES UNITY_BUILD ${NCCLSPY_TEST_UNITY})

  add_executable(replay_trace replay_trace.cc)
  target_link_libraries(replay_trace PRIVATE timed_jobs)
  target_compile_options(replay_trace PRIVATE -O0)
  set_target_properties(replay_trace PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
