#pragma once

#include "bench/kit/measure.h"

/// Ordinary programs that know nothing of far.
namespace far::bench {

void random_reads(const Options& options);
void random_then_scan(const Options& options);
void stalls(const Options& options);

void scan(const Options& options);
void rewrite(const Options& options);
void stride_forwards(const Options& options);
void stride_backwards(const Options& options);
void interleaved(const Options& options);

void hot_set(const Options& options);
void two_arrays(const Options& options);
void fits(const Options& options);
void churn(const Options& options);
void graph(const Options& options);
void embedding_zipf(const Options& options);
void embedding_uniform(const Options& options);
void joins(const Options& options);

void indexed_read(const Options& options);
void indexed_update(const Options& options);
void records(const Options& options);
void sparse(const Options& options);
void chase(const Options& options);
void hash_probes(const Options& options);
void chained_table(const Options& options);
void vectorised_table(const Options& options);

void scripted(const Options& options);

void redis_client(const Options& options);
void memcached_client(const Options& options);

}  // namespace far::bench
