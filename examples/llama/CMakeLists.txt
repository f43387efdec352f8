cmake_minimum_required(VERSION 3.22)
project(llama_steps CXX)

find_package(llama REQUIRED)
add_subdirectory(../../bindings/c steptrace)

add_executable(llama-steps main.cpp)
target_link_libraries(llama-steps PRIVATE llama steptrace::steptrace)
