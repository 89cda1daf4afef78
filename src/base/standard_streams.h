// Descriptors 0 to 2, in whatever state the process was given them.
#pragma once

#include <chrono>
#include <string_view>

namespace tokspur {

// Opens /dev/null as each that is closed, so that no file or socket takes its number and receives
// the log. Writing to a standard output that was closed still fails. Call it first.
void reserve_standard_streams();

// Whether a short write would return at once, as soon as that is so or after `patience`.
bool standard_error_has_room(std::chrono::milliseconds patience);

// The error that ends the program, after all that was logged. It waits for the reader.
void print_fatal_error(std::string_view message);

}  // namespace tokspur
