#include "base/pem.h"

#include "base/files.h"
#include "base/text.h"

namespace far {
namespace {

using Stream = openssl::Owner<BIO, BIO_free>;

constexpr Bytes kLargestFile = kib(256);

Stream stream_over(const std::string& text) {
  return Stream(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

/// OpenSSL would otherwise ask on the terminal.
int no_passphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*context*/) { return -1; }

template <typename Write>
std::string written(Write write) {
  const Stream stream(BIO_new(BIO_s_mem()));
  openssl::require(stream && write(stream.get()) == 1, "write PEM");
  char* start = nullptr;
  const long size = BIO_get_mem_data(stream.get(), &start);
  return {start, static_cast<std::size_t>(size)};
}

}  // namespace

PemFile::PemFile(std::filesystem::path path)
    : path_(std::move(path)), text_(read_start(path_, kLargestFile)) {
  if (text_.size() > kLargestFile.count) {
    throw Error("{} is larger than {}, so it is no certificate or key", path_.string(),
                format_size(kLargestFile));
  }
}

std::vector<Certificate> PemFile::certificates() const {
  const Stream stream = stream_over(text_);
  std::vector<Certificate> found;
  while (X509* next = PEM_read_bio_X509(stream.get(), nullptr, no_passphrase, nullptr)) {
    found.emplace_back(next);
  }
  ERR_clear_error();
  if (found.empty()) {
    throw Error("{} holds no certificate in PEM; far certs makes one", path_.string());
  }
  return found;
}

PrivateKey PemFile::key_of(const Certificate& certificate) const {
  PrivateKey key(
      PEM_read_bio_PrivateKey(stream_over(text_).get(), nullptr, no_passphrase, nullptr));
  const bool fits = key && X509_check_private_key(certificate.get(), key.get()) == 1;
  ERR_clear_error();
  if (!key) throw Error("{} holds no private key in PEM, or one with a passphrase", path_.string());
  if (!fits) throw Error("{} is not the key of the certificate beside it", path_.string());
  return key;
}

std::string to_pem(const Certificate& certificate) {
  return written([&](BIO* stream) { return PEM_write_bio_X509(stream, certificate.get()); });
}

std::string to_pem(const PrivateKey& key) {
  return written([&](BIO* stream) {
    return PEM_write_bio_PrivateKey(stream, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

}  // namespace far
