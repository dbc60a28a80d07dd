# libferrule_cuda.so, if nvcc, cuDNN and the headers of cuDNN's frontend are found. Nothing else depends on those.
include(CheckLanguage)
find_package(CUDAToolkit 13 QUIET)
if(CUDAToolkit_FOUND)
  check_language(CUDA)
  find_path(FERRULE_CUDNN_INCLUDE_DIR cudnn_version.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV CUDNN_ROOT
            PATH_SUFFIXES include)
  find_library(FERRULE_CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR} ENV CUDNN_ROOT
               PATH_SUFFIXES lib)
  # NVIDIA's Python package nvidia-cudnn-frontend carries the headers.
  find_package(Python QUIET COMPONENTS Interpreter)
  find_path(FERRULE_CUDNN_FRONTEND_DIR cudnn_frontend.h HINTS ${Python_SITELIB} ${FERRULE_CUDNN_INCLUDE_DIR}
            ENV CUDNN_FRONTEND_ROOT PATH_SUFFIXES include)
endif()
if(NOT CMAKE_CUDA_COMPILER OR NOT TARGET CUDA::cublasLt OR NOT TARGET CUDA::nvrtc OR NOT FERRULE_CUDNN_INCLUDE_DIR
   OR NOT FERRULE_CUDNN_LIBRARY OR NOT FERRULE_CUDNN_FRONTEND_DIR)
  set(needs "nvcc, cuBLAS and NVRTC of CUDA 13, cuDNN 9, and the headers of cudnn-frontend 1.18")
  if(FERRULE_CUDA STREQUAL "AUTO")
    message(STATUS "The CUDA plug-in is not built: it needs ${needs}")
    return()
  endif()
  message(FATAL_ERROR "FERRULE_CUDA needs ${needs}. CUDNN_ROOT and CUDNN_FRONTEND_ROOT may name the last two")
endif()

# Machine code for both, and PTX from which later GPUs compile their own.
set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "The GPUs to compile for")
enable_language(CUDA)

foreach(header core/any_device core/opcode cuda/kernels/scalar cuda/kernels/chain)
  get_filename_component(name ${header} NAME)
  file(READ src/${header}.h ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/${header}.h)
endforeach()
configure_file(cmake/chain_headers.h.in cuda/chain_headers.h @ONLY)

# What NVRTC and cuDNN do without a GPU, which the tests use too.
set(planning_sources ${PROJECT_SOURCE_DIR}/src/cuda/plugin/compile_chain.cc ${PROJECT_SOURCE_DIR}/src/cuda/plugin/cudnn_plan.cc)
add_library(ferrule_cuda_planning OBJECT ${planning_sources})
target_include_directories(ferrule_cuda_planning PUBLIC include src PRIVATE ${PROJECT_BINARY_DIR}/cuda)
target_include_directories(ferrule_cuda_planning SYSTEM PUBLIC ${FERRULE_CUDNN_INCLUDE_DIR}
                           PRIVATE ${FERRULE_CUDNN_FRONTEND_DIR})
target_compile_definitions(ferrule_cuda_planning PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_compile_options(ferrule_cuda_planning PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(ferrule_cuda_planning PUBLIC CUDA::cudart_static CUDA::nvrtc ${FERRULE_CUDNN_LIBRARY})

file(GLOB plugin_sources CONFIGURE_DEPENDS src/cuda/plugin/*.cc src/cuda/plugin/*.cu)
list(REMOVE_ITEM plugin_sources ${planning_sources})
add_library(ferrule_cuda MODULE ${plugin_sources} $<TARGET_OBJECTS:ferrule_digest>)
add_dependencies(ferrule_programs ferrule_cuda)
set_target_properties(ferrule_cuda PROPERTIES CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
# A kernel with a stack frame or a spill is a warning, and so in CI an error.
target_compile_options(ferrule_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr
                       -Xptxas=--warn-on-local-memory-usage,--warn-on-spills>
                       $<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${FERRULE_WERROR}>>:--Werror=all-warnings>)
target_link_libraries(ferrule_cuda PRIVATE ferrule_cuda_planning CUDA::cublasLt)
target_link_options(ferrule_cuda PRIVATE $<HOST_LINK:LINKER:--no-undefined> $<HOST_LINK:LINKER:--exclude-libs,ALL>)
