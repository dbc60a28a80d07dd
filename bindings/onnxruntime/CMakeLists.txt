# ONNX Runtime's C interface. The Python module has it too, for the libraries of operators that call it.
file(GLOB interface_sources CONFIGURE_DEPENDS *.cc)
add_library(ferrule_onnxruntime_interface OBJECT ${interface_sources})
target_include_directories(ferrule_onnxruntime_interface PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src
                                                                ${PROJECT_SOURCE_DIR}/bindings)
ferrule_batch_sources(ferrule_onnxruntime_interface)
target_compile_definitions(ferrule_onnxruntime_interface PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")

# libonnxruntime.so holds the whole engine, so it is the one file to copy. Its folder is on nobody's search path unless
# they ask.
set(folder ${PROJECT_BINARY_DIR}/onnxruntime)
add_library(ferrule_onnxruntime SHARED exports/exports.cc)
target_link_libraries(ferrule_onnxruntime PRIVATE ferrule_onnxruntime_interface ferrule)
set_target_properties(ferrule_onnxruntime PROPERTIES OUTPUT_NAME onnxruntime LIBRARY_OUTPUT_DIRECTORY ${folder}
                                                     RUNTIME_OUTPUT_DIRECTORY ${folder})
set(onnxruntime_targets ferrule_onnxruntime PARENT_SCOPE)
if(WIN32)
  set_target_properties(ferrule_onnxruntime PROPERTIES PREFIX "")
  target_sources(ferrule_onnxruntime PRIVATE exports/onnxruntime.def)
  return()
endif()
if(NOT SKBUILD)  # A wheel cannot hold links.
  set_target_properties(ferrule_onnxruntime PROPERTIES SOVERSION 1)
endif()
if(APPLE)
  return()
endif()

# A program that was linked with the original asks for that release's symbol version. Our symbols have none, and so
# serve for any version that the library names.
set(versions "FERRULE { local: _Z*; };\n")
foreach(minor RANGE 1 40)
  foreach(patch RANGE 0 5)
    string(APPEND versions "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT versions.map CONTENT "${versions}")
target_link_options(ferrule_onnxruntime PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/versions.map
                                                ${hides_archives} ${stays_loaded})

add_library(ferrule_redirect MODULE redirect/redirect.c)
target_link_libraries(ferrule_redirect PRIVATE ${CMAKE_DL_LIBS})
# It runs before any sanitizer's library could be loaded.
set_target_properties(ferrule_redirect PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder} COMPILE_OPTIONS "" LINK_OPTIONS "")
add_dependencies(ferrule_redirect ferrule_onnxruntime)
set(onnxruntime_targets ferrule_onnxruntime ferrule_redirect PARENT_SCOPE)
