ncclspy_unit_test(sources_test ncclspy_sources ${CMAKE_DL_LIBS})
target_compile_definitions(sources_test PRIVATE SYMBOL_SAMPLE="$<TARGET_FILE:symbol_sample>"
                           FAKE_NVML="$<TARGET_FILE:fake_nvml>")
add_dependencies(sources_test symbol_sample fake_nvml)

add_library(fake_nvml MODULE samples/fake_nvml.cc)
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/nvml)

add_library(symbol_sample MODULE samples/symbol_sample.cc)
target_compile_options(symbol_sample PRIVATE -g)
target_link_options(symbol_sample PRIVATE -Wl,--build-id=0x0123456789abcdef)
set_target_properties(symbol_sample PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
