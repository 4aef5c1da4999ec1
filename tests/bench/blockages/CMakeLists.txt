add_executable(profiler_callbacks callbacks.cc)
target_link_libraries(profiler_callbacks PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(profiler_callbacks PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
