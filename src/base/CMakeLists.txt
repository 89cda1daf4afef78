find_package(CURL 7.85 REQUIRED)
find_package(Threads REQUIRED)
find_path(FMT_INCLUDE_DIR fmt/core.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

tokspur_library(base Threads::Threads)
target_link_libraries(tokspur_base PRIVATE CURL::libcurl)
target_include_directories(tokspur_base SYSTEM PUBLIC ${FMT_INCLUDE_DIR} PRIVATE ${XXHASH_INCLUDE_DIR})
set_source_files_properties(format.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
