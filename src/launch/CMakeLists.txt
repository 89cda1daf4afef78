find_package(CURL REQUIRED)

tokspur_library(launch tokspur_runtime tokspur_server)
target_link_libraries(tokspur_launch PRIVATE CURL::libcurl)
