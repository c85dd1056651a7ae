cmake_minimum_required(VERSION 3.25)
project(Train CXX)

find_package(Braze REQUIRED)
add_executable(train train.cpp)
target_link_libraries(train PRIVATE Braze::braze)
