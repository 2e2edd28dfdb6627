#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <map>
#include <random>
#include <thread>
#include <vector>

#include "preload/sites/elf_file.h"
#include "preload/sites/names.h"
#include "tests/sites/probe.h"
#include "tests/support/catch.h"

// This file is built without optimisation, so each of these keeps its frame.
extern "C" std::uint32_t c_allocate() { return probe_callers(); }

namespace shop {

struct Graph {
  Graph() : matched(probe_callers()) {}
  std::uint32_t load() const { return c_allocate(); }
  std::uint32_t matched;
};

enum class Colour { red, green };

template <typename Item, int Size, Colour Shade>
struct Table {
  template <typename Other>
  static std::uint32_t grow() {
    return probe_callers();
  }
};

}  // namespace shop

namespace far::sites {
namespace {

using Function = std::uint32_t (*)();

void use(std::initializer_list<std::string_view> sites) { probe_configure(sites); }
std::uint32_t descend(int frames) { return frames == 1 ? probe_callers() : descend(frames - 1); }
std::uint32_t outermost(int frames) { return descend(frames); }

class Plugin {
 public:
  explicit Plugin(const char* path) : handle_(::dlopen(path, RTLD_NOW)) {}
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  ~Plugin() { ::dlclose(handle_); }
  std::uint32_t call(const char* name) const {
    return reinterpret_cast<Function>(::dlsym(handle_, name))();
  }

 private:
  void* handle_;
};

struct ScratchFile {
  ~ScratchFile() { std::filesystem::remove(path); }
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("libtwin-" + std::to_string(::getpid()) + ".so");
};

TEST_CASE("a site matches the functions on the stack, and no others") {
  use({"c_allocate", "Graph::load", "load", "shop::Graph::load", "Other::load", "oad", "",
       "Graph::Graph", "Table::grow", "probe_callers"});
  const shop::Graph graph;
  for (int round = 0; round < 2; ++round) {
    CHECK(c_allocate() == 0b1);
    CHECK(graph.load() == 0b1111);
    CHECK(graph.matched == 1U << 7U);
    CHECK(shop::Table<std::map<std::string, int[3]>, 12, shop::Colour::green>::grow<char>() ==
          1U << 8U);
  }
}

TEST_CASE("only the 16 nearest callers count") {
  use({"outermost"});
  CHECK(outermost(15) == 1);
  CHECK(outermost(16) == 0);
}

TEST_CASE("new sites replace the old, up to the 32nd") {
  std::vector<std::string_view> sites(33, "elsewhere");
  sites[31] = sites[32] = "c_allocate";
  probe_configure(sites);
  CHECK(c_allocate() == 1U << 31U);
  use({"c_allocate"});
  CHECK(c_allocate() == 1);
  use({});
  CHECK(c_allocate() == 0);
}

TEST_CASE("a site matches the executable or a stripped library, even from inside dlopen") {
  use({"sites_test", "libsites_plugin", "libsites_plugin.so.1", "plugin_allocate",
       "libsites_probe"});
  CHECK(c_allocate() == 0b1);
  const Plugin plugin(PLUGIN_PATH);
  CHECK(plugin.call("plugin_allocate") == 0b1111);
  CHECK((plugin.call("plugin_loaded") & 0b1110) == 0b110);
}

TEST_CASE("a library is not taken for the one it replaced, and a deleted one keeps errno") {
  use({"libsites_plugin", "libtwin", "plugin_allocate"});
  CHECK(Plugin(PLUGIN_PATH).call("plugin_allocate") == 0b101);
  const ScratchFile twin;
  std::filesystem::copy_file(PLUGIN_PATH, twin.path);
  const Plugin plugin(twin.path.c_str());
  std::filesystem::remove(twin.path);
  errno = EDOM;
  const std::uint32_t matched = plugin.call("plugin_allocate");
  const int error = errno;
  CHECK(matched == 0b10);
  CHECK(error == EDOM);
}

TEST_CASE("threads and forked children match while libraries come and go") {
  use({"c_allocate", "plugin_allocate"});
  std::atomic<int> wrong = 0;
  std::vector<std::jthread> threads;
  threads.emplace_back([&] {
    for (int round = 0; round < 200; ++round) {
      if (Plugin(PLUGIN_PATH).call("plugin_allocate") != 0b10) ++wrong;
    }
  });
  threads.emplace_back([&] {
    for (int round = 0; round < 10000; ++round) wrong += c_allocate() == 1 ? 0 : 1;
  });
  for (int round = 0; round < 20; ++round) {
    const pid_t child = ::fork();
    if (child == 0) ::_exit(c_allocate() == 1 ? 0 : 1);
    int status = -1;
    ::waitpid(child, &status, 0);
    CHECK(status == 0);
  }
  threads.clear();
  CHECK(wrong == 0);
}

TEST_CASE("a function is named without its suffixes, tags, templates or parameters") {
  CHECK(names_function("load", "load.constprop.0"));
  CHECK(names_function("load()", "load@@LIB_1.0"));
  CHECK(names_function("load", "_ZL4loadi.isra.0.cold"));
  CHECK(names_function("::load", "_Z4loadIiEvT_"));
  CHECK(names_function("_Z4loadv", "_Z4loadv"));
  CHECK(names_function("Graph::name", "_ZNK5Graph4nameB5cxx11Ev"));
  CHECK(names_function("app::load", "_ZN3app12_GLOBAL__N_14loadEv"));
  CHECK(names_function("Graph::load", "_ZZN5Graph4loadEvENKUlvE_clEv"));
  CHECK(names_function("std::vector::reserve", "_ZNSt6vectorIiSaIiEE7reserveEm"));
  CHECK_FALSE(names_function("load", "load_all"));
  CHECK_FALSE(names_function("Graph", "_ZN5Graph4loadEv"));
  CHECK_FALSE(names_function("Graph", "_Z4load5Graph"));
  CHECK_FALSE(names_function("::load", "_ZN5Graph4loadEv"));
  CHECK_FALSE(names_function("load", "_ZN4loadixEm"));
}

TEST_CASE("a module is named with or without its version") {
  for (const char* site : {"libz", "libz.so", "libz.so.1", "libz.so.1.2.13", "/lib/libz.so.1"}) {
    CHECK(names_module(site, "/usr/lib/libz.so.1.2.13"));
  }
  CHECK(names_module("python3", "/usr/bin/python3.11"));
  CHECK(names_module("libblas", "libblas-3.11.so"));
  CHECK_FALSE(names_module("libz", "/usr/lib/libzstd.so.1"));
  CHECK_FALSE(names_module("libz.so.1", "libz.so.12"));
  CHECK_FALSE(names_module("redis", "redis-server"));
  CHECK_FALSE(names_module("usr", "/usr/lib/libz.so"));
}

TEST_CASE("a damaged symbol never names a function that it does not spell") {
  constexpr std::string_view kLetters = "_ZNEILSTDUlB0123456789";
  std::mt19937 dice(1);
  for (int round = 0; round < 20000; ++round) {
    std::string symbol = "_ZN5TableISt3mapIiS_ELi12ELN4shop6ColourE1EE4growIcEEjv";
    for (int edit = 0; edit < 3; ++edit) {
      symbol[dice() % symbol.size()] = kLetters[dice() % kLetters.size()];
    }
    symbol.resize(symbol.size() - dice() % 20);
    if (names_function("grow", symbol)) REQUIRE(symbol.find("4grow") != std::string::npos);
  }
}

TEST_CASE("a library cut short has no symbols") {
  const auto count_names = [](const std::filesystem::path& path) {
    const ElfFile file(path.c_str());
    int names = 0;
    for (std::uint64_t address = 0; address < 0x4000; address += 4) {
      file.for_each_name_at(address, [&](std::string_view /*name*/) { ++names; });
    }
    return names;
  };
  const ScratchFile copy;
  std::filesystem::copy_file(PLUGIN_PATH, copy.path);
  CHECK(count_names(copy.path) > 0);
  for (auto size = std::filesystem::file_size(copy.path) - 1; size > 0; size /= 3) {
    std::filesystem::resize_file(copy.path, size);
    CHECK(count_names(copy.path) == 0);
  }
}

}  // namespace
}  // namespace far::sites
