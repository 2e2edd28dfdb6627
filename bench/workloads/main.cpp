#include <array>

#include "bench/workloads/workloads.h"

namespace far::bench {

constexpr std::array kCommands{
    Command{"random", "one word of a random page, timing each miss", random_reads},
    Command{"random-then-scan", "random reads, then a scan of the same data", random_then_scan},
    Command{"stalls", "random reads and rewrites until standard input ends", stalls},
    Command{"scan", "every word, in order", scan},
    Command{"rewrite", "a scan that changes every word", rewrite},
    Command{"stride-forwards", "every seventh page, with stray reads", stride_forwards},
    Command{"stride-backwards", "the same, from the end", stride_backwards},
    Command{"interleaved", "four scans in one thread, a page of each in turn", interleaved},
    Command{"hot-set", "random reads of an eighth of the data, while scanning the rest", hot_set},
    Command{"two-arrays", "a scanned array and a smaller one read at random", two_arrays},
    Command{"fits", "allocates, fills, scans and reads at random, with no warm-up", fits},
    Command{"churn", "allocates, fills and frees blocks of all sizes", churn},
    Command{"graph", "scans edges and updates the nodes that they point to", graph},
    Command{"embedding-zipf", "rows of 256 bytes, by Zipf 0.99 keys", embedding_zipf},
    Command{"embedding-uniform", "the same, by uniform keys", embedding_uniform},
    Command{"joins", "joins a fact table with three others, one after another, twice", joins},
    Command{"indexed-read", "sums B[A[i]]", indexed_read},
    Command{"indexed-update", "adds to B[A[i]]", indexed_update},
    Command{"records", "reads records through a shuffled array of pointers", records},
    Command{"sparse", "multiplies a sparse matrix by a large vector", sparse},
    Command{"chase", "follows a linked list", chase},
    Command{"hash-probes", "looks up keys in a table with open addressing", hash_probes},
    Command{"chained-table", "looks up long strings in a std::unordered_map", chained_table},
    Command{"vectorised-table", "looks up numbers in an absl::flat_hash_map", vectorised_table},
    Command{"scripted", "passes and Zipf reads, as standard input says", scripted},
    Command{"redis-client", "loads 1 KiB values into Redis and reads them by Zipf", redis_client},
    Command{"memcached-client", "the same, for memcached", memcached_client},
};

}  // namespace far::bench

int main(int count, char** arguments) {
  return far::bench::run_command(count, arguments, far::bench::kCommands);
}
