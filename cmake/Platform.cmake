# What differs among systems and compilers.
if(WIN32)
  set(os_folders windows)
  set(system_libraries synchronization)
  add_compile_definitions(_WIN32_WINNT=0x0A00 _USE_MATH_DEFINES)
  enable_language(RC)
elseif(APPLE)
  set(os_folders posix macos)
  set(system_libraries iconv)
else()
  set(os_folders posix linux)
  set(system_libraries ${CMAKE_DL_LIBS})
  # The pool's threads outlive any caller, so a library must never be unloaded.
  set(stays_loaded LINKER:-z,nodelete $<$<NOT:$<BOOL:${FERRULE_SANITIZER}>>:LINKER:--no-undefined>)
  set(hides_archives LINKER:--exclude-libs,ALL)
  set(is_elf ON)
endif()

# Sets `result` to the other arguments, which are options of GCC, as the compiler in use takes them.
function(ferrule_gcc_options result)
  if(MSVC)
    list(TRANSFORM ARGN PREPEND /clang:)
  endif()
  set(${result} ${ARGN} PARENT_SCOPE)
endfunction()

# `omp simd` marks the plain loops that are worth vectors. It needs no OpenMP library.
ferrule_gcc_options(host_options -Wall -Wextra -fopenmp-simd)
list(APPEND host_options $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed> $<$<BOOL:${FERRULE_WERROR}>:-Werror>)
if(is_elf)
  list(APPEND host_options -fno-semantic-interposition)
elseif(MSVC)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    message(FATAL_ERROR "The kernels use the extensions of GCC and Clang. Set CMAKE_CXX_COMPILER to clang-cl.")
  endif()
  list(APPEND host_options /utf-8 /bigobj)
  add_compile_definitions(NOMINMAX _CRT_SECURE_NO_WARNINGS _CRT_NONSTDC_NO_WARNINGS)
  # It has the record of the processor's features.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} /clang:--rtlib=compiler-rt /clang:-print-libgcc-file-name
                  OUTPUT_VARIABLE builtins OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  cmake_path(CONVERT "${builtins}" TO_CMAKE_PATH_LIST builtins)
  list(APPEND system_libraries ${builtins})
elseif(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC spills wide vectors with aligned moves, to a stack that it cannot align so far on Windows.
  list(APPEND host_options -Wa,-muse-unaligned-vector-move -Wa,-mbig-obj)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_options}>")

# On Windows, gives a program its arguments in UTF-8, long paths, and the stack that it would have elsewhere.
function(ferrule_set_up_program target)
  if(MSVC)
    target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/windows/program.manifest)
    target_link_options(${target} PRIVATE /STACK:8388608)
    set_target_properties(${target} PROPERTIES ARCHIVE_OUTPUT_NAME ${target})
  elseif(WIN32)
    target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/windows/program.rc)
    target_link_options(${target} PRIVATE LINKER:--stack,8388608)
  endif()
endfunction()
