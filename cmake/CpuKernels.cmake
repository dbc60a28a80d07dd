# Compiles the SIMD kernels once for each instruction set. The library chooses among them at run time.
file(GLOB simd_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cpu/*/simd/*.cc)
file(GLOB dot_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cpu/*/simd/dot/*.cc)

set(gemm_table ${PROJECT_SOURCE_DIR}/src/cpu/common/simd/gemm_kernels.cc)
list(REMOVE_ITEM simd_sources ${gemm_table})

# An `isa` other than its `vector_isa` only adds dot products to that.
function(ferrule_add_simd_kernels isa vector_isa highway_targets)
  set(target ferrule_simd_${isa})
  add_library(${target} OBJECT ${dot_sources} ${gemm_table})
  if(isa STREQUAL vector_isa)
    target_sources(${target} PRIVATE ${simd_sources})
  endif()
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE ferrule_highway)
  ferrule_batch_sources(${target})
  # Optimized and without assertions in every build type: Highway's would abort, and need its library.
  # Fused multiply-adds are written out, so that every copy of a loop rounds alike.
  target_compile_options(${target} PRIVATE -O3 -ffp-contract=off -fno-math-errno ${ARGN})
  target_compile_definitions(${target} PRIVATE NDEBUG HWY_DISABLE_PCLMUL_AES FERRULE_ISA=${isa}
                                               FERRULE_VECTOR_ISA=${vector_isa}
                                               "FERRULE_HIGHWAY_TARGETS=${highway_targets}")
  set(objects ${objects} $<TARGET_OBJECTS:${target}> PARENT_SCOPE)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  ferrule_add_simd_kernels(avx2 avx2 HWY_AVX2 -DHWY_COMPILE_ONLY_STATIC -march=x86-64-v3)
  ferrule_add_simd_kernels(avx2_vnni avx2 HWY_AVX2 -DHWY_COMPILE_ONLY_STATIC -march=x86-64-v3 -mavxvnni)
  ferrule_add_simd_kernels(avx512 avx512 HWY_AVX3 -DHWY_COMPILE_ONLY_STATIC -march=x86-64-v4)
  ferrule_add_simd_kernels(avx512_vnni avx512 HWY_AVX3 -DHWY_COMPILE_ONLY_STATIC -march=x86-64-v4 -mavx512vnni)
  ferrule_add_simd_kernels(avx512_bf16 avx512 HWY_AVX3 -DHWY_COMPILE_ONLY_STATIC -march=x86-64-v4 -mavx512vnni -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Highway 1.0 marks its functions as needing the cryptographic extension. No instruction of that is ever emitted.
  ferrule_add_simd_kernels(neon neon HWY_STATIC_TARGET -DHWY_COMPILE_ONLY_STATIC -march=armv8-a+crypto)
  ferrule_add_simd_kernels(neon_dot neon HWY_STATIC_TARGET -DHWY_COMPILE_ONLY_STATIC -march=armv8.2-a+crypto+dotprod)
endif()
ferrule_add_simd_kernels(baseline baseline HWY_SCALAR -DHWY_COMPILE_ONLY_SCALAR)
# Lets the compiler make vectors of the optimizers' conditions.
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/cpu/elementwise/simd/training.cc PROPERTIES COMPILE_OPTIONS
                            -fno-trapping-math)
