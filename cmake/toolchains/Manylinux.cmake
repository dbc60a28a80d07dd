# A toolchain for glibc 2.28, from conda-forge's compilers in the folder that the variable MANYLINUX names.
set(tools $ENV{MANYLINUX}/bin/${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu)
set(CMAKE_C_COMPILER ${tools}-gcc)
set(CMAKE_CXX_COMPILER ${tools}-g++)
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT -static-libstdc++)
endforeach()
# This system's libraries need a newer glibc.
set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)
set(CMAKE_DISABLE_FIND_PACKAGE_PkgConfig ON)
