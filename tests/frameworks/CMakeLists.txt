add_library(loopback_only MODULE loopback_only.c)
set_target_properties(loopback_only PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
