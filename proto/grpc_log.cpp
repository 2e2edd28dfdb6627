#include "proto/grpc_log.h"

#include <mutex>

#include "base/log.h"

#ifdef FAR_GRPC_LOGS_BY_ABSEIL
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink_registry.h>
#else
#include <grpc/support/log.h>
#endif

namespace far {
namespace {

#ifdef FAR_GRPC_LOGS_BY_ABSEIL
class DebugSink : public absl::LogSink {
  void Send(const absl::LogEntry& line) override { log::debug("gRPC: {}", line.text_message()); }
};

void redirect_grpc_log() {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverity::kFatal);
  // Never freed, since gRPC's threads outlive main.
  absl::AddLogSink(new DebugSink);
}
#else
void redirect_grpc_log() {
  gpr_set_log_function([](gpr_log_func_args* line) { log::debug("gRPC: {}", line->message); });
}
#endif

}  // namespace

void capture_grpc_log() {
  static std::once_flag once;
  std::call_once(once, redirect_grpc_log);
}

}  // namespace far
