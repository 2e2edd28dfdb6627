#pragma once

#include <filesystem>

#include "base/mapping.h"
#include "policies/tuning/profile.h"
#include "proto/shim_profile.h"

namespace far::cli {

/// The file in which a profiled job's processes name their calling contexts.
class ContextFile {
 public:
  /// Makes it. Throws Error.
  explicit ContextFile(const std::filesystem::path& path);

  /// The object's context, its calls and what it takes to match it.
  tuning::Object describe(std::size_t index) const;

 private:
  Mapping memory_;
};

/// A symbol as its function's qualified name, with no parameters or template arguments.
std::string function_name(const std::string& symbol);

}  // namespace far::cli
