#pragma once

#include <string>
#include <string_view>
#include <vector>

/// The little that the drivers must know of Clang's command line. Response files (@FILE) are looked
/// into, but passed on as they are.
namespace far::driver {

/// Without the program's name.
using Arguments = std::vector<std::string>;

/// Whether the next argument belongs to this flag, and might itself look like a flag or a source.
bool takes_value(std::string_view flag);
/// Whether they start with -cc1 or the like, which must stay first and has flags of its own.
bool names_inner_tool(const Arguments& arguments);
/// Whether there is C or C++ among the inputs.
bool names_source(const Arguments& arguments);

/// Inserts flags of which Clang will not warn that they are unused, whatever it is asked to do.
void add_quietly(Arguments& arguments, std::size_t position, const Arguments& flags);
/// Asks for what `pass` did and missed, besides any remarks that are asked for already.
void add_remarks(Arguments& arguments, const std::string& pass);

}  // namespace far::driver
