# What `cmake --install` lays out, and `make package` archives.

set(generated ${PROJECT_BINARY_DIR}/share)
install(TARGETS tokspur DESTINATION bin)
install(FILES README.md CHANGELOG.md DESTINATION share/doc/tokspur)
install(DIRECTORY docs DESTINATION share/doc/tokspur)
install(FILES packaging/tokspur.service packaging/tokspur.plist DESTINATION share/tokspur)

# The executable writes its own completions and manual page, so a cross build has none.
if(NOT CMAKE_CROSSCOMPILING)
  file(MAKE_DIRECTORY ${generated})
  function(install_output name folder)
    install(CODE "execute_process(COMMAND \"$<TARGET_FILE:tokspur>\" ${ARGN}
                                  OUTPUT_FILE \"${generated}/${name}\" COMMAND_ERROR_IS_FATAL ANY)")
    install(FILES ${generated}/${name} DESTINATION share/${folder})
  endfunction()
  install_output(tokspur.1 man/man1 manual)
  install_output(tokspur bash-completion/completions completions bash)
  install_output(_tokspur zsh/site-functions completions zsh)
  install_output(tokspur.fish fish/vendor_completions.d completions fish)
endif()
