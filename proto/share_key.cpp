#include "proto/share_key.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <cstring>

#include "base/files.h"
#include "base/openssl.h"

namespace far::shared {

namespace fs = std::filesystem;

ShareKey ShareKey::parse(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::string digits(text);
  std::erase_if(digits, [](unsigned char letter) { return std::isspace(letter) != 0; });
  ShareKey key;
  std::size_t size = 0;
  if (digits.size() != 2 * key.bytes_.size() ||
      OPENSSL_hexstr2buf_ex(key.bytes_.data(), key.bytes_.size(), &size, digits.c_str(), 0) != 1 ||
      size != key.bytes_.size()) {
    ERR_clear_error();
    throw Error("a share key is 64 hexadecimal digits, as from `openssl rand -hex 32`");
  }
  return key;
}

ShareKey ShareKey::load(const fs::path& path) {
  const std::string text = read_start(path, kib(1));
  try {
    return parse(text);
  } catch (const Error& error) {
    throw Error("{}: {}", path.string(), error.what());
  }
}

ShareKey ShareKey::load_or_make(const fs::path& path) {
  std::error_code failure;
  if (fs::exists(path, failure)) return load(path);
  ShareKey fresh;
  openssl::require(RAND_priv_bytes(fresh.bytes_.data(), sizeof fresh.bytes_) == 1, "make a key");
  fs::create_directories(fs::absolute(path).parent_path(), failure);
  require(Status{failure.value()}, "make a folder for " + path.string());
  // A link, unlike a rename, leaves alone the key that another daemon has made meanwhile.
  const fs::path draft = fmt::format("{}.{}", path.string(), ::gettid());
  replace_file(draft, fresh.text(), 0600);
  const Status linked = Status::of_call(::link(draft.c_str(), path.c_str()));
  fs::remove(draft, failure);
  if (linked.code != EEXIST) require(linked, "write " + path.string());
  return load(path);
}

std::string ShareKey::text() const { return fmt::format("{:02x}\n", fmt::join(bytes_, "")); }

std::string ShareKey::mac(std::string_view purpose, std::string_view message) const {
  const std::string whole = fmt::format("far {} 1:{}", purpose, message);
  std::string result(32, '\0');
  openssl::require(HMAC(EVP_sha256(), bytes_.data(), sizeof bytes_,
                        reinterpret_cast<const unsigned char*>(whole.data()), whole.size(),
                        reinterpret_cast<unsigned char*>(result.data()), nullptr) != nullptr,
                   "sign with HMAC-SHA-256");
  return result;
}

Secret ShareKey::secret_of(std::string_view region_id) const {
  Secret secret;
  std::memcpy(secret.data(), mac("region", region_id).data(), sizeof secret);
  return secret;
}

std::string ShareKey::sign_manifest(std::string_view manifest) const {
  return mac("manifest", manifest);
}

std::string ShareKey::sign_removal(std::string_view region_id) const {
  return mac("removal", region_id);
}

}  // namespace far::shared
