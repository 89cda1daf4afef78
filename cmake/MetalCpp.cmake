# Apple's metal-cpp headers. A Mac downloads them. On Linux they serve only the checks of the Mac
# build, and `make test` takes them from Apple's mlx-metal package.

set(METAL_CPP "" CACHE PATH "A copy of Apple's metal-cpp, release 26 or later")
if(METAL_CPP)
  get_filename_component(METAL_CPP ${METAL_CPP} ABSOLUTE BASE_DIR ${PROJECT_SOURCE_DIR})
elseif(APPLE)
  include(FetchContent)
  FetchContent_Declare(
    metal_cpp
    URL https://developer.apple.com/metal/cpp/files/metal-cpp_26.zip
    URL_HASH SHA256=4df3c078b9aadcb516212e9cb03004cbc5ce9a3e9c068fa3144d021db585a3a4)
  FetchContent_MakeAvailable(metal_cpp)
  # The archive may or may not have a folder at its top.
  file(GLOB_RECURSE header ${metal_cpp_SOURCE_DIR}/MTLDevice.hpp)
  get_filename_component(METAL_CPP ${header}/../.. ABSOLUTE)
endif()
