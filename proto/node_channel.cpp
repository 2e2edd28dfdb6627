#include "proto/node_channel.h"

#include <grpcpp/create_channel.h>

namespace far {

std::shared_ptr<grpc::Channel> open_node_channel(const std::string& target,
                                                 const std::optional<TlsIdentity>& identity,
                                                 Bytes largest_reply) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(static_cast<int>(largest_reply.count));
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  if (!identity) {
    return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
  }
  arguments.SetSslTargetNameOverride(TlsIdentity::kNodeName);
  return grpc::CreateCustomChannel(
      target, grpc::SslCredentials({identity->authority, identity->key, identity->certificate}),
      arguments);
}

std::string explain_node_failure(const grpc::Status& status, bool with_tls) {
  const std::string& text = status.error_message();
  const auto mentions = [&](const char* phrase) { return text.find(phrase) != std::string::npos; };
  const bool turned_away = status.error_code() == grpc::UNAVAILABLE &&
                           mentions("failed to connect") &&
                           (mentions("andshake") || mentions("Socket closed") ||
                            mentions("reset by peer") || mentions("Broken pipe"));
  if (!turned_away) return text;
  return text + (with_tls ? "; the node needs --tls too, with a certificate of the same authority"
                          : "; if the node has --tls, this host needs it too");
}

}  // namespace far
