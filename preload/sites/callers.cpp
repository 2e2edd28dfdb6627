#include "preload/sites/callers.h"

#include <unwind.h>

#include "preload/sites/modules.h"

namespace far::sites {
namespace {

_Unwind_Reason_Code visit_frame(_Unwind_Context* frame, void* callers) {
  // A return address may lie just past the end of the function that made the call.
  return static_cast<Callers*>(callers)->add(_Unwind_GetIP(frame) - 1) ? _URC_NO_REASON
                                                                       : _URC_END_OF_STACK;
}

}  // namespace

Callers::Callers() : own_module_(module_at(reinterpret_cast<void*>(&visit_frame))) {
  _Unwind_Backtrace(visit_frame, this);
}

bool Callers::add(std::uintptr_t address) {
  const link_map* module = module_at(reinterpret_cast<void*>(address));
  if (module != own_module_) callers_[count_++] = {address, module};
  return count_ < callers_.size();
}

}  // namespace far::sites
