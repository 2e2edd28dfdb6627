#pragma once

#include "base/units.h"

/// The ranges that a program has made unwritable or unreadable. mprotect raises no event, so fard
/// would go on serving their short lines. They are noted from the attach on, and
/// where there are many, some memory between them may count too.
namespace far::shim::protections {

/// A child inherits it.
inline constinit bool are_noted = false;

// These need the LayoutLock.
void note(PageRange range, int protection);
void forget(PageRange range);
void move(PageRange before, PageRange after);

/// Whether some of `range` may lack `protection`, which is PROT_READ or PROT_WRITE.
bool may_lack(PageRange range, int protection);

}  // namespace far::shim::protections
