# Compiles a digest of the sources into the library. An engine file's packed weights are trusted only by the code that
# packed them, so layouts can change freely and nobody has a number to remember to raise. A plug-in must match it too.
if(CMAKE_SCRIPT_MODE_FILE)
  file(STRINGS ${LIST} SOURCES ENCODING UTF-8)
  set(digests "")
  foreach(source IN LISTS SOURCES)
    file(SHA1 ${source} digest)
    string(APPEND digests ${digest})
  endforeach()
  string(SHA1 digest "${digests}")
  file(WRITE ${OUTPUT} "#include \"core/source_digest.h\"\n"
                       "std::string_view ferrule::source_digest() { return \"${digest}\"; }\n")
  return()
endif()

file(GLOB_RECURSE digested CONFIGURE_DEPENDS src/*.cc src/*.h)
list(FILTER digested EXCLUDE REGEX "/src/(cli|io)/")
set(digest_source ${PROJECT_BINARY_DIR}/source_digest.cc)
# The names would not fit on a command line of Windows.
set(list ${PROJECT_BINARY_DIR}/digested_sources.txt)
list(JOIN digested "\n" lines)
file(CONFIGURE OUTPUT ${list} CONTENT "${lines}\n" @ONLY)
add_custom_command(OUTPUT ${digest_source} DEPENDS ${digested} ${list} VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DLIST=${list} -DOUTPUT=${digest_source} -P ${CMAKE_CURRENT_LIST_FILE})
add_library(ferrule_digest OBJECT ${digest_source})
target_include_directories(ferrule_digest PRIVATE src)
list(APPEND objects $<TARGET_OBJECTS:ferrule_digest>)
