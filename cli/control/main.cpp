#include <clocale>
#include <cstdlib>
#include <iostream>
#include <map>

#include "base/error.h"
#include "cli/control/commands.h"
#include "cli/control/daemon_client.h"
#include "cli/control/size/link_costs.h"
#include "cli/control/table.h"
#include "cli/process.h"
#include "proto/grpc_log.h"

int main(int argc, char** argv) {
  using namespace far::cli;
  far::process::reserve_standard_streams();
  const std::map<std::string, int (*)(const ControlOptions&)> commands{
      {"status", status}, {"top", top},     {"set", set},   {"recall", recall}, {"drain", drain},
      {"doctor", doctor}, {"certs", certs}, {"core", core}, {"share", share}};

  far::Flags flags("far", "The commands of far that talk to fard.");
  ControlOptions options;
  options.declare(flags);
  SizeOptions size_options;
  size_options.declare(flags);
  const bool is_probe = argc == 2 && argv[1] == sizing::kProbeArgument;
  if (!is_probe) flags.parse(argc, argv);

  std::setlocale(LC_CTYPE, "C.UTF-8");
  far::capture_grpc_log();
  try {
    if (is_probe) return sizing::run_probe();
    const std::string name = flags.chosen_subcommand();
    const int outcome = name == "size" ? size(size_options) : commands.at(name)(options);
    far::require(far::Status::of_call(std::fflush(stdout)), "write the output");
    return outcome;
  } catch (const std::exception& error) {
    std::cerr << "far: " << shown(error.what()) << '\n';
    return EXIT_FAILURE;
  }
}
