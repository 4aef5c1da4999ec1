if(NOT TARGET ncclspy_sim OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  return()
endif()
find_package(Threads REQUIRED)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/real_nccl)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/real_nccl)
add_custom_target(real_nccl_rig)

add_library(rig_nvml SHARED nvml.cc)
set_target_properties(rig_nvml PROPERTIES OUTPUT_NAME libnvidia-ml.so.1 PREFIX "" SUFFIX "")

file(GLOB sources CONFIGURE_DEPENDS stand_ins/*.cc)
add_library(rig_library OBJECT ${sources})
target_link_libraries(rig_library PUBLIC ncclspy::nvidia_headers Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(rig_library PROPERTIES UNITY_BUILD ${NCCLSPY_TEST_UNITY} UNITY_BUILD_BATCH_SIZE 0)

# The simulator's libnccl only satisfies the linker. It is named by file, and found through a
# RUNPATH, so that LD_LIBRARY_PATH can put NVIDIA's in its place.
foreach(name IN ITEMS traffic lifetimes)
  add_executable(rig_${name} programs/${name}.cc)
  target_compile_options(rig_${name} PRIVATE -g)
  target_link_options(rig_${name} PRIVATE LINKER:--enable-new-dtags LINKER:--no-as-needed
                      LINKER:-rpath,$<TARGET_FILE_DIR:ncclspy_sim_cudart>)
  target_link_libraries(rig_${name} PRIVATE rig_library rig_nvml $<TARGET_FILE:ncclspy_sim_nccl>
                        $<TARGET_FILE:ncclspy_sim_cudart>)
  add_dependencies(rig_${name} ncclspy_sim_nccl ncclspy_sim_cudart)
  add_dependencies(real_nccl_rig rig_${name})
endforeach()
