# libonnxruntime.so: ONNX Runtime's C interface over ferrule.h. Its folder is on nobody's search path unless they ask.
file(GLOB shim_sources CONFIGURE_DEPENDS *.cc)
add_library(ferrule_onnxruntime SHARED ${shim_sources})
target_include_directories(ferrule_onnxruntime PRIVATE ${PROJECT_SOURCE_DIR}/src)  # For the queue of asynchronous runs.
target_link_libraries(ferrule_onnxruntime PRIVATE ferrule_shared)
ferrule_batch_sources(ferrule_onnxruntime)
target_compile_definitions(ferrule_onnxruntime PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")
set_target_properties(ferrule_onnxruntime PROPERTIES OUTPUT_NAME onnxruntime SOVERSION 1 INSTALL_RPATH $ORIGIN/../..
                                                     LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/onnxruntime)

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
                                                LINKER:--no-undefined LINKER:-z,nodelete)

add_library(ferrule_redirect MODULE redirect/redirect.c)
target_link_libraries(ferrule_redirect PRIVATE ${CMAKE_DL_LIBS})
# It runs before any sanitizer's library could be loaded.
set_target_properties(ferrule_redirect PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/onnxruntime COMPILE_OPTIONS "" LINK_OPTIONS "")
add_dependencies(ferrule_redirect ferrule_onnxruntime)
