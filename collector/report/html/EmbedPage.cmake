# Joins page/ into one HTML template, as the generated header collector/report/html/page_template.h.
set(page_folder ${CMAKE_CURRENT_LIST_DIR}/page)
set(page_script "")
foreach(name elements.js stacks.js timeline.js wait_graph.js hops.js slowdown.js report.js)
  file(READ ${page_folder}/${name} part)
  string(APPEND page_script "${part}\n")
endforeach()
file(READ ${page_folder}/style.css page_style)
file(READ ${page_folder}/index.html page)
string(REPLACE "{{style}}" "${page_style}" page "${page}")
string(REPLACE "{{script}}" "${page_script}" page "${page}")

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/collector/report/html/page_template.h @ONLY
     CONTENT "#pragma once\n\nnamespace ncclspy {\ninline constexpr char kPageTemplate[] = R\"page(@page@)page\";\n}\n")
file(GLOB page_files ${page_folder}/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
