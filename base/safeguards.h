#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

/// What protects pages that have left, as `far run` and fard both spell it.
namespace far {

class Flags;

/// `automatic` spares only a node that keeps its pages in this machine's RAM.
enum class Encryption : std::uint8_t { automatic, always, never };

/// Two copies wherever two nodes are known, and otherwise one.
inline constexpr std::size_t kAutoReplicas = 0;
inline constexpr std::size_t kMostReplicas = 4;

enum class EnvironmentUse : std::uint8_t { ignored, read };

/// --encrypt and --no-encrypt.
void declare_encryption(Flags& flags, Encryption& target, EnvironmentUse variables);
void declare_replicas(Flags& flags, std::size_t& target, EnvironmentUse variables);
/// As --replicas takes it.
std::string replicas_text(std::size_t replicas);

}  // namespace far
