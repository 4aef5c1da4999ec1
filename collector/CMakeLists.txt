find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(archive REQUIRED IMPORTED_TARGET GLOBAL libarchive>=3.3.3)
pkg_check_modules(dw REQUIRED IMPORTED_TARGET GLOBAL libdw libelf)
pkg_check_modules(rapidjson REQUIRED IMPORTED_TARGET GLOBAL RapidJSON)
pkg_check_modules(re2 REQUIRED IMPORTED_TARGET GLOBAL re2)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET GLOBAL zlib)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET GLOBAL libzstd)

# Builds a folder as the library ncclspy_<layer>. The remaining arguments are its dependencies.
function(ncclspy_layer layer)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cc)
  add_library(ncclspy_${layer} STATIC ${sources})
  if(NCCLSPY_UNITY)
    set_target_properties(ncclspy_${layer} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
  endif()
  target_link_libraries(ncclspy_${layer} PUBLIC ${ARGN})
endfunction()

ncclspy_layer(model absl::strings absl::str_format absl::flat_hash_map absl::flat_hash_set
              absl::inlined_vector absl::statusor absl::cleanup absl::time PkgConfig::utf8proc Threads::Threads)
ncclspy_layer(base ncclspy_model)
ncclspy_layer(sources ncclspy_base PkgConfig::archive PkgConfig::dw PkgConfig::rapidjson
              PkgConfig::re2 PkgConfig::zlib PkgConfig::zstd nlohmann_json::nlohmann_json
              ${CMAKE_DL_LIBS})
# These see every line of a log, and in a large batch GCC stops inlining their small helpers.
set_source_files_properties(sources/log/lines/line_prefix.cc sources/log/lines/line_splitter.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Likewise for every entry of a dump.
set_source_files_properties(sources/flight_recorder/dump.cc sources/flight_recorder/pickle.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
ncclspy_layer(analysis ncclspy_model)
ncclspy_layer(report ncclspy_model nlohmann_json::nlohmann_json)
ncclspy_layer(operate ncclspy_sources ncclspy_analysis ncclspy_report ${CMAKE_DL_LIBS})
target_include_directories(ncclspy_model INTERFACE ${PROJECT_BINARY_DIR}/generated)

include(report/html/EmbedPage.cmake)
install(FILES ${PROJECT_SOURCE_DIR}/docs/report.schema.json ${PROJECT_SOURCE_DIR}/docs/alerts.yml
        DESTINATION share/ncclspy)
