cmake_minimum_required(VERSION 3.22)
project(Ferrule VERSION 0.1.0 LANGUAGES C CXX)

option(FERRULE_BUILD_PYTHON "Build the Python package into python/ in the build folder" OFF)
option(FERRULE_BUILD_TESTS "Build the C++ tests" OFF)
option(FERRULE_STATIC_DEPENDENCIES "Link dependencies statically, so that the results run on other machines" OFF)
option(FERRULE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
# -O3 makes most files slower to build and no faster to run. The SIMD kernels ask for it themselves.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()
add_compile_options(-Wall -Wextra -fno-semantic-interposition $<$<BOOL:${FERRULE_WERROR}>:-Werror>)

include(cmake/Dependencies.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
list(FILTER sources EXCLUDE REGEX "/src/(cli|cpu/kernels/simd)/")
add_library(ferrule ${sources})
add_library(ferrule::ferrule ALIAS ferrule)
target_compile_features(ferrule PUBLIC cxx_std_20)
target_include_directories(ferrule PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_link_libraries(ferrule PRIVATE Threads::Threads ferrule_fmt ferrule_json ferrule_protozero ferrule_re2
                                      ferrule_stb ferrule_utf8proc ferrule_zlib)
set_source_files_properties(src/core/version.cc PROPERTIES COMPILE_DEFINITIONS FERRULE_VERSION="${PROJECT_VERSION}")
include(cmake/CpuKernels.cmake)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cc)
add_executable(ferrule_cli ${cli_sources})
set_target_properties(ferrule_cli PROPERTIES OUTPUT_NAME ferrule)
target_include_directories(ferrule_cli PRIVATE src)
# Nothing here is hot, and the headers of its libraries are slow to optimize.
target_compile_options(ferrule_cli PRIVATE $<$<CONFIG:Release>:-Og>)
target_link_libraries(ferrule_cli PRIVATE ferrule ferrule_cli11 ferrule_json)

if(FERRULE_BUILD_PYTHON)
  add_subdirectory(bindings/python)
endif()

if(FERRULE_BUILD_TESTS)
  enable_testing()
  file(GLOB_RECURSE tests CONFIGURE_DEPENDS tests/*.cc)
  add_executable(ferrule_tests ${tests})
  target_include_directories(ferrule_tests PRIVATE src tests)
  target_compile_options(ferrule_tests PRIVATE -O0)
  set_source_files_properties(tests/ops/manual_test.cc PROPERTIES COMPILE_DEFINITIONS
                              FERRULE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(ferrule_tests PRIVATE ferrule ferrule_json GTest::gtest_main GTest::gmock)
  add_test(NAME ferrule_tests COMMAND ferrule_tests)
endif()

if(SKBUILD)
  install(TARGETS ferrule_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  include(cmake/Install.cmake)
endif()
