find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT} NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB native_sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(_native NB_STATIC STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP ${native_sources})
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_native PRIVATE ferrule_onnxruntime_interface ferrule Python::NumPy)
ferrule_batch_sources(_native)
# Exporting only the entry point keeps our libraries apart from other copies in the process, and loads sooner.
target_link_options(_native PRIVATE ${hides_archives})

if(SKBUILD)
  if(is_elf)
    set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN)
  endif()
  install(TARGETS _native LIBRARY DESTINATION ferrule)
  return()
endif()

# Links to the Python sources make the build folder importable, and keep it current.
set(package ${PROJECT_BINARY_DIR}/python/ferrule)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ferrule ferrule/*.py ferrule/*.pyi
     ferrule/py.typed)
foreach(module IN LISTS modules)
  get_filename_component(folder ${package}/${module} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/ferrule/${module} ${package}/${module} COPY_ON_ERROR SYMBOLIC)
endforeach()

if(TARGET ferrule_cuda)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/libferrule_cuda.so ${package}/libferrule_cuda.so SYMBOLIC)
endif()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/onnxruntime ${package}/libonnxruntime RESULT ignored SYMBOLIC)
