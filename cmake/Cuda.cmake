# libferrule_cuda.so, if nvcc and cuDNN are found. Nothing else depends on either.
include(CheckLanguage)
find_package(CUDAToolkit 13 QUIET)
if(CUDAToolkit_FOUND)
  check_language(CUDA)
  find_path(FERRULE_CUDNN_INCLUDE_DIR cudnn_version.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV CUDNN_ROOT
            PATH_SUFFIXES include)
  find_library(FERRULE_CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR} ENV CUDNN_ROOT
               PATH_SUFFIXES lib)
endif()
if(NOT CMAKE_CUDA_COMPILER OR NOT TARGET CUDA::cublasLt OR NOT FERRULE_CUDNN_INCLUDE_DIR OR NOT FERRULE_CUDNN_LIBRARY)
  if(FERRULE_CUDA STREQUAL "AUTO")
    message(STATUS "The CUDA plug-in is not built: it needs nvcc and cuBLAS of CUDA 13, and cuDNN 9")
    return()
  endif()
  message(FATAL_ERROR "FERRULE_CUDA needs nvcc and cuBLAS of CUDA 13, and cuDNN 9, which CUDNN_ROOT may name")
endif()

# Machine code for both, and PTX from which later GPUs compile their own.
set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "The GPUs to compile for")
enable_language(CUDA)

file(GLOB plugin_sources CONFIGURE_DEPENDS src/cuda/plugin/*.cc src/cuda/plugin/*.cu)
add_library(ferrule_cuda MODULE ${plugin_sources} $<TARGET_OBJECTS:ferrule_digest>)
add_dependencies(ferrule_programs ferrule_cuda)
target_include_directories(ferrule_cuda PRIVATE include src)
target_include_directories(ferrule_cuda SYSTEM PRIVATE ${FERRULE_CUDNN_INCLUDE_DIR})
set_target_properties(ferrule_cuda PROPERTIES CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
target_compile_options(ferrule_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>
                       $<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${FERRULE_WERROR}>>:--Werror=all-warnings>)
target_link_libraries(ferrule_cuda PRIVATE CUDA::cudart_static CUDA::cublasLt ${FERRULE_CUDNN_LIBRARY})
target_link_options(ferrule_cuda PRIVATE $<HOST_LINK:LINKER:--no-undefined> $<HOST_LINK:LINKER:--exclude-libs,ALL>)
