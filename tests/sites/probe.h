#pragma once

#include <cstdint>
#include <span>
#include <string_view>

/// A shared library that stands where libfar.so does.
void probe_configure(std::span<const std::string_view> sites);
std::uint32_t probe_callers();
