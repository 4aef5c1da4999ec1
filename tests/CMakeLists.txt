find_package(GTest REQUIRED)
option(NCCLSPY_TEST_UNITY "Compile unit tests in batches" ON)

# Adds a GoogleTest program from the tests in this folder and below. The remaining arguments are its
# libraries.
function(ncclspy_unit_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc */*_test.cc)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE GTest::gmock GTest::gtest_main ${ARGN})
  # Parsing GoogleTest once and not optimising it keeps the build short.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ${NCCLSPY_TEST_UNITY} UNITY_BUILD_BATCH_SIZE 6
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
if(NCCLSPY_BUILD_COLLECTOR)
  file(GLOB_RECURSE collector_folders CONFIGURE_DEPENDS collector/*/CMakeLists.txt)
endif()
foreach(list_file IN LISTS folders collector_folders)
  get_filename_component(folder ${list_file} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
