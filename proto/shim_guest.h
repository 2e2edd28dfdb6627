#pragma once

/// A guest is an evictor that `far run` has put into a program that cannot load the shim.
namespace far::shim {

/// In a guest's environment: where the kernel clears the first thread's id as that ends, in
/// decimal.
inline constexpr const char* kGuestVariable = "FAR_GUEST_OF";

}  // namespace far::shim
