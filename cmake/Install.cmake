include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Braze)
install(TARGETS braze EXPORT BrazeTargets)
file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
# The path that CMake would build with has an empty entry, which stands for the user's current folder.
set_target_properties(braze-command PROPERTIES
  INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/${libraries_from_programs};${TORCH_ROOT}/lib" BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS braze-command braze-opt)
if(TARGET braze-capture)
  install(TARGETS braze-capture LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY frontend/include/ TYPE INCLUDE)
install(EXPORT BrazeTargets NAMESPACE Braze:: DESTINATION ${package_dir})

configure_file(cmake/BrazeConfig.cmake.in BrazeConfig.cmake @ONLY)
write_basic_package_version_file(BrazeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/LibTorch.cmake ${PROJECT_BINARY_DIR}/BrazeConfig.cmake
              ${PROJECT_BINARY_DIR}/BrazeConfigVersion.cmake DESTINATION ${package_dir})
