# The static library is linked as C++, in a project of C too.
enable_language(CXX)
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/ferrule-targets.cmake)
