# The preload uses no part of the C++ runtime: no exceptions, allocator or static initialisers. It
# is always optimised, and keeps unwind tables so that its host's exceptions pass through it.
# The remaining arguments go to add_library. Tests build more copies, with sanitizers.
function(ncclspy_add_preload target)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS
       ${PROJECT_SOURCE_DIR}/interpose/*.cc ${PROJECT_SOURCE_DIR}/interpose/*.S)
  add_library(${target} SHARED ${ARGN} ${sources})
  target_compile_options(${target} PRIVATE -O2 -fno-plt -fasynchronous-unwind-tables
    "$<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions;-fno-rtti;-fno-threadsafe-statics>")
  target_link_libraries(${target} PRIVATE pthread dl)
  target_link_options(${target} PRIVATE -static-libgcc -static-libstdc++
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/interpose/exports.map
    LINKER:--as-needed,--no-undefined,-z,nodelete,-z,now,-z,relro)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ncclspy CXX_VISIBILITY_PRESET hidden
                        VISIBILITY_INLINES_HIDDEN ON)
  # One translation unit lets the compiler inline the hot path. Lint needs the files one by one.
  if(NOT DEFINED NCCLSPY_TEST_UNITY OR NCCLSPY_TEST_UNITY)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endfunction()

ncclspy_add_preload(ncclspy_preload)

install(TARGETS ncclspy_preload LIBRARY DESTINATION lib)
# The loader finds a bare name in LD_PRELOAD through its cache, which only root can refresh.
install(CODE [[
  if("$ENV{DESTDIR}" STREQUAL "" AND CMAKE_INSTALL_PREFIX MATCHES "^/usr(/local)?/?$")
    find_program(ldconfig_program ldconfig PATHS /sbin /usr/sbin)
    execute_process(COMMAND ${ldconfig_program} RESULT_VARIABLE failed ERROR_QUIET)
    if(failed)
      message(STATUS "Run ldconfig as root so that LD_PRELOAD=libncclspy.so resolves")
    endif()
  endif()
]])
