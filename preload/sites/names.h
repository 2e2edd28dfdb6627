#pragma once

#include <string_view>

namespace far::sites {

/// Whether `site` is this symbol's C name, its mangled name, or the end of its qualified C++ name.
/// Template arguments, parameters and compilers' suffixes such as ".constprop.0" do not count.
bool names_function(std::string_view site, std::string_view symbol);

/// Whether `site` is this file's name, whole or without its ending (".so.1", "-2.1.so", ".11").
bool names_module(std::string_view site, std::string_view path);

}  // namespace far::sites
