#pragma once

/// How `far tune --rebuild` reaches far-cc through a build system that knows of neither.
namespace far::cli {

/// "off" makes far-cc plain Clang.
inline constexpr const char* kCompilerSwitch = "FAR_CC";
inline constexpr const char* kCompilerProfile = "FAR_CC_PROFILE";
/// A file that far-cc creates whenever it is given source to compile.
inline constexpr const char* kCompilerStamp = "FAR_CC_STAMP";

}  // namespace far::cli
