# One program for each recorder. The script `run` configures this, and gives the folders of the peers if it wants them.
cmake_minimum_required(VERSION 3.22)
project(steptrace_benchmarks C CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

add_subdirectory(../../bindings/c steptrace)

function(add_recorder name source)
    add_executable(${name} main.cpp ${source})
    target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

add_recorder(static steptrace.cpp steptrace::static)
add_recorder(shared steptrace.cpp steptrace::steptrace)

# Most runtimes are shared libraries themselves, which pay more to reach a variable.
add_library(runtime SHARED steptrace.cpp)
target_link_libraries(runtime PRIVATE steptrace::steptrace)
add_recorder(from_library "" runtime)

if(NOT PERFETTO_SOURCE)
    return()
endif()

add_recorder(nvtx peers/nvtx.cpp ${CMAKE_DL_LIBS})
target_include_directories(nvtx SYSTEM PRIVATE ${NVTX_HEADERS})

add_library(perfetto STATIC ${PERFETTO_SOURCE}/perfetto.cc)
target_include_directories(perfetto SYSTEM PUBLIC ${PERFETTO_SOURCE})
add_recorder(with_perfetto peers/perfetto.cpp perfetto)
add_executable(perfetto_count peers/perfetto_count.cpp)
target_link_libraries(perfetto_count PRIVATE perfetto)

# By default Tracy listens on every interface and announces itself on the network. It also samples the system and reads
# symbols, which would count against its zones.
add_library(tracy STATIC ${TRACY_SOURCE}/TracyClient.cpp)
target_include_directories(tracy SYSTEM PUBLIC ${TRACY_SOURCE})
target_compile_definitions(tracy PUBLIC TRACY_ENABLE TRACY_ONLY_LOCALHOST TRACY_NO_BROADCAST TRACY_NO_EXIT
    TRACY_NO_SYSTEM_TRACING TRACY_NO_CALLSTACK TRACY_NO_CRASH_HANDLER)
add_recorder(with_tracy peers/tracy.cpp tracy)
add_executable(tracy_sink peers/tracy_sink.cpp ${TRACY_SOURCE}/common/tracy_lz4.cpp)
target_include_directories(tracy_sink SYSTEM PRIVATE ${TRACY_SOURCE})

add_recorder(with_lttng peers/lttng.cpp lttng-ust lttng-ust-common ${CMAKE_DL_LIBS})
target_include_directories(with_lttng PRIVATE peers)
