# Beast's parser needs only headers.
find_path(BOOST_INCLUDE_DIR boost/beast/http/parser.hpp REQUIRED)

tokspur_library(http tokspur_api)
target_include_directories(tokspur_http SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
