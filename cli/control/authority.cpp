#include "cli/control/authority.h"

#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include "base/files.h"

namespace far::cli {
namespace {

namespace fs = std::filesystem;
using Extensions = std::vector<std::pair<int, std::string>>;

constexpr int kAuthorityDays = 30 * 365;
/// Machines' clocks differ.
constexpr long kBackdatingSeconds = 24L * 60 * 60;
constexpr mode_t kSecret = 0600;
constexpr mode_t kPublic = 0644;

void make_folder(const fs::path& folder) {
  std::error_code failure;
  if (fs::create_directories(folder, failure)) fs::permissions(folder, fs::perms::owner_all);
  require(Status{failure.value()}, "create " + folder.string());
}

PrivateKey make_key() {
  PrivateKey key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  openssl::require(key != nullptr, "make a key");
  return key;
}

/// With no `issuer`, it signs itself.
Certificate certify(const std::string& name, const PrivateKey& key, int days, Extensions extensions,
                    X509* issuer, const PrivateKey& issuer_key) {
  const auto step = [](bool succeeded) { openssl::require(succeeded, "make a certificate"); };
  Certificate certificate(X509_new());
  X509* made = certificate.get();
  if (issuer == nullptr) issuer = made;
  std::uint64_t serial = 0;
  step(made != nullptr && X509_set_version(made, X509_VERSION_3) == 1);
  step(RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof serial) == 1);
  step(ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial | 1U) == 1);
  step(X509_gmtime_adj(X509_getm_notBefore(made), -kBackdatingSeconds) != nullptr);
  step(X509_time_adj_ex(X509_getm_notAfter(made), days, 0, nullptr) != nullptr);
  step(X509_NAME_add_entry_by_NID(X509_get_subject_name(made), NID_commonName, MBSTRING_ASC,
                                  reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1,
                                  0) == 1);
  step(X509_set_issuer_name(made, X509_get_subject_name(issuer)) == 1);
  step(X509_set_pubkey(made, key.get()) == 1);

  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, made, nullptr, nullptr, 0);
  extensions.emplace_back(NID_subject_key_identifier, "hash");
  if (issuer != made) extensions.emplace_back(NID_authority_key_identifier, "keyid");
  for (const auto& [kind, value] : extensions) {
    const openssl::Owner<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_nconf_nid(nullptr, &context, kind, value.c_str()));
    step(extension && X509_add_ext(made, extension.get(), -1) == 1);
  }
  step(X509_sign(made, issuer_key.get(), EVP_sha256()) > 0);
  return certificate;
}

Certificate first_certificate(const fs::path& path) {
  return std::move(PemFile(path).certificates().front());
}

}  // namespace

bool Authority::exists_in(const fs::path& folder) {
  return fs::exists(folder / TlsIdentity::kAuthorityFile) || fs::exists(folder / kKeyFile);
}

Authority::Authority(const fs::path& folder) {
  if (exists_in(folder)) {
    certificate_ = first_certificate(folder / TlsIdentity::kAuthorityFile);
    key_ = PemFile(folder / kKeyFile).key_of(certificate_);
    return;
  }
  key_ = make_key();
  // No machine's name has a space, so none can be mistaken for its issuer.
  certificate_ = certify("far authority", key_, kAuthorityDays,
                         {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                          {NID_key_usage, "critical,keyCertSign,cRLSign"}},
                         nullptr, key_);
  make_folder(folder);
  replace_file(folder / kKeyFile, to_pem(key_), kSecret);
  replace_file(folder / TlsIdentity::kAuthorityFile, to_pem(certificate_), kPublic);
}

void Authority::issue(const fs::path& folder, const std::string& name, TlsIdentity::Role role,
                      int days) const {
  const fs::path certificate_path = folder / TlsIdentity::kCertificateFile;
  const fs::path key_path = folder / TlsIdentity::kKeyFile;
  const bool has_key = fs::exists(certificate_path) && fs::exists(key_path);
  const PrivateKey key =
      has_key ? PemFile(key_path).key_of(first_certificate(certificate_path)) : make_key();
  const bool is_node = role == TlsIdentity::Role::node;
  Extensions extensions{{NID_basic_constraints, "critical,CA:FALSE"},
                        {NID_key_usage, "critical,digitalSignature"},
                        {NID_ext_key_usage, is_node ? "serverAuth" : "clientAuth"}};
  if (is_node) {
    extensions.emplace_back(NID_subject_alt_name, std::string("DNS:") + TlsIdentity::kNodeName);
  }
  const Certificate certificate = certify(name, key, days, extensions, certificate_.get(), key_);
  make_folder(folder);
  replace_file(folder / TlsIdentity::kAuthorityFile, to_pem(certificate_), kPublic);
  replace_file(key_path, to_pem(key), kSecret);
  replace_file(certificate_path, to_pem(certificate), kPublic);
}

}  // namespace far::cli
