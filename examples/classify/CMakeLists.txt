cmake_minimum_required(VERSION 3.22)
project(Classify LANGUAGES CXX)

find_package(ferrule REQUIRED)
add_executable(classify classify.cc)
target_link_libraries(classify PRIVATE ferrule::ferrule)
