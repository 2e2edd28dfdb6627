#include "base/safeguards.h"

#include "base/error.h"
#include "base/flags.h"
#include "base/text.h"

namespace far {
namespace {

std::string named(const char* variable, EnvironmentUse variables) {
  return variables == EnvironmentUse::read ? variable : "";
}

std::size_t read_replicas(const std::string& text) {
  for (std::size_t replicas = kAutoReplicas; replicas <= kMostReplicas; ++replicas) {
    if (lower_case(text) == replicas_text(replicas)) return replicas;
  }
  throw Error("\"{}\" is neither auto nor a whole number from 1 to {}", text, kMostReplicas);
}

}  // namespace

void declare_encryption(Flags& flags, Encryption& target, EnvironmentUse variables) {
  flags.trigger({"--encrypt", "", "Encrypt pages even for a node in this machine's RAM",
                 named("FAR_ENCRYPT", variables)},
                [&target] { target = Encryption::always; });
  flags.trigger({"--no-encrypt", "", "Let pages go unencrypted to other machines and to files",
                 named("FAR_NO_ENCRYPT", variables)},
                [&target] {
                  if (target == Encryption::always) {
                    throw Error("--encrypt asks for the opposite; give one of the two");
                  }
                  target = Encryption::never;
                });
}

void declare_replicas(Flags& flags, std::size_t& target, EnvironmentUse variables) {
  flags.custom({"--replicas", "auto|1|2|3|4",
                "How many nodes hold each page (default auto: two, if two are known)",
                named("FAR_REPLICAS", variables)},
               target, read_replicas);
}

std::string replicas_text(std::size_t replicas) {
  return replicas == kAutoReplicas ? "auto" : std::to_string(replicas);
}

}  // namespace far
