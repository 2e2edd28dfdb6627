#include "base/status_server.h"

#include <CivetServer.h>

#include "base/error.h"
#include "base/log.h"

namespace far {
namespace {

struct Reply {
  int status = 200;
  std::string body;
  const char* type = "text/plain; charset=utf-8";
};

Reply verdict(const std::optional<std::string>& problem) {
  return problem ? Reply{503, *problem + '\n'} : Reply{200, "ok\n"};
}

class Handler final : public CivetHandler {
 public:
  explicit Handler(StatusSource& source) : source_(source) {}

  using CivetHandler::handleGet;
  bool handleGet(CivetServer*, mg_connection* connection) override {
    Reply reply;
    try {
      reply = answer(mg_get_request_info(connection)->local_uri);
    } catch (const std::exception& error) {
      reply = {500, fmt::format("{}\n", error.what())};
    }
    mg_response_header_start(connection, reply.status);
    mg_response_header_add(connection, "Content-Type", reply.type, -1);
    mg_response_header_add(connection, "Content-Length", std::to_string(reply.body.size()).c_str(),
                           -1);
    mg_response_header_send(connection);
    mg_write(connection, reply.body.data(), reply.body.size());
    return true;
  }

 private:
  Reply answer(std::string_view path) {
    if (path == "/healthz") return verdict(source_.why_unhealthy());
    if (path == "/readyz") return verdict(source_.why_unready());
    if (path != "/metrics") return {404, "there is only /metrics, /healthz and /readyz\n"};
    Metrics metrics;
    source_.collect(metrics);
    return {200, metrics.text(), "text/plain; version=0.0.4; charset=utf-8"};
  }

  StatusSource& source_;
};

/// A client that says nothing holds a thread, so there are several, and it does not hold it long.
std::vector<std::string> server_options(const HostPort& address) {
  return {"listening_ports", address.text(), "num_threads", "8", "request_timeout_ms", "3000"};
}

}  // namespace

struct StatusServer::Parts {
  Parts(const HostPort& address, StatusSource& source)
      : handler(source), server(server_options(address)) {
    server.addHandler("**", handler);
  }

  Handler handler;
  CivetServer server;
};

StatusServer::StatusServer(const HostPort& address, StatusSource& source) {
  try {
    parts_ = std::make_unique<Parts>(address, source);
  } catch (const CivetException&) {
    throw Error("--metrics: cannot listen on {}; give a free port at an address of this machine",
                address.text());
  }
  const auto port = static_cast<std::uint16_t>(parts_->server.getListeningPorts().at(0));
  log::info("metrics are at http://{}/metrics", HostPort{address.host, port}.text());
}

StatusServer::~StatusServer() = default;

}  // namespace far
