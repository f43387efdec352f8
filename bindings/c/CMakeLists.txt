# Builds libsteptrace with cargo, and installs it for CMake and pkg-config. docs/cpp.md has the options.
cmake_minimum_required(VERSION 3.22)

cmake_path(SET workspace NORMALIZE "${CMAKE_CURRENT_SOURCE_DIR}/../..")
file(STRINGS "${workspace}/Cargo.toml" version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(steptrace VERSION ${version} LANGUAGES NONE
    DESCRIPTION "A lock-free flight recorder for runtimes that work in steps")
# Only to learn about the platform. Enabling a language that the including project lacks would break that project.
if(NOT CMAKE_C_COMPILER_LOADED AND NOT CMAKE_CXX_COMPILER_LOADED)
    enable_language(C)
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

option(STEPTRACE_BUILD_TOOL "Also build and install the steptrace tool" ${PROJECT_IS_TOP_LEVEL})
option(STEPTRACE_INSTALL "Install the headers, the static library and the package files" ${PROJECT_IS_TOP_LEVEL})
set(STEPTRACE_CARGO_PROFILE release CACHE STRING "Cargo's profile: release or dev")
set(STEPTRACE_CARGO_TARGET "$ENV{CARGO_BUILD_TARGET}" CACHE STRING "Rust's name of the target, to cross-compile")
set(STEPTRACE_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "The folder that cargo builds in")

find_program(STEPTRACE_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin" NO_CMAKE_FIND_ROOT_PATH)
if(NOT STEPTRACE_CARGO)
    message(FATAL_ERROR "steptrace is built with Rust's cargo. Install it, or give its path in STEPTRACE_CARGO.")
endif()
if(CMAKE_CROSSCOMPILING AND NOT STEPTRACE_CARGO_TARGET)
    message(FATAL_ERROR "To cross-compile steptrace, set STEPTRACE_CARGO_TARGET, such as to aarch64-unknown-linux-gnu.")
endif()

# Cargo would warn that it cannot reach the job server that make names in MAKEFLAGS.
set(cargo_build "${CMAKE_COMMAND}" -E env --unset=MAKEFLAGS --unset=MFLAGS "${STEPTRACE_CARGO}" build --locked
    --profile ${STEPTRACE_CARGO_PROFILE} --target-dir "${STEPTRACE_CARGO_TARGET_DIR}")
if(STEPTRACE_CARGO_TARGET)
    set(compilers ${CMAKE_C_COMPILER} ${CMAKE_CXX_COMPILER})
    list(GET compilers 0 linker)
    list(APPEND cargo_build --target ${STEPTRACE_CARGO_TARGET}
        --config "target.${STEPTRACE_CARGO_TARGET}.linker='${linker}'")
endif()
string(REGEX REPLACE "^dev$" debug profile_folder ${STEPTRACE_CARGO_PROFILE})

# Only cargo knows whether its files are up to date, so it runs in every build. A copy changes only when its file does.
function(steptrace_add_cargo_target target package)
    list(TRANSFORM ARGN PREPEND "${STEPTRACE_CARGO_TARGET_DIR}/${STEPTRACE_CARGO_TARGET}/${profile_folder}/"
        OUTPUT_VARIABLE built)
    add_custom_target(${target} ALL
        COMMAND ${cargo_build} --package ${package}
        COMMAND "${CMAKE_COMMAND}" -E copy_if_different ${built} "${PROJECT_BINARY_DIR}"
        BYPRODUCTS ${ARGN}
        WORKING_DIRECTORY "${workspace}"
        USES_TERMINAL VERBATIM)
endfunction()

set(shared_file libsteptrace${CMAKE_SHARED_LIBRARY_SUFFIX})
set(static_file libsteptrace${CMAKE_STATIC_LIBRARY_SUFFIX})
steptrace_add_cargo_target(steptrace_library steptrace-c ${shared_file} ${static_file})

include(cmake/steptrace-targets.cmake)
steptrace_add_targets("${PROJECT_SOURCE_DIR}/include" "${PROJECT_BINARY_DIR}" GLOBAL)
add_dependencies(steptrace::steptrace steptrace_library)
add_dependencies(steptrace::static steptrace_library)

# A program that fetched steptrace needs this one too, once it is installed itself.
install(PROGRAMS "${PROJECT_BINARY_DIR}/${shared_file}" TYPE LIB)

if(STEPTRACE_BUILD_TOOL)
    steptrace_add_cargo_target(steptrace_tool steptrace-cli steptrace)
    add_dependencies(steptrace_tool steptrace_library)
    install(PROGRAMS "${PROJECT_BINARY_DIR}/steptrace" TYPE BIN)
endif()

if(STEPTRACE_INSTALL)
    set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/steptrace")
    configure_package_config_file(cmake/steptrace-config.cmake.in package/steptrace-config.cmake
        INSTALL_DESTINATION "${package_folder}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
    # A program that was written against a release works with every later one.
    write_basic_package_version_file(package/steptrace-config-version.cmake COMPATIBILITY AnyNewerVersion)

    # Relative paths stay right under `cmake --install --prefix`, and when the folder is moved.
    cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY "${CMAKE_INSTALL_FULL_LIBDIR}"
        OUTPUT_VARIABLE include_from_lib)
    get_target_property(system_libraries steptrace::static INTERFACE_LINK_LIBRARIES)
    list(JOIN system_libraries " -l" system_libraries)
    configure_file(cmake/steptrace.pc.in steptrace.pc @ONLY)

    install(DIRECTORY include/ TYPE INCLUDE)
    install(FILES "${PROJECT_BINARY_DIR}/${static_file}" TYPE LIB)
    install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" DESTINATION "${package_folder}")
    install(FILES cmake/steptrace-targets.cmake DESTINATION "${package_folder}")
    install(FILES "${PROJECT_BINARY_DIR}/steptrace.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endif()
