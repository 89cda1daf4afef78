# Builds under a sanitizer: `make tsan` and `make fuzz` use this.

set(TOKSPUR_SANITIZE "" CACHE STRING "What to give -fsanitize=, such as thread or address,undefined")
if(TOKSPUR_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -fno-omit-frame-pointer")
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${TOKSPUR_SANITIZE};-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=${TOKSPUR_SANITIZE})
  # An index past a view's end may still lie inside the buffer, where no sanitizer sees it.
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
endif()
