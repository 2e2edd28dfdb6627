#include "base/tls_identity.h"

#include <openssl/x509v3.h>

#include <array>

#include "base/pem.h"

namespace far {
namespace {

using Role = TlsIdentity::Role;

void free_list(STACK_OF(X509) * list) { sk_X509_free(list); }

/// OpenSSL's verdict on the first of `chain`, as a peer would reach it.
int verify(const std::vector<Certificate>& chain, const std::vector<Certificate>& authorities,
           Role role) {
  const openssl::Owner<X509_STORE, X509_STORE_free> trusted(X509_STORE_new());
  const openssl::Owner<STACK_OF(X509), free_list> links(sk_X509_new_null());
  const openssl::Owner<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
  openssl::require(trusted && links && check, "check a certificate");
  for (const Certificate& each : authorities) X509_STORE_add_cert(trusted.get(), each.get());
  for (const Certificate& each : chain) sk_X509_push(links.get(), each.get());
  openssl::require(
      X509_STORE_CTX_init(check.get(), trusted.get(), chain.front().get(), links.get()) == 1,
      "check a certificate");
  X509_STORE_CTX_set_purpose(
      check.get(), role == Role::node ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT);
  if (role == Role::node) {
    X509_VERIFY_PARAM_set1_host(X509_STORE_CTX_get0_param(check.get()), TlsIdentity::kNodeName, 0);
  }
  X509_verify_cert(check.get());
  ERR_clear_error();
  return X509_STORE_CTX_get_error(check.get());
}

std::string explain(int verdict, Role role) {
  switch (verdict) {
    case X509_V_ERR_INVALID_PURPOSE:
      return role == Role::node ? "it is not a node's; make one with far certs --node"
                                : "it is not a host's; make one with far certs --host";
    case X509_V_ERR_HOSTNAME_MISMATCH:
      return fmt::format("a node's must have the DNS name {}", TlsIdentity::kNodeName);
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return "it has expired, or its authority has; see far certs --renew";
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return "it is not valid yet; check this machine's clock";
    default:
      return fmt::format("{} does not vouch for it ({})", TlsIdentity::kAuthorityFile,
                         X509_verify_cert_error_string(verdict));
  }
}

}  // namespace

TlsIdentity TlsIdentity::load(const std::filesystem::path& folder, Role role) {
  const PemFile authority(folder / kAuthorityFile);
  const PemFile certificate(folder / kCertificateFile);
  const PemFile key(folder / kKeyFile);
  const std::string subject = (folder / kCertificateFile).string();
  const std::vector<Certificate> chain = certificate.certificates();
  key.key_of(chain.front());
  if (const int verdict = verify(chain, authority.certificates(), role); verdict != X509_V_OK) {
    throw Error("{} is of no use: {}", subject, explain(verdict, role));
  }

  std::array<char, ub_common_name + 1> name{};
  X509_NAME_get_text_by_NID(X509_get_subject_name(chain.front().get()), NID_commonName, name.data(),
                            name.size());
  if (role == Role::host && name.front() == '\0') {
    throw Error("{} has no common name, which is what nodes know a host by", subject);
  }
  TlsIdentity identity{authority.text(), certificate.text(), key.text(), name.data()};
  int seconds = 0;
  ASN1_TIME_diff(&identity.days_left, &seconds, nullptr, X509_get0_notAfter(chain.front().get()));
  return identity;
}

}  // namespace far
