# Compiles the SIMD kernels once for each instruction set. The library chooses among them at run time.
set(cpu ${PROJECT_SOURCE_DIR}/src/cpu)
set(gemm_table ${cpu}/common/simd/gemm_kernels.cc)
file(GLOB vector_sources CONFIGURE_DEPENDS ${cpu}/*/simd/*.cc)
list(REMOVE_ITEM vector_sources ${gemm_table})
foreach(kind dot matrix amx)
  file(GLOB ${kind}_sources CONFIGURE_DEPENDS ${cpu}/*/simd/${kind}/*.cc)
endforeach()

# An instruction set takes its vector kernels from VECTORS, and its dot products from DOTS. It compiles those for which
# it names no other, and the further SOURCES. Its objects are added to the list INTO, which by default is the library's.
function(ferrule_add_simd_kernels isa)
  cmake_parse_arguments(PARSE_ARGV 1 its "" "HIGHWAY;VECTORS;DOTS;INTO" "SOURCES;FLAGS")
  if(NOT its_VECTORS)
    set(its_VECTORS ${isa})
    list(APPEND its_SOURCES ${vector_sources})
  endif()
  if(NOT its_DOTS)
    set(its_DOTS ${isa})
    list(APPEND its_SOURCES ${dot_sources})
  endif()
  if(NOT its_INTO)
    set(its_INTO objects)
  endif()
  set(target ferrule_simd_${isa})
  add_library(${target} OBJECT ${its_SOURCES} ${gemm_table})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE ferrule_highway)
  ferrule_batch_sources(${target})
  # Optimized and without assertions in every build type: Highway's would abort, and need its library.
  # Fused multiply-adds are written out, so that every copy of a loop rounds alike.
  # Unrolled loops take minutes to compile under a sanitizer.
  set(level -O3)
  if(FERRULE_SANITIZER)
    set(level -O1 -DFERRULE_UNROLL=)
  endif()
  ferrule_gcc_options(options ${level} -ffp-contract=off -fno-math-errno ${its_FLAGS})
  target_compile_options(${target} PRIVATE ${options})
  target_compile_definitions(${target} PRIVATE NDEBUG HWY_DISABLE_PCLMUL_AES FERRULE_ISA=${isa}
                                               FERRULE_DOT_ISA=${its_DOTS} FERRULE_VECTOR_ISA=${its_VECTORS}
                                               FERRULE_HIGHWAY_TARGETS=${its_HIGHWAY}
                                               HWY_COMPILE_ONLY_$<IF:$<STREQUAL:${isa},baseline>,SCALAR,STATIC>)
  set(${its_INTO} ${${its_INTO}} $<TARGET_OBJECTS:${target}> PARENT_SCOPE)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 HIGHWAY HWY_AVX2 FLAGS -march=x86-64-v3)
  set(avx512 HIGHWAY HWY_AVX3 FLAGS -march=x86-64-v4)
  set(avx512_bf16 VECTORS avx512 DOTS avx512_vnni ${avx512} -mavx512vnni -mavx512bf16)
  ferrule_add_simd_kernels(avx2 ${avx2})
  ferrule_add_simd_kernels(avx2_vnni VECTORS avx2 ${avx2} -mavxvnni)
  ferrule_add_simd_kernels(avx512 ${avx512})
  ferrule_add_simd_kernels(avx512_vnni VECTORS avx512 ${avx512} -mavx512vnni)
  ferrule_add_simd_kernels(avx512_bf16 ${avx512_bf16} SOURCES ${matrix_sources})
  ferrule_add_simd_kernels(amx ${avx512_bf16} -mamx-tile SOURCES ${matrix_sources} ${amx_sources})
  if(FERRULE_BUILD_TESTS)
    set(emulation -DFERRULE_EMULATES_AMX SOURCES ${matrix_sources} ${amx_sources} INTO emulated_amx)
    ferrule_add_simd_kernels(amx_on_avx2 VECTORS avx2 DOTS avx2 ${avx2} ${emulation})
    ferrule_add_simd_kernels(amx_on_avx512 ${avx512_bf16} ${emulation})
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Highway 1.0 marks its functions as needing the cryptographic extension. No instruction of that is ever emitted.
  set(neon HIGHWAY HWY_STATIC_TARGET FLAGS)
  ferrule_add_simd_kernels(neon ${neon} -march=armv8-a+crypto)
  ferrule_add_simd_kernels(neon_dot VECTORS neon ${neon} -march=armv8.2-a+crypto+dotprod)
  ferrule_add_simd_kernels(neon_i8mm VECTORS neon ${neon} -march=armv8.2-a+crypto+dotprod+i8mm+bf16
                           SOURCES ${matrix_sources})
endif()
ferrule_add_simd_kernels(baseline HIGHWAY HWY_SCALAR)
# Lets the compiler make vectors of the optimizers' conditions.
ferrule_gcc_options(no_traps -fno-trapping-math)
set_source_files_properties(${cpu}/elementwise/simd/training.cc PROPERTIES COMPILE_OPTIONS ${no_traps})
