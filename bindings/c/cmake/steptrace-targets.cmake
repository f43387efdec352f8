# The targets that a project links, which are the same whether it finds steptrace or fetches it.
function(steptrace_add_targets include_folder library_folder)
    add_library(steptrace::steptrace SHARED IMPORTED ${ARGN})
    set_target_properties(steptrace::steptrace PROPERTIES
        IMPORTED_LOCATION "${library_folder}/libsteptrace${CMAKE_SHARED_LIBRARY_SUFFIX}"
        IMPORTED_SONAME libsteptrace${CMAKE_SHARED_LIBRARY_SUFFIX})

    # The system's libraries are those that Rust's standard library needs.
    add_library(steptrace::static STATIC IMPORTED ${ARGN})
    set_target_properties(steptrace::static PROPERTIES
        IMPORTED_LOCATION "${library_folder}/libsteptrace${CMAKE_STATIC_LIBRARY_SUFFIX}"
        INTERFACE_LINK_LIBRARIES "util;rt;pthread;m;dl")

    add_library(steptrace::off INTERFACE IMPORTED ${ARGN})
    set_target_properties(steptrace::off PROPERTIES INTERFACE_COMPILE_DEFINITIONS STEPTRACE_OFF)

    set(targets steptrace::steptrace steptrace::static steptrace::off)
    set_target_properties(${targets} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${include_folder}")
    if(CMAKE_CXX_COMPILER_LOADED)
        set_target_properties(${targets} PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_17)
    endif()
endfunction()
