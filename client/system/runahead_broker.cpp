#include "client/system/runahead_broker.h"

namespace far {

std::string runahead_problem() { return "this fard does not start far-runahead"; }

}  // namespace far
