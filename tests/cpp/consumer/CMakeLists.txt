# A user's project, which test_packaging.py copies out of the checkout. With REPOSITORY it fetches steptrace.
cmake_minimum_required(VERSION 3.22)
project(consumer C CXX)

if(REPOSITORY)
    include(FetchContent)
    FetchContent_Declare(steptrace GIT_REPOSITORY "${REPOSITORY}" GIT_TAG main SOURCE_SUBDIR bindings/c)
    FetchContent_MakeAvailable(steptrace)
else()
    find_package(steptrace ${WANTED_VERSION} REQUIRED)
    find_package(steptrace REQUIRED) # As one of its dependencies might.
endif()

set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
foreach(target steptrace static off)
    foreach(language c cpp)
        add_executable(${language}_${target} main.${language})
        target_link_libraries(${language}_${target} PRIVATE steptrace::${target})
    endforeach()
endforeach()
install(TARGETS cpp_steptrace)
