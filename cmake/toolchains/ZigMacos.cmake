# A toolchain that builds for macOS on Apple silicon, on any system, with Zig. The variable ZIG names that program.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(tools ${CMAKE_BINARY_DIR}/zig)
if(NOT EXISTS ${tools}/cc)
  find_program(zig NAMES $ENV{ZIG} zig python-zig REQUIRED)
  # Zig would instrument whatever is less than fully optimized.
  set(options "-target aarch64-macos.13.0 -fno-sanitize=undefined")
  # CMake wants each tool as a program of its own.
  foreach(command "cc ${options}" "c++ ${options}" ar ranlib)
    string(REGEX MATCH "^[^ ]+" tool ${command})
    file(WRITE ${tools}/${tool} "#!/bin/sh\nexec '${zig}' ${command} \"$@\"\n")
    file(CHMOD ${tools}/${tool} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
  endforeach()
  # Of the system's libraries, Zig describes only the C library to its linker.
  file(WRITE ${tools}/libiconv.tbd [[--- !tapi-tbd
tbd-version: 4
targets: [ arm64-macos ]
install-name: /usr/lib/libiconv.2.dylib
current-version: 7
compatibility-version: 7
exports:
  - targets: [ arm64-macos ]
    symbols: [ _iconv, _iconv_close, _iconv_open ]
...
]])
endif()
set(CMAKE_C_COMPILER ${tools}/cc)
set(CMAKE_CXX_COMPILER ${tools}/c++)
set(CMAKE_AR ${tools}/ar CACHE FILEPATH "")
set(CMAKE_RANLIB ${tools}/ranlib CACHE FILEPATH "")
# No path in a library is changed once it is linked.
set(CMAKE_INSTALL_NAME_TOOL false CACHE FILEPATH "")
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
# zlib before 1.3.1 takes this system for the classic Mac OS, and would define fdopen away.
set(CMAKE_C_FLAGS_INIT -Dfdopen=fdopen)
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT -L${tools})
endforeach()
set(CMAKE_FIND_ROOT_PATH ${tools})
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_DISABLE_FIND_PACKAGE_GTest ON)
set(CMAKE_DISABLE_FIND_PACKAGE_PkgConfig ON)
