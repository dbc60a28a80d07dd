# The library, its headers, the command and a package that find_package(ferrule) finds.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ferrule)
get_property(dependencies GLOBAL PROPERTY FERRULE_DEPENDENCIES)

install(TARGETS ferrule ${dependencies} EXPORT ferrule INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
set_target_properties(ferrule_cli PROPERTIES INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
install(TARGETS ferrule_cli)
install(DIRECTORY include/ferrule TYPE INCLUDE)
install(EXPORT ferrule NAMESPACE ferrule:: FILE ferrule-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(ferrule-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/ferrule-config.cmake ${PROJECT_BINARY_DIR}/ferrule-config-version.cmake
        DESTINATION ${package_folder})
