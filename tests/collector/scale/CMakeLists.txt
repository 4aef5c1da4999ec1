add_executable(make_snapshots make_snapshots.cc)
target_link_libraries(make_snapshots PRIVATE generated_jobs)
add_executable(play_nodes play_nodes.cc)
target_link_libraries(play_nodes PRIVATE ncclspy_operate)
set_target_properties(make_snapshots play_nodes PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
