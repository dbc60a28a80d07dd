# The libraries, their headers, the command, and the files by which find_package and pkg-config find them.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ferrule)
get_property(dependencies GLOBAL PROPERTY FERRULE_DEPENDENCIES)

install(TARGETS ferrule ferrule_shared ${dependencies} EXPORT ferrule INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS ferrule_cli)
if(TARGET ferrule_cuda)
  install(TARGETS ferrule_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
set(folder ${CMAKE_INSTALL_LIBDIR}/ferrule/onnxruntime)
install(TARGETS ${onnxruntime_targets} LIBRARY DESTINATION ${folder} RUNTIME DESTINATION ${folder} ARCHIVE DESTINATION ${folder})
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT ferrule NAMESPACE ferrule:: FILE ferrule-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(ferrule-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/ferrule-config.cmake ${PROJECT_BINARY_DIR}/ferrule-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
get_property(private_libraries GLOBAL PROPERTY FERRULE_LINK_FLAGS)
list(JOIN private_libraries " " private_libraries)
configure_file(cmake/ferrule.pc.in ferrule.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ferrule.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
